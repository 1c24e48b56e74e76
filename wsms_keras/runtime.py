"""Process-wide set-up, part of which must happen before TensorFlow loads."""

import contextlib
import functools
import gc
import importlib
import importlib.machinery
import logging
import os
import re
import shutil
import sys
import tempfile
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from types import ModuleType

# Keras walks a graph recursively, one frame a layer, when it builds or loads a model.
# Pre-ResNet-1001 is 3,300 frames deep, and Python allows 1,000.
RECURSION_LIMIT = 20_000
FRAMEWORKS = ("keras", "tensorflow")
_stderr_lock = threading.RLock()  # Without it, one thread could restore another's temporary file.

# What TensorFlow and LiteRT print whatever the log level is, when nothing is wrong.
ROUTINE = re.compile(
    rb"I\d{4} |INFO: |WARNING: All log messages before absl|fully_quantize: "
    rb"|.*(Ignored (output_format|drop_control_dependency)|oneDNN supports DT_|Skipping runtime)"
)
NO_GPU = re.compile(rb".*failed call to cuInit")
RECORD_START = re.compile(rb"^(?=[IWEF]\d{4} |[A-Z]{4,}: |fully_quantize|Traceback)", re.MULTILINE)


def prepare() -> None:
    """Have Keras load with oneDNN on and no INFO lines in the log, unless the user chose otherwise.

    Without AVX-512, oneDNN would slow the user's own calls on small inputs: see `graph/avx2.py`.
    Our layers are registered as soon as it has loaded, so that `keras.saving` knows them.
    """
    sys.setrecursionlimit(max(sys.getrecursionlimit(), RECURSION_LIMIT))
    if not _is_loaded():  # Otherwise TensorFlow has read its variables already.
        if has_avx512():
            os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "1")
        os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")  # Workers share GPUs.
        sys.meta_path.insert(0, _watcher)
    _when_loaded(_look_for_devices)
    _when_loaded(_register_layers)


def take_over_process() -> None:
    """For a process of our own, whose standard error should hold only what a user can act on."""
    warnings.formatwarning = lambda message, *args, **kwargs: f"Warning: {message}\n"
    for name in "tensorflow", "absl":
        _when_loaded(lambda name=name: logging.getLogger(name).setLevel(logging.ERROR))  # type: ignore[misc]
    if not _is_loaded():
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")  # Here every call is ours.
        _when_loaded(gc.freeze)  # Or each full collection walks TensorFlow's million objects.


class _Watcher:
    """An import hook that wraps the first import of Keras or TensorFlow, and then leaves."""

    def __init__(self) -> None:
        self.actions: list[Callable[[], object]] = []

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        spec = importlib.machinery.PathFinder.find_spec(name, path) if name in FRAMEWORKS else None
        if spec and spec.loader:
            spec.loader.exec_module = functools.partial(self._load, spec.loader.exec_module)  # type: ignore[method-assign]
        return spec

    def _load(self, execute: Callable[[ModuleType], None], module: ModuleType) -> None:
        if self not in sys.meta_path:
            execute(module)
            return
        sys.meta_path.remove(self)
        with routine_log_hidden(), _collection_paused():
            execute(module)
            importlib.import_module("keras")
        for action in self.actions:
            action()


_watcher = _Watcher()


def _is_loaded() -> bool:
    return any(sys.modules.get(name) for name in FRAMEWORKS)


def _when_loaded(action: Callable[[], object]) -> None:
    if _is_loaded():
        action()
    else:
        _watcher.actions.append(action)


@contextlib.contextmanager
def _collection_paused() -> Iterator[None]:
    """An import makes little garbage, and looking for it takes a fifth of the time."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def _register_layers() -> None:
    # If their import has begun, it is waiting for Keras, and to wait for it would be a deadlock.
    if "wsms_keras.layers" not in sys.modules:
        importlib.import_module("wsms_keras.layers")


def _look_for_devices() -> None:
    """TensorFlow logs a machine with no GPU as an error, the first time that it looks."""
    import keras

    has_driver = any(Path(path).exists() for path in ("/proc/driver/nvidia", "/dev/dxg"))
    if keras.backend.backend() == "tensorflow" and sys.platform == "linux" and not has_driver:
        with routine_log_hidden(NO_GPU):
            importlib.import_module("tensorflow").config.list_physical_devices()


@contextlib.contextmanager
def routine_log_hidden(routine: re.Pattern[bytes] = ROUTINE) -> Iterator[None]:
    """Keep routine records off standard error, and pass on all else when the block ends.

    `TF_CPP_MIN_LOG_LEVEL=0` shows everything.
    """
    if os.environ.get("TF_CPP_MIN_LOG_LEVEL") == "0" or sys.stderr is None:
        yield
        return

    def is_not_routine(record: logging.LogRecord) -> bool:
        return record.levelno > logging.INFO  # In a notebook TensorFlow shows those too.

    with _stderr_lock, tempfile.TemporaryFile() as sink:
        sys.stderr.flush()
        stderr, logger = os.dup(2), logging.getLogger("tensorflow")
        os.dup2(sink.fileno(), 2)
        logger.addFilter(is_not_routine)
        try:
            yield
        finally:
            sys.stderr.flush()
            logger.removeFilter(is_not_routine)
            os.dup2(stderr, 2)
            os.close(stderr)
            sink.seek(0)
            for record in RECORD_START.split(sink.read()):
                if not (routine.match(record) or ROUTINE.match(record)):
                    os.write(2, record)


def core_count() -> int:
    """Those that this process may use. A search tells each of its workers its share."""
    allowed = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return int(os.environ.get("TF_NUM_INTRAOP_THREADS") or 0) or allowed


def gpu_count() -> int:
    import keras

    if keras.backend.backend() not in ("tensorflow", "jax"):
        return 0
    return sum(device.startswith("gpu") for device in keras.distribution.list_devices())


def device_text() -> str:
    count = gpu_count()
    return "the CPU" if not count else "1 GPU" if count == 1 else f"{count} GPUs"


def has_unused_gpu() -> bool:
    """Whether there is an NVIDIA GPU that the backend cannot see, and the user has not hidden."""
    is_present = Path("/proc/driver/nvidia/version").exists() or shutil.which("nvidia-smi")
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    return bool(is_present) and not is_hidden and not gpu_count()


@functools.cache
def on_tensorflow_cpu() -> bool:
    import keras

    if keras.backend.backend() != "tensorflow":
        return False
    import tensorflow as tf

    return all(device.device_type == "CPU" for device in tf.config.get_visible_devices())


@functools.cache
def _cpu_flags() -> str:
    """Empty on any system but Linux."""
    path = Path("/proc/cpuinfo")
    return path.read_text() if path.exists() else ""


def has_avx512() -> bool:
    return "avx512bw" in _cpu_flags()


def has_fast_bfloat16() -> bool:
    """Whether TensorFlow runs on a processor that has bfloat16 instructions."""
    return on_onednn() and "_bf16" in _cpu_flags()


@functools.cache
def on_onednn() -> bool:
    """Whether oneDNN's CPU kernels do the work. TensorFlow has no public way to ask."""
    if not on_tensorflow_cpu():
        return False
    from tensorflow.python.util import _pywrap_util_port

    return _pywrap_util_port.IsMklEnabled()

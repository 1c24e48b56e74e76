"""Process-wide set-up, part of which must happen before TensorFlow loads."""

import contextlib
import functools
import importlib
import logging
import os
import re
import shutil
import sys
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path

# Keras walks a graph recursively, one frame a layer, when it builds or loads a model.
# Pre-ResNet-1001 is 3,300 frames deep, and Python allows 1,000.
RECURSION_LIMIT = 20_000

# What TensorFlow and LiteRT print whatever the log level is, when nothing is wrong.
ROUTINE = re.compile(
    rb"I\d{4} |INFO: |WARNING: All log messages before absl|fully_quantize: "
    rb"|.*(Ignored (output_format|drop_control_dependency)|oneDNN supports DT_|Skipping runtime)"
)
NO_GPU = re.compile(rb".*failed call to cuInit")
RECORD_START = re.compile(rb"^(?=[IWEF]\d{4} |[A-Z]{4,}: |fully_quantize|Traceback)", re.MULTILINE)


def prepare() -> None:
    """Load Keras with oneDNN on and no INFO lines in the log, unless the user chose otherwise."""
    sys.setrecursionlimit(max(sys.getrecursionlimit(), RECURSION_LIMIT))
    if "tensorflow" in sys.modules:
        return  # TensorFlow has read its variables already.
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "1")
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")  # A search's processes share GPUs.
    with routine_log_hidden():
        keras = importlib.import_module("keras")
    has_driver = any(Path(path).exists() for path in ("/proc/driver/nvidia", "/dev/dxg"))
    if keras.backend.backend() == "tensorflow" and sys.platform == "linux" and not has_driver:
        with routine_log_hidden(NO_GPU):  # TensorFlow logs a machine with no GPU as an error.
            importlib.import_module("tensorflow").config.list_physical_devices()


def quieten_python_logs() -> None:
    """For a process of our own, whose standard error should hold only what a user can act on."""
    for name in "tensorflow", "absl":
        logging.getLogger(name).setLevel(logging.ERROR)
    warnings.formatwarning = lambda message, *args, **kwargs: f"Warning: {message}\n"


@contextlib.contextmanager
def routine_log_hidden(routine: re.Pattern[bytes] = ROUTINE) -> Iterator[None]:
    """Keep routine records off standard error, and pass on all else when the block ends.

    `TF_CPP_MIN_LOG_LEVEL=0` shows everything.
    """
    if os.environ.get("TF_CPP_MIN_LOG_LEVEL") == "0":
        yield
        return
    sys.stderr.flush()
    stderr = os.dup(2)
    with tempfile.TemporaryFile() as sink:
        os.dup2(sink.fileno(), 2)
        try:
            yield
        finally:
            sys.stderr.flush()
            os.dup2(stderr, 2)
            os.close(stderr)
            sink.seek(0)
            for record in RECORD_START.split(sink.read()):
                if not (routine.match(record) or ROUTINE.match(record)):
                    os.write(2, record)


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
def has_fast_bfloat16() -> bool:
    """Whether TensorFlow runs on a processor that has bfloat16 instructions."""
    flags = Path("/proc/cpuinfo")
    return on_onednn() and flags.exists() and "_bf16" in flags.read_text()


@functools.cache
def on_onednn() -> bool:
    """Whether oneDNN's CPU kernels do the work. TensorFlow has no public way to ask."""
    if not on_tensorflow_cpu():
        return False
    from tensorflow.python.util import _pywrap_util_port

    return _pywrap_util_port.IsMklEnabled()

"""Process-wide set-up, part of which must happen before TensorFlow loads."""

import contextlib
import functools
import importlib
import logging
import os
import sys
import tempfile
import warnings
from collections.abc import Iterator

# Keras walks a graph recursively, one frame a layer, when it builds or loads a model.
# Pre-ResNet-1001 is 3,300 frames deep, and Python allows 1,000.
RECURSION_LIMIT = 20_000


def prepare() -> None:
    """Load Keras with oneDNN on and TensorFlow's log quiet, unless the user chose otherwise."""
    sys.setrecursionlimit(max(sys.getrecursionlimit(), RECURSION_LIMIT))
    if "tensorflow" in sys.modules:
        return  # TensorFlow has read its variables already.
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")  # A search's processes share GPUs.
    with native_log_hidden():
        importlib.import_module("keras")


def quieten_python_logs() -> None:
    """For a process of our own, whose standard error should hold only what a user can act on."""
    for name in "tensorflow", "absl":
        logging.getLogger(name).setLevel(logging.ERROR)
    warnings.formatwarning = lambda message, *args, **kwargs: f"Warning: {message}\n"


@contextlib.contextmanager
def native_log_hidden() -> Iterator[None]:
    """Drop what C++ libraries write to standard error whatever their log level is.

    `TF_CPP_MIN_LOG_LEVEL=0` shows it again.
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


def gpu_count() -> int:
    import keras

    if keras.backend.backend() not in ("tensorflow", "jax"):
        return 0
    return sum(device.startswith("gpu") for device in keras.distribution.list_devices())


@functools.cache
def on_tensorflow_cpu() -> bool:
    import keras

    if keras.backend.backend() != "tensorflow":
        return False
    import tensorflow as tf

    return all(device.device_type == "CPU" for device in tf.config.get_visible_devices())


@functools.cache
def on_onednn() -> bool:
    """Whether oneDNN's CPU kernels do the work. TensorFlow has no public way to ask."""
    if not on_tensorflow_cpu():
        return False
    from tensorflow.python.util import _pywrap_util_port

    return _pywrap_util_port.IsMklEnabled()

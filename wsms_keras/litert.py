"""Making a TFLite file's content, which needs TensorFlow, and running it, which does not."""

import io
import queue
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stderr, redirect_stdout
from typing import Any
from warnings import catch_warnings

import numpy as np

from wsms_keras import runtime
from wsms_keras.errors import JobError

Network = Callable[[Any], dict[str, Any]]  # from a batch of images to its outputs, by name


def convert(
    network: Network,
    shape: tuple[int, ...],
    dtype: str = "float32",
    form: str = "float32",
    calibration: np.ndarray | None = None,
) -> bytes:
    """`network` must hold no variable. `form` is "float32", "float16", "int8" or "int8 weights"."""
    import tensorflow as tf

    # With calibration, the converter itself turns a float input into uint8.
    spec = tf.TensorSpec(shape, dtype if calibration is None else "float32", "images")
    function = tf.function(network, autograph=False).get_concrete_function(spec)
    converter = tf.lite.TFLiteConverter.from_concrete_functions([function], tf.Module())
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
    if form != "float32":
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
    if form == "float16":
        converter.target_spec.supported_types = [tf.float16]
    if calibration is not None:
        converter.representative_dataset = lambda: ([image[None]] for image in calibration)
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
        converter.inference_input_type = tf.uint8
    chatter, unwarned = io.StringIO(), catch_warnings(action="ignore")
    try:
        with (
            runtime.routine_log_hidden(),
            redirect_stdout(chatter),
            redirect_stderr(chatter),
            unwarned,
        ):
            return converter.convert()
    except Exception as error:  # Its error classes are private.
        raise JobError(f"TFLite's builtin operations cannot do this: {str(error)[:600]}") from error


class Runner:
    """Runs a file that takes one picture on a batch of them.

    Each thread has an interpreter and works through pictures of its own. A picture's feature maps
    then stay in one core's cache, and no core waits for another.
    """

    def __init__(self, content: bytes, threads: int | None = None) -> None:
        self.content, self.threads = content, threads or runtime.core_count()
        self._idle: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._pool = ThreadPoolExecutor(self.threads)
        with runtime.routine_log_hidden():  # The first in a process announces XNNPACK.
            self.interpreter = self._new_interpreter(min(self.threads, 4))  # for a lone picture
        signature = self.interpreter.get_signature_runner()
        self.input = signature.get_input_details()["images"]
        self.outputs = {name: x["index"] for name, x in signature.get_output_details().items()}
        self._lock = threading.Lock()  # An interpreter serves one caller at a time.

    def __call__(self, images: np.ndarray) -> dict[str, np.ndarray]:
        copies = self.input["shape"][3] // images.shape[3]  # A grey model's file may take RGB.
        images = images.repeat(copies, axis=3) if copies > 1 else images
        if len(images) == 1:
            with self._lock:
                answers = self._run(self.interpreter, images)
        else:
            shares = np.array_split(images, min(self.threads, len(images)))
            answers = [each for share in self._pool.map(self._run_share, shares) for each in share]
        return {name: np.concatenate([each[name] for each in answers]) for name in self.outputs}

    def _run_share(self, images: np.ndarray) -> list[dict[str, np.ndarray]]:
        try:
            interpreter = self._idle.get_nowait()
        except queue.Empty:
            interpreter = self._new_interpreter(threads=1)
        answers = self._run(interpreter, images)
        self._idle.put(interpreter)
        return answers

    def _run(self, interpreter: Any, images: np.ndarray) -> list[dict[str, np.ndarray]]:
        answers = []
        for image in images.astype(self.input["dtype"], copy=False):
            interpreter.set_tensor(self.input["index"], image[None])
            interpreter.invoke()
            answers.append({name: interpreter.get_tensor(i) for name, i in self.outputs.items()})
        return answers

    def _new_interpreter(self, threads: int) -> Any:
        from ai_edge_litert.interpreter import Interpreter

        interpreter = Interpreter(model_content=self.content, num_threads=threads)
        interpreter.allocate_tensors()
        return interpreter

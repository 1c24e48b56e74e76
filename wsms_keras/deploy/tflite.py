"""A TFLite file for phones and small devices."""

import io
import os
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any
from warnings import catch_warnings

import numpy as np

from wsms_keras import files, runtime
from wsms_keras.card import View
from wsms_keras.data import Data, Source
from wsms_keras.data.sources import read_source
from wsms_keras.deploy.freezing import frozen
from wsms_keras.deploy.verification import Export, Reference, mismatch, sample
from wsms_keras.errors import InputError, JobError, check_choice
from wsms_keras.evaluation.classifier import Classifier
from wsms_keras.files import PathLike
from wsms_keras.zoo import ModelLike

CALIBRATION_IMAGES = 200


def export_tflite(
    model: ModelLike,
    path: PathLike,
    quantize: str | None = None,
    data: Data | Source | None = None,
    *,
    keep_shared: bool = False,
    verbose: bool = True,
) -> Export:
    """Write `path`, once LiteRT has shown it right, and its labels and input rule in `path`.json.

    The file takes raw 0–255 pixels, as uint8 if it is int8 and otherwise as float32.

    Args:
        model: Any Keras classifier, a `.keras` file, a run's folder or a trained model's name.
        path: The file to write.
        quantize: None, "float16" or "int8".
        data: Labelled images for the check. int8 needs them, to calibrate on as well.
        keep_shared: Store each shared kernel once, for a smaller but slower file.
        verbose: Whether to print the result.

    Returns:
        An `Export`, with the file's size, its speed and how well it agrees with Keras.

    Example:
        >>> wk.export_tflite("wsms_preresnet29", "cifar.tflite", verbose=False).agreement
        1.0
    """
    check_choice("quantize", quantize, (None, "float16", "int8"))
    if quantize == "int8" and data is None:
        raise InputError("int8 is calibrated on your images. Pass data=, or --data.")
    path = Path(path).expanduser()
    if path.is_dir() or path.suffix == ".keras":
        raise InputError(f"{path} is a folder or a Keras model. Name a file such as model.tflite.")
    classifier = Classifier.of(model, data)
    reference, shape = Reference(classifier, data), classifier.view.shape
    calibration = _calibration(data, classifier) if quantize == "int8" else None

    network = frozen(classifier, keep_shared)
    with files.replacing(path) as written, runtime.routine_log_hidden():
        written.write_bytes(_convert(network, quantize, calibration))
        try:
            export = reference.check(runner(written), quantize or "float32", written, path)
        except (ValueError, RuntimeError) as error:
            raise error if isinstance(error, JobError) else mismatch(str(error)) from None
    description: dict[str, Any] = {
        "labels": classifier.names,
        "input": {
            "shape": [1, *shape],
            "dtype": "uint8" if quantize == "int8" else "float32",
            "range": [0, 255],
            "channels": {1: "grey", 3: "RGB"}.get(shape[2], "as in training"),
            "resize": _resizing(classifier.view),
        },
        "output": "float32 probabilities, in the order of the labels",
    }
    if (classifier.view.white or 0) > 255:
        description["input"]["white"] = classifier.view.white  # in a picture of more than 8 bits
    if classifier.card.multi_label:
        description["thresholds"] = classifier.thresholds.tolist()
    files.write_json(path.with_name(f"{path.name}.json"), description)
    if verbose:
        print(export)
    return export


def runner(path: Path) -> Callable[[np.ndarray], np.ndarray]:
    """A function from a batch of pixels to the file's probabilities, an image at a time."""
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(str(path), num_threads=min(os.cpu_count() or 1, 4))
    interpreter.allocate_tensors()
    (given,), (answer,) = interpreter.get_input_details(), interpreter.get_output_details()

    def one(image: np.ndarray) -> np.ndarray:
        interpreter.set_tensor(given["index"], image[None].astype(given["dtype"]))
        interpreter.invoke()
        return interpreter.get_tensor(answer["index"])[0]

    return lambda images: np.stack([one(image) for image in images])


def _resizing(view: View) -> str:
    if view.crop is None:
        return "the whole upright picture, stretched, bilinear with antialiasing"
    return f"the middle {view.crop:.1%} of the upright picture's shorter side, bicubic"


def _calibration(data: Data | Source, classifier: Classifier) -> np.ndarray:
    several, view = classifier.card.multi_label, classifier.view
    splits = data.splits if isinstance(data, Data) else read_source(data, several)
    split = sample(splits.get("train") or next(iter(splits.values())), view.shape)
    split = split.subset(np.arange(len(split))[:CALIBRATION_IMAGES])
    images = np.concatenate(list(split.batches(view)))
    # With both extremes present the input's scale is exactly 1, so uint8 means raw pixels.
    images[0, 0, 0], images[0, -1, -1] = 0, 255
    return images.astype("float32")


def _convert(network: Any, quantize: str | None, calibration: np.ndarray | None) -> bytes:
    import tensorflow as tf

    converter = tf.lite.TFLiteConverter.from_concrete_functions(
        [network.get_concrete_function()], tf.Module()
    )
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
    if quantize:
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
    if quantize == "float16":
        converter.target_spec.supported_types = [tf.float16]
    if calibration is not None:
        converter.representative_dataset = lambda: ([image[None]] for image in calibration)
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
        converter.inference_input_type = tf.uint8
    chatter = io.StringIO()
    try:
        with redirect_stdout(chatter), redirect_stderr(chatter), catch_warnings(action="ignore"):
            return converter.convert()
    except Exception as error:  # Its error classes are private.
        raise JobError(f"TFLite's builtin operations cannot do this: {str(error)[:600]}") from error

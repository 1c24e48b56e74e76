"""A TFLite file for phones and small devices."""

from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from wsms_keras import files, litert, runtime
from wsms_keras.data import Data, Source
from wsms_keras.data.decoding import GREY_WEIGHTS
from wsms_keras.data.loading import splits_in
from wsms_keras.deploy.description import description_of
from wsms_keras.deploy.freezing import Network, frozen
from wsms_keras.deploy.verification import Export, Reference, check_destination, mismatch, sample
from wsms_keras.errors import InputError, JobError, check_choice, check_count
from wsms_keras.evaluation.classifier import Classifier
from wsms_keras.files import PathLike
from wsms_keras.zoo import ModelLike

CALIBRATION_IMAGES = 200
# The fallbacks for quantize="int8", fastest first. The first that passes the check is written.
INT8_FORMS = ("int8", "int8 weights", "float16")
MAX_MEAN_SHIFT = 0.025  # in probability. A larger shift costs about a point of accuracy.


def export_tflite(
    model: ModelLike,
    path: PathLike,
    quantize: str | None = None,
    data: Data | Source | None = None,
    *,
    keep_shared: bool = False,
    rgb: bool = False,
    box: bool = False,
    known: bool = False,
    size: tuple[int, int] | None = None,
    verbose: bool = True,
) -> Export:
    """Write `path`, once LiteRT has shown it right, and its labels and input rule in `path`.json.

    The file takes one picture of raw 0–255 pixels, as uint8 with "int8" and otherwise as float32.
    It holds the labels and the metadata that MediaPipe and ML Kit read.

    Args:
        model: Any Keras classifier, a `.keras` file, a run's folder or a trained model's name.
        path: The file to write.
        quantize: None, "float16" or "int8". Where int8 throughout would change the answers, only
            the weights become int8, or failing that float16. The result's `form` says which.
        data: Labelled images for the check. int8 needs them, to calibrate on as well.
        keep_shared: Store each shared kernel once, for a smaller file.
        rgb: Make a grey model take RGB, which MediaPipe needs.
        box, known: Add these outputs. A host for plain classifiers refuses such a file.
        size: The (height, width) of a focus model's input. By default 1,024 by 1,024.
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
    check_destination(path := Path(path).expanduser(), ".tflite")
    loaded = Classifier.of(model, data)
    outputs, classifier = _outputs(loaded, box, known), _at_one_size(loaded, size)
    height, width, channels = classifier.view.shape
    shape = (1, height, width, 3 if rgb and channels == 1 else channels)
    reference = Reference(classifier, data)
    network = _adapted(frozen(classifier, keep_shared), channels, outputs)
    dtype, forms = "float32", [quantize or "float32"]
    if quantize == "int8":  # The coordinates of a focus model's windows would not survive 8 bits.
        dtype, forms = "uint8", list(INT8_FORMS[loaded.view.original :])

    description = description_of(classifier, list(shape), dtype)

    def attempt(form: str, written: Path) -> Export:
        from wsms_keras.deploy.metadata import with_metadata

        images = _calibration(data, classifier, shape[3]) if form == "int8" else None
        content = litert.convert(network, shape, dtype, form, images)
        try:
            outputs, described = _output_names(content), description | {"form": form}
            written.write_bytes(with_metadata(content, classifier.model.name, described, outputs))
            run = runner(written)
            return reference.check(
                run, form, written, path, MAX_MEAN_SHIFT if form != forms[-1] else None
            )
        except (ValueError, RuntimeError) as error:
            raise error if isinstance(error, JobError) else mismatch(str(error)) from None

    with files.replacing(path) as written, runtime.routine_log_hidden():
        export = _first_that_passes(attempt, forms, written)
    files.write_json(path.with_name(f"{path.name}.json"), description | {"form": export.form})
    if verbose:
        print(export)
        if shape[3] == 1:
            print("  It takes one channel. For MediaPipe, export it with --rgb (rgb=True).")
    return export


def runner(path: Path) -> litert.Runner:
    run = litert.Runner(path.read_bytes())
    for tensor in run.interpreter.get_tensor_details():
        if -1 in tensor["shape_signature"]:
            raise JobError(
                f"The tensor {tensor['name'][:200]} has no fixed shape, so a phone's GPU would "
                "refuse the file. Nothing was written."
            )
    return run


def _first_that_passes(
    attempt: Callable[[str, Path], Export], forms: list[str], written: Path
) -> Export:
    for form in forms[:-1]:
        with suppress(JobError):
            return attempt(form, written)
    return attempt(forms[-1], written)


def _outputs(classifier: Classifier, box: bool, known: bool) -> list[str]:
    if box and not classifier.view.original:
        raise InputError(f"{classifier.model.name} gives no box. Only a focus_ model does.")
    if known and not classifier.card.familiar:
        raise InputError(f"{classifier.model.name} has no test for `known`. `train` fits one.")
    return ["probabilities", *["box", "boxes"] * box, *["known"] * known]


def _at_one_size(classifier: Classifier, size: tuple[int, int] | None) -> Classifier:
    view = classifier.view
    if size is not None and not view.original:
        raise InputError(f"{classifier.name} has a fixed size. size= is for a focus_ model.")
    height, width = size or view.shape[:2]
    for side in height, width:
        check_count("size", side)
    return replace(
        classifier, view=replace(view, shape=(height, width, view.shape[2]), original=False)
    )


def _adapted(network: Network, channels: int, outputs: Collection[str]) -> Network:
    import tensorflow as tf

    def adapted(images: Any) -> dict[str, Any]:
        x = tf.cast(images, tf.float32)
        if x.shape[3] != channels:
            x = tf.nn.conv2d(
                x, np.array(GREY_WEIGHTS, "float32").reshape(1, 1, 3, 1) / 2**16, 1, "VALID"
            )
        return {name: value for name, value in network(x).items() if name in outputs}

    return adapted


def _output_names(content: bytes) -> list[str]:
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(model_content=content)
    details = interpreter.get_signature_runner().get_output_details()
    names = {each["index"]: name for name, each in details.items()}
    return [names[each["index"]] for each in interpreter.get_output_details()]


def _calibration(data: Data | Source, classifier: Classifier, channels: int) -> np.ndarray:
    several, view = classifier.card.multi_label, classifier.view
    splits = splits_in(data, several)
    split = sample(splits.get("train") or next(iter(splits.values())), view.shape)
    split = split.subset(np.arange(len(split))[:CALIBRATION_IMAGES])
    images = np.concatenate(list(split.batches(view))).repeat(channels // view.shape[2], axis=3)
    # With both extremes present the input's scale is exactly 1, so uint8 means raw pixels.
    images[0, 0, 0], images[0, -1, -1] = 0, 255
    return images.astype("float32")

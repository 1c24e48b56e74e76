"""Answers and features for new images."""

import os
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict

import numpy as np

from wsms_keras.data.images import unreadable
from wsms_keras.errors import InputError, check_count
from wsms_keras.evaluation.exported import SUFFIX, Exported
from wsms_keras.evaluation.inputs import Inputs, Picture, warn_of_shrinkage

if TYPE_CHECKING:  # These load TensorFlow, which a TFLite file does not need.
    from wsms_keras.evaluation.classifier import Classifier
    from wsms_keras.zoo import ModelLike

Findings = dict[str, np.ndarray]


class Prediction(TypedDict, total=False):
    file: str | None  # None for an image in memory
    label: str  # the most likely class
    probabilities: list[float]  # in the model's class order
    known: bool  # whether it is like the training data
    box: list[float]  # of a focus model: [xmin, ymin, xmax, ymax] in the upright original
    labels: list[str]  # of a multi-label model: all that pass their thresholds
    boxes: list[list[float]]  # of a model that is both: one for each of `labels`
    top: list[dict[str, Any]]  # on request: the likeliest classes, with their probabilities
    explanation: str  # from `explain`: the path of its picture
    error: str  # why a file cannot be read. Its row has nothing else but `file`.


def predict(model: "ModelLike", images: Any, *, top_k: int | None = None) -> list[Prediction]:
    """Classify images.

    Args:
        model: Any Keras classifier, a `.keras` file, a run's folder, a trained model's name, or
            a file from `export_tflite`, which starts far sooner.
        images: A file, a folder, a PIL image, an array of one image or of a batch, or a list of
            any one of these. Whole numbers run 0–255, and floats that or 0–1.
        top_k: Add `top`, with the `label` and `probability` of this many classes.

    Returns:
        For each image its `file`, its `label`, and its `probabilities` in the model's class
        order. A model from `train` adds `known`, which is False for a picture that is unlike its
        training data. A focus model adds `box`. A multi-label model adds `labels`, the most likely
        first, and with focus their `boxes`. A file that cannot be read has `file` and `error`,
        and if none can be, that is an `InputError`.

    Example:
        >>> sorted(wk.predict("cic3d", np.zeros((32, 32, 3), "uint8"))[0])
        ['file', 'label', 'probabilities']
    """
    classifier = opened(model)
    rows = [row for _, row in predictions(classifier, Inputs(images, classifier.view), top_k)]
    if failures := [failure(row, i) for i, row in enumerate(rows) if "error" in row]:
        if len(failures) == len(rows):
            raise unreadable(failures, len(rows))
        warnings.warn(str(unreadable(failures, len(rows))), stacklevel=2)
    return rows


def embed(model: "ModelLike", images: Any) -> np.ndarray:
    """Return the features from which a model's last layer classifies each image.

    Args:
        model, images: As for `predict`, in whose order the rows are. An `InputError` names any
            file that cannot be read.

    Returns:
        A float32 array of (images, features). Similar pictures have a high cosine.

    Example:
        >>> wk.embed("wsms_preresnet29", np.zeros((2, 32, 32, 3), "uint8")).shape
        (2, 128)
    """
    if isinstance(classifier := opened(model), Exported):
        raise InputError(f"{model} gives no features. Use the model that it was exported from.")
    vectors, failures = [], []
    for i, (picture, found) in enumerate(_findings(classifier, Inputs(images, classifier.view))):
        if picture.error:
            failures.append(failure(Prediction(file=picture.file, error=picture.error), i))
        else:
            vectors.append(found["features"])
    if failures:
        raise unreadable(failures, len(vectors) + len(failures))
    return np.array(vectors, "float32")


def opened(model: "ModelLike") -> "Classifier | Exported":
    if isinstance(model, str | os.PathLike) and Path(model).suffix.lower() == SUFFIX:
        return Exported(Path(model).expanduser())
    from wsms_keras.evaluation.classifier import Classifier

    return Classifier.of(model)


def predictions(
    classifier: "Classifier | Exported", inputs: Inputs, top_k: int | None = None
) -> Iterator[tuple[Picture, Prediction]]:
    """One at a time, in order, in flat memory."""
    if top_k is not None:
        check_count("top_k", top_k)
    names, thresholds = classifier.names, classifier.thresholds
    for picture, found in _findings(classifier, inputs):
        if picture.error:
            yield picture, Prediction(file=picture.file, error=picture.error)
            continue
        p = found["probabilities"]
        row = Prediction(file=picture.file, label=names[p.argmax()], probabilities=p.tolist())
        if "known" in found:
            row["known"] = bool(found["known"])
        ranked = np.argsort(-p, kind="stable") if top_k or classifier.multi_label else p[:0]
        if "boxes" in found:
            boxes = np.broadcast_to(found["boxes"], (len(p), 4)) * np.tile(picture.size[::-1], 2)
            row["box"] = boxes[p.argmax()].round(1).tolist()
        if classifier.multi_label:
            passed = [k for k in ranked if p[k] >= thresholds[k]]
            row["labels"] = [names[k] for k in passed]
            if "boxes" in found:
                row["boxes"] = boxes[passed].round(1).tolist()
        if top_k:
            row["top"] = [{"label": names[k], "probability": float(p[k])} for k in ranked[:top_k]]
        yield picture, row


def failure(row: Prediction, number: int) -> str:
    return f"{row['file'] or f'image {number}'}: {row['error']}"


def _findings(
    classifier: "Classifier | Exported", inputs: Inputs
) -> Iterator[tuple[Picture, Findings]]:
    find, has_warned = classifier.finder(len(inputs), is_request=True), False
    for batch in inputs.batches():
        readable = [picture for picture in batch if picture.pixels is not None]
        found: Findings = {}
        if readable:
            found = find(np.stack([x.pixels for x in readable]))  # type: ignore[misc]
            sizes = np.array([picture.size for picture in readable])
            has_warned = has_warned or warn_of_shrinkage(classifier.name, classifier.view, sizes)
        rows = ({name: x[i] for name, x in found.items()} for i in range(len(readable)))
        yield from ((picture, {} if picture.error else next(rows)) for picture in batch)

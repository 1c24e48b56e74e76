"""Labels for new images."""

import itertools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NotRequired, TypedDict

import numpy as np
from PIL import Image

from wsms_keras.card import View
from wsms_keras.data import decoding, depth, ranges
from wsms_keras.data.images import decode_all
from wsms_keras.data.sources.arrays import as_pixels, as_source
from wsms_keras.data.sources.finding import find_images
from wsms_keras.data.splits import inference_batch_size
from wsms_keras.errors import InputError
from wsms_keras.evaluation.classifier import Classifier
from wsms_keras.zoo import ModelLike


class Prediction(TypedDict):
    file: str | None  # None for an image in memory
    label: str  # the most likely class
    probabilities: list[float]  # in the model's class order
    labels: NotRequired[list[str]]  # of a multi-label model: all that pass their thresholds


def predict(model: ModelLike, images: Any) -> list[Prediction]:
    """Classify images.

    Args:
        model: Any Keras classifier, a `.keras` file, a run's folder or a trained model's name.
        images: A file, a folder, a PIL image, an array of one image or of a batch, or a list of
            any one of these. Whole numbers run 0–255, and floats that or 0–1.

    Returns:
        For each image its `file`, its `label`, and its `probabilities` in the model's class
        order. A multi-label model adds `labels`, the most likely first.

    Example:
        >>> sorted(wk.predict("cic3d", np.zeros((32, 32, 3), "uint8"))[0])
        ['file', 'label', 'probabilities']
    """
    classifier = Classifier.of(model)
    if isinstance(images, str | os.PathLike | Image.Image):
        images = [images]
    given = np.asarray(images) if hasattr(images, "__array__") else list(images)
    files: list[str | None]
    if len(given) and not isinstance(given[0], str | os.PathLike | Image.Image):
        arrays = _as_images(given, classifier.view)
        files, pictures = [None] * len(arrays), _read_arrays(arrays, classifier.view)
    else:
        sources = [source for each in given for source in _sources_in(each)]
        files = [str(source) if isinstance(source, Path) else None for source in sources]
        places = [file or f"image {i}" for i, file in enumerate(files)]
        pictures = decode_all(places, sources, classifier.view)

    names, thresholds, predictions = classifier.names, classifier.thresholds, []
    batches = classifier.probabilities(_batched(pictures, classifier.view))
    for file, row in zip(files, itertools.chain.from_iterable(batches), strict=True):
        predictions.append(
            Prediction(file=file, label=names[row.argmax()], probabilities=row.tolist())
        )
        if classifier.card.multi_label:
            order = np.argsort(-row, kind="stable")
            predictions[-1]["labels"] = [names[k] for k in order if row[k] >= thresholds[k]]
    return predictions


def _as_images(given: Any, view: View) -> Any:
    """A channels-last image for each that is meant."""
    if isinstance(given, list) and hasattr(given[0], "shape") and np.ndim(given[0]) > 1:
        return [as_pixels(np.asarray(image)[None])[0] for image in given]
    x, channels = np.asarray(given), view.shape[2]
    if x.ndim == 2 or (x.ndim == 3 and x.shape[2] in (1, 3, 4, channels)):
        return as_pixels(x[None])
    if x.ndim == 3 and 1 < channels == len(x):
        raise InputError(
            f"An array shaped {x.shape} may be one image with its channels first, or {len(x)} "
            "grey ones. Give x[None] for one, or x[..., None] for several."
        )
    return as_pixels(x)


def _read_arrays(arrays: Any, view: View) -> Iterator[np.ndarray]:
    whites = [ranges.white_of_one(image, view.white) for image in arrays]
    floats = {
        white for white, x in zip(whites, arrays, strict=True) if x.dtype.kind == "f" and x.any()
    }
    if len(floats) > 1:
        raise InputError(
            "Some of these images have floats from 0 to 1 and others up to 255. If the first are "
            "only dark, give them all as uint8."
        )
    for image, white in zip(arrays, whites, strict=True):
        decoding.check_channels(image.shape[-1], view.shape[2])
        pixels = depth.eight_bit(image, white)
        yield pixels if pixels.shape == view.shape else decoding.resize(pixels, view)


def _sources_in(given: Any) -> list[Path | Image.Image]:
    if isinstance(source := as_source(given), Image.Image):
        return [source]
    place = Path(source if isinstance(given, Image.Image) else given).expanduser()
    if not place.exists():
        raise InputError(f"There is no image or folder at {place}.")
    if not place.is_dir():
        return [place]
    if not (names := list(find_images(place))):
        raise InputError(f"{place} has no images in it.")
    return [place / name for name in names]


def _batched(pictures: Iterator[np.ndarray], view: View) -> Iterator[np.ndarray]:
    while batch := list(itertools.islice(pictures, inference_batch_size(view.shape))):
        yield np.stack(batch)

"""Labels for new images."""

import itertools
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TypedDict

import numpy as np

from wsms_keras import classifier
from wsms_keras.classifier import ImageShape, ModelLike
from wsms_keras.data.arrays import as_pixels
from wsms_keras.data.folders import find_images
from wsms_keras.data.images import ArrayImages, decode_all
from wsms_keras.data.splits import inference_batch_size
from wsms_keras.errors import InputError
from wsms_keras.evaluation.metrics import shape_for
from wsms_keras.files import PathLike


class Prediction(TypedDict):
    file: str | None  # None for an array
    label: str
    probabilities: list[float]  # in the model's class order


def predict(
    model: ModelLike, images: PathLike | Iterable[PathLike] | np.ndarray
) -> list[Prediction]:
    """Classify image files, the images in folders, or an array that holds one image or a batch."""
    model = classifier.load_model(model)
    shape = shape_for(model)
    given = [images] if isinstance(images, str | os.PathLike) else images
    given = given if isinstance(given, np.ndarray) else list(given)
    files: list[str] | list[None]
    pictures: Iterator[np.ndarray]
    if len(given) and not isinstance(given[0], str | os.PathLike):
        pixels = as_pixels([given] if _is_one_image(given, channels=shape[2]) else given)
        read = ArrayImages(pixels).reader(shape)
        files = [None] * len(pixels)
        pictures = (read(np.array([i]))[0] for i in range(len(pixels)))
    else:
        paths = [path for place in given for path in _images_at(Path(place).expanduser())]
        files = [str(path) for path in paths]
        pictures = decode_all(files, paths, shape)
    if not files:
        return []

    names = classifier.class_names_of(model)
    probabilities = classifier.probabilities_of(model, _batched(pictures, shape))
    return [
        Prediction(file=file, label=names[row.argmax()], probabilities=row.tolist())
        for file, row in zip(files, probabilities, strict=True)
    ]


def _is_one_image(array: Any, channels: int) -> bool:
    """Three axes are a batch of grey images, unless the first or last looks like channels."""
    sides = (len(array), *np.shape(array[0]))
    return len(sides) == 2 or (
        len(sides) == 3 and (sides[2] in (1, 3, channels) or 1 < channels == sides[0])
    )


def _images_at(place: Path) -> list[Path]:
    if not place.exists():
        raise InputError(f"There is no image or folder at {place}.")
    paths = [place / name for name in find_images(place)] if place.is_dir() else [place]
    if not paths:
        raise InputError(f"{place} has no images in it.")
    return paths


def _batched(pictures: Iterator[np.ndarray], shape: ImageShape) -> Iterator[np.ndarray]:
    while batch := list(itertools.islice(pictures, inference_batch_size(shape))):
        yield np.stack(batch)

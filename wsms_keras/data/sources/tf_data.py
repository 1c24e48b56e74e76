"""A `tf.data.Dataset` of images and labels, batched or not."""

import sys
import tempfile
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from wsms_keras.data import cache
from wsms_keras.data.sources.names import only_a_split
from wsms_keras.errors import InputError

MOST_IMAGES = 5_000_000


def is_dataset(source: Any) -> bool:
    tf = sys.modules.get("tensorflow")
    return tf is not None and isinstance(source, tf.data.Dataset)


def as_arrays(datasets: Mapping[str, Any]) -> dict[str, Any]:
    """What `read_arrays` takes. Each is read once, since it may shuffle itself on every pass."""
    arrays = {}
    for name, dataset in datasets.items():
        if not (split := only_a_split(name)):
            raise InputError(f"{name!r} is not train, validation or test.")
        arrays[f"x_{split}"], arrays[f"y_{split}"] = _spooled(dataset)
        names = getattr(dataset, "class_names", None)  # from image_dataset_from_directory
        if names and arrays.setdefault("class_names", names) != names:
            raise InputError("The datasets have different class_names.")
    return arrays


def _spooled(dataset: Any) -> tuple[Any, list[Any]]:
    """The images in a file with no name, which is mapped so that they need not fit in memory."""
    shapes, labels = [], []
    cache.folder().mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=cache.folder()) as file:
        for image, label in _pairs(dataset):
            file.write(image.tobytes())
            shapes.append(image.shape)
            labels.append(label)
            if len(labels) > MOST_IMAGES:
                raise InputError(f"The dataset has over {MOST_IMAGES:,} images. Does it repeat?")
        if not labels:
            raise InputError("The dataset is empty.")
        file.flush()
        values = np.memmap(file, image.dtype, "r")
    if len(set(shapes)) == 1:
        return values.reshape(-1, *shapes[0]), labels
    pieces = np.split(values, np.cumsum([np.prod(shape) for shape in shapes[:-1]]))
    return [piece.reshape(shape) for piece, shape in zip(pieces, shapes, strict=True)], labels


def _pairs(dataset: Any) -> Iterator[tuple[np.ndarray, Any]]:
    import tensorflow as tf

    if dataset.cardinality() == tf.data.INFINITE_CARDINALITY:
        raise InputError("The dataset repeats for ever. Give it without .repeat().")
    spec = dataset.element_spec
    keys: tuple[Any, Any] = ("image", "label") if isinstance(spec, Mapping) else (0, 1)
    is_pair = {*keys} <= spec.keys() if isinstance(spec, Mapping) else isinstance(spec, tuple)
    if not is_pair or len(spec) < 2 or spec[keys[0]].dtype == tf.string:
        raise InputError("The dataset must give (image, label) pairs, with the images decoded.")
    for element in dataset.as_numpy_iterator():
        images, labels = (element[key] for key in keys)
        is_grey_batch = images.ndim == 3 and images.shape[-1] > 4 and np.ndim(labels) > 0
        if images.ndim == 4 or (is_grey_batch and len(labels) == len(images)):
            yield from zip(images, labels, strict=True)
        else:
            yield images, labels

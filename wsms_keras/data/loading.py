"""`load_data`: one way in for every source."""

import itertools
import math
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from wsms_keras.classifier import ImageShape
from wsms_keras.data import arrays, catalogue, folders
from wsms_keras.data.images import ArrayImages
from wsms_keras.data.pipeline import tf_pipeline
from wsms_keras.data.splits import Split
from wsms_keras.errors import InputError, check_count
from wsms_keras.files import PathLike

Source = PathLike | Mapping[str, Any] | tuple[Any, ...]
Size = int | Sequence[int]


@dataclass(frozen=True, eq=False)
class Data:
    """Labelled images. `train`, `validation` and `test` go straight into `model.fit`.

    They give batches of float32 pixels in 0–255, with labels that are positions in `class_names`.
    """

    splits: dict[str, Split]
    input_shape: ImageShape
    batch_size: int = 64
    seed: int = 0
    undivided: Split | None = None  # all the images, if the source had no splits of its own

    @property
    def class_names(self) -> list[str]:
        return list(next(iter(self.splits.values())).class_names)

    @property
    def train(self) -> Any:
        """Shuffled anew for each epoch, across all classes."""
        return self._pipeline("train")

    @property
    def validation(self) -> Any:
        return self._pipeline("validation")

    @property
    def test(self) -> Any:
        """None where the source has no test split."""
        return self._pipeline("test")

    def without_test(self) -> "Data":
        return replace(self, splits={k: split for k, split in self.splits.items() if k != "test"})

    def decode(self, shape: ImageShape) -> None:
        """Make every split ready to read at `shape`, or name all the images that cannot be."""
        problems = []
        for images in dict.fromkeys(split.images for split in self.splits.values()):
            try:
                images.reader(shape)
            except InputError as error:
                problems.append(str(error))
        if problems:
            raise InputError("\n".join(dict.fromkeys(problems)))

    def __repr__(self) -> str:
        shape = "×".join(map(str, self.input_shape))
        counts = ", ".join(f"{len(split):,} {name}" for name, split in self.splits.items())
        return f"{len(self.class_names)} classes of {shape} images: {counts}"

    def _pipeline(self, name: str) -> Any:
        import tensorflow as tf

        if (split := self.splits.get(name)) is None:
            return None
        read, epochs = split.images.reader(self.input_shape), itertools.count()
        starts = list(range(0, len(split), self.batch_size))
        if name == "train" and len(starts) > 1 and len(split) - starts[-1] < self.batch_size / 4:
            # A last batch of one or two spoils BatchNormalization, or leaves a replica empty.
            starts[-1] = (starts[-2] + len(split)) // 2

        def batches() -> Iterator[tuple[np.ndarray, np.ndarray]]:
            order = np.arange(len(split))
            if name == "train":
                np.random.default_rng([self.seed, next(epochs)]).shuffle(order)
            for chosen in np.split(order, starts[1:]):
                yield read(split.rows[chosen]), split.labels[chosen]

        specs = ((None, *self.input_shape), "uint8"), ((None,), "int32")
        dataset = tf_pipeline(batches, specs, len(starts))
        return dataset.map(lambda pixels, labels: (tf.cast(pixels, tf.float32), labels))


def load_data(
    source: Source,
    size: Size | None = None,
    *,
    batch_size: int = 64,
    validation_fraction: float | None = None,
    seed: int = 0,
) -> Data:
    """Read labelled images, and name any that cannot be decoded.

    Args:
        source: A folder of class folders, with or without train, val and test above them; an
            `.npz` file; arrays as (x, y); a TensorFlow Datasets name; or "digits".
        size: A side, (height, width) or (height, width, channels). By default arrays keep their
            shape, and so do pictures of one size up to 224×224. Larger ones shrink to that area.
        batch_size: For `Data.train` and its like. `wsms_keras.train` takes its recipe's.
        validation_fraction: The share of each class to hold out where the source has no
            validation split. By default a fifth, or 5,000 images if that is fewer.
        seed: Fixes that split and the order of the batches.
    """
    check_count("batch_size", batch_size)
    data = open_data(source, size, validation_fraction=validation_fraction, seed=seed)
    data.decode(data.input_shape)
    return Data(data.splits, data.input_shape, batch_size, seed, data.undivided)


def open_data(
    source: Source | Data,
    size: Size | None = None,
    *,
    sides: tuple[int, int] = (1, 224),
    validation_fraction: float | None = None,
    seed: int = 0,
) -> Data:
    """`load_data` with nothing decoded yet. Pictures' default size is kept within `sides`."""
    if isinstance(source, Data):
        return source
    if validation_fraction is not None and not 0 < validation_fraction < 1:
        raise InputError(f"validation_fraction={validation_fraction} must be between 0 and 1.")
    splits = _read(source)
    undivided = splits["train"] if splits.keys() == {"train"} else None
    if "train" in splits and "validation" not in splits:
        splits["train"], splits["validation"] = splits["train"].hold_out(validation_fraction, seed)
    splits = {name: splits[name] for name in ("train", "validation", "test") if splits.get(name)}
    return Data(splits, _shape(next(iter(splits.values())), size, sides), undivided=undivided)


def _read(source: Source) -> dict[str, Split]:
    if isinstance(source, Mapping):
        return arrays.read_arrays(source)
    if isinstance(source, tuple | list):
        return arrays.read_arrays(tuple(source))
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"Cannot load a {type(source).__name__}. Give a path, a name or (x, y).")
    path = Path(source).expanduser()
    if path.is_dir():
        return folders.read_folder(path)
    if path.is_file():
        return arrays.read_npz(path)
    if source == "digits":
        return arrays.read_digits()
    if isinstance(source, str) and re.fullmatch(r"[a-z]\w*(/[\w.-]+)?(:[\d.*]+)?", source):
        return catalogue.read_tfds(source)
    raise InputError(f"There is no folder or .npz file at {path}.")


def _shape(split: Split, size: Size | None, sides: tuple[int, int]) -> ImageShape:
    height, width, channels = split.images.typical_shape()
    if size is None:
        if isinstance(split.images, ArrayImages):
            return height, width, channels
        side = math.sqrt(height * width)
        factor = min(max(side, sides[0]), sides[1]) / side
        return max(1, round(height * factor)), max(1, round(width * factor)), channels
    given = list(size) if isinstance(size, Sequence) else [size]
    if not 1 <= len(given) <= 3:
        raise InputError(f"size={size} must be a side, (height, width) or that with the channels.")
    for number in given:
        check_count("size", number)
    height, width, channels, *_ = (*(given * 2 if len(given) == 1 else given), channels)
    return height, width, channels

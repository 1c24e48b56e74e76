"""`load_data`: one way in for every source."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from wsms_keras.data.dividing import divide
from wsms_keras.data.images import ArrayImages, unreadable
from wsms_keras.data.pipeline import tf_pipeline
from wsms_keras.data.sources import Source, read_source, with_columns
from wsms_keras.data.splits import Split
from wsms_keras.errors import InputError, check_count
from wsms_keras.view import ImageShape, View

Size = int | Sequence[int]
SPLITS = ("train", "validation", "test")


@dataclass(frozen=True, eq=False)
class Data:
    """Labelled images. `train`, `validation` and `test` go straight into `model.fit`.

    They are `tf.data` pipelines, and so need TensorFlow. They give batches of float32 pixels in
    0–255, with labels that are positions in `class_names`, or with `multi_label` a 0 or 1 for
    each class.

    Attributes:
        splits: By name, each one's files, labels, groups and boxes.
        input_shape: The (height, width, channels) of the images in a batch.
        white: The value that is white in its pictures of more than 8 bits, if it has any.
        pool: The images that were divided into train and validation, if the source had no
            validation split.

    Example:
        >>> wk.load_data("digits").input_shape
        (32, 32, 3)
    """

    splits: dict[str, Split]
    input_shape: ImageShape
    batch_size: int = 64
    seed: int = 0
    white: int | None = None
    pool: Split | None = None
    validation_fraction: float | None = None

    @property
    def class_names(self) -> list[str]:
        """In the order of the labels."""
        return list(next(iter(self.splits.values())).class_names)

    @property
    def multi_label(self) -> bool:
        """Whether a picture may have several labels, or none."""
        return next(iter(self.splits.values())).multi_label

    @property
    def undivided(self) -> Split | None:
        """All the images, if the source had no splits of its own."""
        return None if "test" in self.splits else self.pool

    @property
    def train(self) -> Any:
        """Shuffled anew for each epoch, across all classes."""
        return self._pipeline("train")

    @property
    def validation(self) -> Any:
        """In a fixed order."""
        return self._pipeline("validation")

    @property
    def test(self) -> Any:
        """None where the source has no test split."""
        return self._pipeline("test")

    def without_test(self) -> "Data":
        """A copy with no test split, for work that must not see it."""
        return replace(self, splits={k: split for k, split in self.splits.items() if k != "test"})

    def decode(self, view: View) -> None:
        """Make every split ready to read, or name all the images that cannot be."""
        check_readable(self.splits.values())
        for split in self.splits.values():
            split.images.reader(view)

    def __repr__(self) -> str:
        shape = "×".join(map(str, self.input_shape))
        counts = ", ".join(f"{len(split):,} {name}" for name, split in self.splits.items())
        return f"{len(self.class_names)} classes of {shape} images: {counts}"

    def _pipeline(self, name: str) -> Any:
        import tensorflow as tf

        if (split := self.splits.get(name)) is None:
            return None
        read = split.images.reader(View(self.input_shape, white=self.white))
        labels = split.labels.astype("float32" if split.multi_label else "int32")
        starts, epochs = list(range(0, len(split), self.batch_size)), itertools.count()
        if name == "train" and len(starts) > 1 and len(split) - starts[-1] < self.batch_size / 4:
            # A last batch of one or two spoils BatchNormalization, or leaves a replica empty.
            starts[-1] = (starts[-2] + len(split)) // 2

        def batches() -> Iterator[tuple[np.ndarray, np.ndarray]]:
            order = np.arange(len(split))
            if name == "train":
                np.random.default_rng([self.seed, next(epochs)]).shuffle(order)
            for chosen in np.split(order, starts[1:]):
                yield read(split.rows[chosen]), labels[chosen]

        specs = ((None, *self.input_shape), "uint8"), ((None, *labels.shape[1:]), labels.dtype)
        dataset = tf_pipeline(batches, specs, len(starts))
        return dataset.map(lambda pixels, labels: (tf.cast(pixels, tf.float32), labels))


def load_data(
    source: Source,
    size: Size | None = None,
    *,
    batch_size: int = 64,
    validation_fraction: float | None = None,
    seed: int = 0,
    multi_label: bool = False,
    columns: Mapping[str, str] | None = None,
) -> Data:
    """Read labelled images, and name any that cannot be decoded.

    Args:
        source: A folder of class folders, with or without train, val and test above them; a CSV
            or TSV table; Pascal VOC, YOLO or COCO data, by its folder or its index file; an
            `.npz` file; (images, labels), where the images are arrays, paths or PIL images; a
            `tf.data.Dataset`; a TensorFlow Datasets name; or "digits".
        size: A side, (height, width) or (height, width, channels). By default arrays keep their
            shape, and so do pictures of one size up to 224×224. Larger ones shrink to that area.
        batch_size: For `Data.train` and its like. `wsms_keras.train` takes its recipe's.
        validation_fraction: The share of each class to hold out where the source has no
            validation split. By default a fifth, or 5,000 images if that is fewer. Copies of a
            picture and frames of a burst stay on one side.
        seed: Fixes that split and the order of the batches.
        multi_label: Whether a picture may have several labels, or none.
        columns: For a table, which of its columns are "file", "label", "split" or "group", such
            as {"label": "breed"}.

    Returns:
        A `Data`, for `model.fit`, `train`, `tune` or `evaluate`.

    Example:
        >>> wk.load_data("digits", size=16).input_shape
        (16, 16, 3)
    """
    check_count("batch_size", batch_size)
    check_count("seed", seed, least=0)
    data = open_data(
        with_columns(source, columns),
        size,
        validation_fraction=validation_fraction,
        seed=seed,
        multi_label=multi_label,
    )
    data.decode(View(data.input_shape, white=data.white))
    return replace(data, batch_size=batch_size)


def open_data(
    source: Source | Data,
    size: Size | None = None,
    *,
    validation_fraction: float | None = None,
    seed: int = 0,
    multi_label: bool = False,
) -> Data:
    """`load_data` without decoding the images at their final size."""
    if isinstance(source, Data):
        if multi_label and not source.multi_label:
            raise InputError("This Data has one label a picture. Load it with multi_label=True.")
        return source
    if validation_fraction is not None and not 0 < validation_fraction < 1:
        raise InputError(f"validation_fraction={validation_fraction} must be between 0 and 1.")
    splits, pool = read_source(source, multi_label), None
    for images in dict.fromkeys(splits[name].images for name in SPLITS if name in splits):
        if size is not None and (shape := _shape_of(size, images.channels))[2] in (1, 3):
            images.expect(shape)
    check_readable(splits[name] for name in SPLITS if name in splits)
    if "train" in splits and "validation" not in splits:
        train, validation = divide(splits["train"], validation_fraction, seed)
        pool, splits = _rejoined(train, validation), splits | {"train": train}
        splits["validation"] = validation
    splits = {name: splits[name] for name in SPLITS if splits.get(name)}
    shape = shape_for(next(iter(splits.values())), size, (1, 224))
    white = white_of(splits.values())
    return Data(
        splits, shape, seed=seed, white=white, pool=pool, validation_fraction=validation_fraction
    )


def check_readable(splits: Iterable[Split]) -> None:
    collections = dict.fromkeys(split.images for split in splits)
    if problems := [text for images in collections for text in images.problems().values()]:
        raise unreadable(problems, sum(len(images.names) for images in collections))


def white_of(splits: Iterable[Split]) -> int | None:
    return max((split.images.white or 0 for split in splits), default=0) or None


def shape_for(
    split: Split, size: Size | None, sides: tuple[int, int], resize_arrays: bool = False
) -> ImageShape:
    images = split.images
    height, width, channels = images.typical_shape()
    if size is None:
        is_one_array = isinstance(images, ArrayImages) and isinstance(images.pixels, np.ndarray)
        if is_one_array and not resize_arrays:
            return height, width, channels
        side = math.sqrt(height * width)
        factor = min(max(side, sides[0]), sides[1]) / side
        return max(1, round(height * factor)), max(1, round(width * factor)), channels
    return _shape_of(size, channels)


def _shape_of(size: Size, channels: int) -> ImageShape:
    given = list(size) if isinstance(size, Sequence) else [size]
    if not 1 <= len(given) <= 3:
        raise InputError(f"size={size} must be a side, (height, width) or that with the channels.")
    for number in given:
        check_count("size", number)
    height, width, channels, *_ = (*(given * 2 if len(given) == 1 else given), channels)
    return height, width, channels


def _rejoined(first: Split, second: Split) -> Split:
    """Two parts of one split, in its order again."""
    assert first.groups is not None and second.groups is not None
    joined = replace(
        first,
        rows=np.concatenate([first.rows, second.rows]),
        labels=np.concatenate([first.labels, second.labels]),
        groups=np.concatenate([first.groups, second.groups]),
    )
    return joined.subset(np.argsort(joined.rows))


def splits_in(data: Data | Source, multi_label: bool) -> dict[str, Split]:
    """As they are declared, with no validation split made."""
    return data.splits if isinstance(data, Data) else read_source(data, multi_label)

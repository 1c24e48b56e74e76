"""Labelled images."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from wsms_keras.chunks import chunks
from wsms_keras.data import survey
from wsms_keras.data.images import Images
from wsms_keras.errors import InputError
from wsms_keras.view import ImageShape, View

MAX_VALIDATION_IMAGES = 5000


class Box(NamedTuple):
    """An object, in pixels of the upright original."""

    xmin: float
    ymin: float
    xmax: float
    ymax: float


@dataclass(frozen=True, eq=False)
class Split:
    images: Images
    rows: np.ndarray  # which of `images`
    labels: np.ndarray  # for each row a position in `class_names`, or with several a row of flags
    class_names: Sequence[str]
    groups: np.ndarray | None = None  # a number for each row, the same for those that are alike
    objects: Sequence[Sequence[tuple[str, Box]]] | None = None  # for each of `images`
    in_trained_group: np.ndarray | None = None  # for each of `images`, by its declared group
    numbered_by_name: bool = False  # whether the class numbers come from our sorting of the names

    @classmethod
    def of(cls, images: Images, labels: Iterable[str], class_names: Sequence[str]) -> "Split":
        position = {name: i for i, name in enumerate(class_names)}
        numbers = np.array([position[label] for label in labels], "int32")
        return cls(images, np.arange(len(numbers)), numbers, class_names)

    @classmethod
    def of_several(
        cls, images: Images, labels: Sequence[Collection[str]], class_names: Sequence[str]
    ) -> "Split":
        position = {name: i for i, name in enumerate(class_names)}
        flags = np.zeros((len(labels), len(class_names)), bool)
        for row, names in zip(flags, labels, strict=True):
            row[[position[name] for name in names]] = True
        return cls(images, np.arange(len(flags)), flags, class_names)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def multi_label(self) -> bool:
        return self.labels.ndim == 2

    @property
    def names(self) -> list[str]:
        return [self.images.names[row] for row in self.rows]

    @property
    def paths(self) -> list[str]:
        return [self.images.paths[row] for row in self.rows]

    @property
    def shares(self) -> list[np.ndarray]:
        """Each picture's boxes, as shares of its sides."""
        if self.objects is None:
            return [np.empty((0, 4))] * len(self)
        sides = np.tile(self.column("size")[:, ::-1], 2)
        return [np.reshape(own, (-1, 4)) / x for own, x in zip(self.boxes, sides, strict=True)]

    @property
    def boxes(self) -> list[list[Box]]:
        """Each picture's boxes, of which it may have none."""
        return [[box for _, box in self.objects[i]] if self.objects else [] for i in self.rows]

    @property
    def counts(self) -> np.ndarray:
        """How many pictures have each class."""
        if self.multi_label:
            return self.labels.sum(axis=0)
        return np.bincount(self.labels, minlength=len(self.class_names))

    @property
    def present(self) -> list[str]:
        return [self.class_names[label] for label in np.flatnonzero(self.counts).tolist()]

    @property
    def kinds(self) -> np.ndarray:
        """A number for each row, the same for those with the same labels."""
        if self.multi_label:
            return np.unique(np.packbits(self.labels, axis=1), axis=0, return_inverse=True)[1]
        return self.labels

    def flags(self, chosen: np.ndarray | slice = slice(None)) -> np.ndarray:
        """(pictures, classes): whether each has each."""
        labels = self.labels[chosen]
        return labels if self.multi_label else labels[:, None] == np.arange(len(self.class_names))

    def label_text(self, label: np.ndarray) -> str:
        """From a class's number, or from a flag for each class."""
        numbers = np.flatnonzero(label).tolist() if np.ndim(label) else [int(label)]
        return "; ".join(self.class_names[k] for k in numbers)

    def column(self, name: str) -> np.ndarray:
        return self.images.column(name, self.rows)

    def subset(self, chosen: np.ndarray) -> "Split":
        groups = None if self.groups is None else self.groups[chosen]
        return replace(self, rows=self.rows[chosen], labels=self.labels[chosen], groups=groups)

    def balanced_sample(self, most: int) -> "Split":
        """The same number with each label, as far as they have them."""
        kinds, order = self.kinds, np.random.default_rng(0).permutation(len(self))
        order = order[np.argsort(kinds[order], kind="stable")]
        ranks = np.arange(len(self)) - np.searchsorted(kinds[order], kinds[order])
        most = max(most, 3 * len(self.class_names))
        return self.subset(np.sort(order[np.argsort(ranks, kind="stable")[:most]]))

    def batches(
        self, view: View | ImageShape, cache: bool = True, for_gpu: bool = False
    ) -> Iterator[np.ndarray]:
        """All the images in order. Filling the cache decodes those of the whole source."""
        if (view := View.of(view)).original or not cache:
            return batched(self.images.each(self.rows, view), view)
        read, size = self.images.reader(view), inference_batch_size(view, for_gpu)
        return (read(self.rows[i : i + size]) for i in range(0, len(self), size))

    def digests(self, view: View | ImageShape) -> np.ndarray:
        """A number for each image that depends on the pixels that a model sees of it."""
        hashes = (survey.digest(x.tobytes()) for batch in self.batches(view) for x in batch)
        return np.fromiter(hashes, "<u8", len(self))

    def relabelled(self, class_names: Sequence[str]) -> "Split":
        """With labels that are positions in a model's `class_names`."""
        if unknown := sorted(set(self.present) - set(class_names)):
            raise InputError(
                f"The data has classes that the model lacks: {some(unknown)}. Classes are matched "
                f"by name, and the model's are {some(class_names)}. To fine-tune on new classes, "
                "use with_classes, or --weights."
            )
        position = {name: i for i, name in enumerate(class_names)}
        lookup = np.array([position.get(name, -1) for name in self.class_names], "int32")
        if not self.multi_label:
            return replace(self, labels=lookup[self.labels], class_names=class_names)
        flags = np.zeros((len(self), len(class_names)), bool)
        flags[:, lookup[lookup >= 0]] = self.labels[:, lookup >= 0]
        return replace(self, labels=flags, class_names=class_names)

    def hold_out(self, fraction: float | None, seed: int) -> tuple["Split", "Split"]:
        """(the rest, a stratified share), by names alone. `dividing.divide` minds copies too."""
        fraction = fraction or usual_fraction(len(self))
        ranks = np.array([survey.digest(f"{seed} {name!a}".encode()) for name in self.names], "u8")
        held = np.zeros(len(self), bool)
        for label in np.unique(self.labels):
            members = np.flatnonzero(self.labels == label)
            held[members[np.argsort(ranks[members])[: share_of(len(members), fraction)]]] = True
        return self.subset(~held), self.subset(held)


def sizes_of(shares: np.ndarray) -> np.ndarray:
    """Each box's share of its picture's side."""
    return np.sqrt((shares[:, 2:] - shares[:, :2]).prod(axis=1))


def usual_fraction(images: int) -> float:
    return min(0.2, MAX_VALIDATION_IMAGES / images)


def share_of(count: int, fraction: float) -> int:
    """How many to hold out, which leaves one at least on each side if there are two."""
    return min(max(1, round(fraction * count)), count - 1)


def inference_batch_size(view: View, for_gpu: bool = False) -> int:
    """What fits a processor's cache, or keeps a GPU busy. Originals differ in size, so go alone."""
    pixels, most = (2**19, 1024) if for_gpu else (2**16, 256)
    return 1 if view.original else int(np.clip(pixels // (view.shape[0] * view.shape[1]), 8, most))


def batched(pictures: Iterator[np.ndarray], view: View) -> Iterator[np.ndarray]:
    return map(np.stack, chunks(pictures, inference_batch_size(view)))


def in_class_order(names: Iterable[str]) -> list[str]:
    """Sorted, and by value if all are numbers, so that class "10" is output 10."""
    ordered = sorted(set(names))
    return sorted(ordered, key=int) if all(name.isdecimal() for name in ordered) else ordered


def some(names: Sequence[str], most: int = 12) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + more

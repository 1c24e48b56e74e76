"""Labelled images, and their division into training, validation and test."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from wsms_keras.classifier import ImageShape
from wsms_keras.data.images import Images
from wsms_keras.errors import InputError

MAX_VALIDATION_IMAGES = 5000


@dataclass(frozen=True, eq=False)
class Split:
    images: Images
    rows: np.ndarray  # which of `images`
    labels: np.ndarray  # for each row, a position in `class_names`
    class_names: Sequence[str]

    @classmethod
    def of(cls, images: Images, labels: Iterable[str], class_names: Sequence[str]) -> "Split":
        position = {name: i for i, name in enumerate(class_names)}
        numbers = np.array([position[label] for label in labels], "int32")
        return cls(images, np.arange(len(numbers)), numbers, class_names)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def names(self) -> list[str]:
        return [self.images.names[row] for row in self.rows]

    def subset(self, chosen: np.ndarray) -> "Split":
        return replace(self, rows=self.rows[chosen], labels=self.labels[chosen])

    def batches(self, shape: ImageShape) -> Iterator[np.ndarray]:
        """All the images in order, in batches small enough to stay in the processor's cache."""
        read, size = self.images.reader(shape), inference_batch_size(shape)
        return (read(self.rows[i : i + size]) for i in range(0, len(self), size))

    def digests(self, shape: ImageShape) -> np.ndarray:
        """A number for each image that depends on its pixels alone."""
        hashes = (_hash(image.tobytes()) for batch in self.batches(shape) for image in batch)
        return np.fromiter(hashes, "<u8", len(self))

    def relabelled(self, class_names: Sequence[str]) -> "Split":
        """With labels that are positions in a model's `class_names`."""
        present = [self.class_names[label] for label in np.unique(self.labels)]
        if unknown := sorted(set(present) - set(class_names)):
            raise InputError(
                f"The data has classes that the model lacks: {_some(unknown)}. Classes are matched "
                f"by name, and the model's are {_some(class_names)}. To fine-tune on new classes, "
                "use with_classes, or --weights."
            )
        position = {name: i for i, name in enumerate(class_names)}
        lookup = np.array([position.get(name, -1) for name in self.class_names], "int32")
        return replace(self, labels=lookup[self.labels], class_names=class_names)

    def hold_out(self, fraction: float | None, seed: int) -> tuple["Split", "Split"]:
        """(the rest, a stratified share). The choice goes by names, not by listing order."""
        fraction = fraction or min(0.2, MAX_VALIDATION_IMAGES / len(self))
        ranks = np.array([_hash(f"{seed} {name!a}".encode()) for name in self.names], "uint64")
        held = np.zeros(len(self), bool)
        for label in np.unique(self.labels):
            members = np.flatnonzero(self.labels == label)
            count = min(max(1, round(fraction * len(members))), len(members) - 1)
            held[members[np.argsort(ranks[members])[:count]]] = True
        return self.subset(~held), self.subset(held)


def inference_batch_size(shape: ImageShape) -> int:
    return int(np.clip(2**16 // (shape[0] * shape[1]), 8, 256))


def _hash(content: bytes) -> int:
    return int.from_bytes(hashlib.sha256(content).digest()[:8], "little")


def _some(names: Sequence[str], most: int = 12) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + more

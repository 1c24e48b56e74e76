"""Training batches that depend on the seed, the epoch and the step alone, so a run can resume."""

import math
from collections.abc import Mapping
from typing import Any

import keras
import numpy as np

from wsms_keras.classifier import ImageShape
from wsms_keras.data import Split
from wsms_keras.data.pipeline import tf_pipeline
from wsms_keras.errors import InputError
from wsms_keras.training.recipes import Recipe


class Batches(keras.utils.PyDataset):
    """One worker's share of each shuffled, augmented batch, as (pixels, one-hot labels, weights).

    Every batch is full: the last takes its missing images from the start of the epoch.
    """

    def __init__(
        self,
        split: Split,
        shape: ImageShape,
        recipe: Recipe,
        mean: np.ndarray,
        seed: int,
        worker: int = 0,
        workers: int = 1,
    ) -> None:
        super().__init__()
        assert recipe.batch_size
        self.split, self.shape, self.recipe, self.mean, self.seed = split, shape, recipe, mean, seed
        self.worker, self.workers, self.batch_size = worker, workers, recipe.batch_size
        self.read = split.images.reader(recipe.augmentation.source_shape(shape))
        self.weights = class_weights(split, recipe)
        self.start(epoch=0)

    def start(self, epoch: int) -> None:
        self.epoch = epoch
        order = np.random.default_rng([self.seed, epoch]).permutation(len(self.split))
        self.order = np.resize(order, (len(self), self.workers, self.batch_size // self.workers))

    def for_fit(self) -> Any:
        """Keras would make a pipeline of this itself, but one that autotunes."""
        if keras.backend.backend() != "tensorflow":
            return self
        return tf_pipeline(lambda: map(self.__getitem__, range(len(self))), self.specs(), len(self))

    def specs(self) -> list[tuple[tuple[int | None, ...], Any]]:
        return [(part.shape, part.dtype) for part in self[0]]

    def __len__(self) -> int:
        return math.ceil(len(self.split) / self.batch_size)

    def __getitem__(self, step: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        chosen = self.order[step, self.worker]
        rng = np.random.default_rng([self.seed, self.epoch, step + 1, self.worker])
        pixels = self.read(self.split.rows[chosen])
        labels = self.split.labels[chosen]
        one_hot = (labels[:, None] == np.arange(len(self.weights))).astype("float32")
        images = self.recipe.augmentation(pixels, self.shape[:2], self.mean, rng)
        return images, one_hot, self.weights[labels]


def class_weights(split: Split, recipe: Recipe) -> np.ndarray:
    """A weight for each class, scaled so that the average image weighs 1."""
    counts = np.bincount(split.labels, minlength=len(split.class_names))
    weights = np.ones(len(counts))
    if isinstance(given := recipe.class_weights, Mapping):
        if not given.keys() <= set(split.class_names) or not all(w > 0 for w in given.values()):
            raise InputError(
                f"class_weights={dict(given)} must give positive numbers to names among "
                f"{list(split.class_names)}."
            )
        weights = np.array([given.get(name, 1.0) for name in split.class_names])
    elif given == "balanced":
        weights = 1 / np.maximum(counts, 1)
    return (weights * len(split) / (weights @ counts)).astype("float32")

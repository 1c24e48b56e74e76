"""Training batches that depend on the seed, the epoch and the step alone, so a run can resume."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import keras
import numpy as np

from wsms_keras.data import Split
from wsms_keras.data.pipeline import prefetched, tf_pipeline
from wsms_keras.errors import InputError
from wsms_keras.training.recipes import Recipe
from wsms_keras.view import ImageShape, View


class Batches(keras.utils.PyDataset):
    """One worker's share of each shuffled, augmented batch, as (pixels, class flags, weights).

    Every batch is full: the last takes its missing images from the start of the epoch.
    """

    def __init__(
        self,
        split: Split,
        view: View | ImageShape,
        recipe: Recipe,
        mean: np.ndarray,
        seed: int,
        worker: int = 0,
        workers: int = 1,
        outputs: int | None = None,  # of the model, where one stands for the second of two classes
    ) -> None:
        super().__init__()
        assert recipe.batch_size
        view = View.of(view)
        self.split, self.recipe, self.mean, self.seed = split, recipe, mean, seed
        self.worker, self.workers, self.batch_size = worker, workers, recipe.batch_size
        self.shape, self.outputs = view.shape, outputs or len(split.class_names)
        source = recipe.augmentation.source_shape(view.shape)
        self.read = split.images.reader(replace(view, shape=source))
        self.weights = class_weights(split.counts, split.class_names, recipe)
        self.phases = np.random.default_rng(seed).integers(2, size=len(split))
        self.start(epoch=0)

    def start(self, epoch: int) -> None:
        self.epoch, self.size = epoch, self.shape[:2]
        if self.recipe.small_start:
            self.size = self.recipe.size_in(epoch, self.size)
        order = np.random.default_rng([self.seed, epoch]).permutation(len(self.split))
        self.order = np.resize(order, (len(self), self.workers, self.batch_size // self.workers))

    def for_fit(self) -> Any:
        """Keras would make a pipeline of this itself, but one that autotunes."""
        if keras.backend.backend() != "tensorflow":
            return PrefetchedBatches(self)
        return tf_pipeline(self.in_order, self.specs(), len(self))

    def in_order(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def specs(self) -> list[tuple[tuple[int | None, ...], Any]]:
        pixels, *others = self[0]
        shape = (len(pixels), None, None, self.shape[2])
        return [(shape, pixels.dtype), *((part.shape, part.dtype) for part in others)]

    def __len__(self) -> int:
        return math.ceil(len(self.split) / self.batch_size)

    def __getitem__(self, step: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        chosen = self.order[step, self.worker]
        rng = np.random.default_rng([self.seed, self.epoch, step + 1, self.worker])
        pixels = self.read(self.split.rows[chosen])
        flags = self.split.flags(chosen)
        mirrored = (self.phases[chosen] + self.epoch) % 2 if self.recipe.alternate_flips else None
        images = self.recipe.augmentation(pixels, self.size, self.mean, rng, mirrored)
        return images, flags[:, -self.outputs :].astype("float32"), _weigh(flags, self.weights)


class PrefetchedBatches(keras.utils.PyDataset):
    """Prefetches one batch in one thread. `fit` must not shuffle.

    Keras prefetches only with several threads, and a user's augmentation may not be thread-safe.
    """

    def __init__(self, batches: Batches) -> None:
        super().__init__()
        self.batches = batches

    def __len__(self) -> int:
        return len(self.batches)

    def __getitem__(self, step: int) -> Any:
        if step == 0:
            self.coming = prefetched(self.batches.in_order())
        return next(self.coming)


def class_weights(counts: np.ndarray, names: Sequence[str], recipe: Recipe) -> np.ndarray:
    """A weight for each class, scaled so that the average label weighs 1."""
    weights = np.ones(len(counts))
    if isinstance(given := recipe.class_weights, Mapping):
        if not given.keys() <= set(names) or not all(w > 0 for w in given.values()):
            raise InputError(
                f"class_weights={dict(given)} must give positive numbers to names among "
                f"{list(names)}."
            )
        weights = np.array([given.get(name, 1.0) for name in names])
    elif given == "balanced":
        weights = 1 / np.maximum(counts, 1)
    return (weights * counts.sum() / (weights @ counts)).astype("float32")


def picture_weights(flags: np.ndarray, names: Sequence[str], recipe: Recipe) -> np.ndarray:
    return _weigh(flags, class_weights(flags.sum(axis=0), names, recipe))


def _weigh(flags: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """A picture weighs as much as its heaviest class, or 1 if it has none."""
    return np.where(flags.any(axis=1), (flags * weights).max(axis=1), 1).astype("float32")

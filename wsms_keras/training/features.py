"""A frozen backbone's features, worked out once for each picture and kept in the run's folder."""

import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import keras
import numpy as np

from wsms_keras import files, runtime
from wsms_keras.card import layers_in
from wsms_keras.data import Split, cache
from wsms_keras.errors import JobError
from wsms_keras.graph.copying import clone
from wsms_keras.graph.inference import frozen
from wsms_keras.graph.learning import digest_of
from wsms_keras.progress import tqdm
from wsms_keras.view import View

FILE = "features.npz"
SAVE_EVERY = 60  # seconds
BATCH_PIXELS = 16 * 224**2
CONVERT_FROM = 300  # pictures, which repay the conversion to LiteRT


@dataclass
class Features:
    """By each picture's digest, its features and the labels that it was last trained with."""

    backbone: str = ""  # a digest of the weights and the view that gave them
    vectors: dict[int, np.ndarray] = field(default_factory=dict)
    labels: dict[int, tuple[str, ...]] = field(default_factory=dict)

    @classmethod
    def load(cls, path: Path) -> "Features | None":
        if not path.exists():
            return None
        with files.reading_npz(path, "Delete it, and it is worked out again.") as stored:
            digests, names = stored["digests"].tolist(), stored["classes"].tolist()
            labels: dict[int, tuple[str, ...]] = {
                digests[row]: () for row in stored["trained_on"].tolist()
            }
            for row, label in stored["labels"].tolist():
                labels[digests[row]] += (names[label],)
            vectors = dict(zip(digests, stored["vectors"], strict=True))
            return cls(stored["backbone"].item(), vectors, labels)

    def save(self, path: Path) -> None:
        rows = {digest: row for row, digest in enumerate(self.vectors)}
        names = sorted({name for each in self.labels.values() for name in each})
        numbers = {name: number for number, name in enumerate(names)}
        pairs = [(rows[d], numbers[name]) for d, each in self.labels.items() for name in each]
        with files.replacing(path) as partial:
            np.savez(
                partial,
                backbone=self.backbone,
                digests=np.array(list(rows), "u8"),
                vectors=np.array(list(self.vectors.values())),
                trained_on=np.array([rows[digest] for digest in self.labels], int),
                classes=np.array(names, str),
                labels=np.array(pairs, int).reshape(-1, 2),
            )


class Extractor:
    """Runs `backbone` on the pictures that `known` lacks."""

    def __init__(
        self,
        backbone: keras.Model,
        view: View,
        known: Iterable[Features | None],
        save: Callable[[Features], None],
        verbose: bool,
    ) -> None:
        self.backbone, self.view, self.save, self.verbose = backbone, view, save, verbose
        self.batch_size = int(np.clip(BATCH_PIXELS // (view.shape[0] * view.shape[1]), 4, 64))
        identity = cache.digest((digest_of(layers_in(backbone)), view.shape, view.crop))
        self.features, self.computed = Features(identity), 0
        self._run: Callable[[np.ndarray], np.ndarray] | None = None
        for each in known:
            if each is not None and each.backbone == identity:
                self.features.vectors |= each.vectors
                self.features.labels |= each.labels

    def of(self, split: Split) -> np.ndarray:
        vectors, digests = self.features.vectors, split.digests(self.view).tolist()
        new = {digest: i for i, digest in enumerate(digests) if digest not in vectors}
        read, rows = split.images.reader(self.view), split.rows[list(new.values())]
        batches = (
            read(rows[i : i + self.batch_size]) for i in range(0, len(rows), self.batch_size)
        )
        saved = time.monotonic()
        for digest, vector in zip(new, self.run(batches, len(new)), strict=True):
            vectors[digest] = vector
            if time.monotonic() - saved > SAVE_EVERY:
                self.save(self.features)
                saved = time.monotonic()
        self.computed += len(new)
        return np.array([vectors[digest] for digest in digests], "float32")

    def run(self, batches: Iterable[np.ndarray], total: int) -> Iterator[np.ndarray]:
        hidden = None if self.verbose else True  # None shows it on a terminal alone.
        with tqdm(total=total, desc="Features", delay=1, leave=False, disable=hidden) as progress:
            for batch in batches:
                self._run = self._run or self._fastest(total)
                vectors = self._run(batch.astype("float32")).astype("float16")
                if not np.isfinite(vectors).all():
                    raise JobError(f"The features of {self.backbone.name} hold NaN or infinity.")
                yield from vectors
                progress.update(len(batch))

    def _fastest(self, total: int) -> Callable[[np.ndarray], np.ndarray]:
        """Folding pays where there are normalisations, and bfloat16 where there are none."""
        model = self.backbone
        if any(isinstance(layer, keras.layers.BatchNormalization) for layer in model.layers):
            if run := frozen(model, self.view.shape, may_convert=total >= CONVERT_FROM):
                return lambda batch: run(batch)["scores"]
        elif runtime.has_fast_bfloat16():
            model = clone(model, "mixed_bfloat16")
        shape = self.batch_size, *self.view.shape  # One size for all, so it is compiled only once.
        return lambda batch: model.predict_on_batch(np.resize(batch, shape))[: len(batch)]

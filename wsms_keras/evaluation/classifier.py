"""A model as every job runs it: from raw pixels to probabilities, by its card."""

import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import keras
import numpy as np

from wsms_keras.card import Card, class_count
from wsms_keras.data import Data, Split
from wsms_keras.errors import InputError, JobError
from wsms_keras.evaluation.known import decoded
from wsms_keras.graph.avx2 import avoid_batch_of_one
from wsms_keras.graph.inference import Engine, Run
from wsms_keras.graph.intake import card_of
from wsms_keras.graph.tracing import DEFAULT_SIZE, image_shape
from wsms_keras.layers.likeness import likeness
from wsms_keras.layers.vote import activation_for
from wsms_keras.transforms.focusing import is_focused, vote_of
from wsms_keras.view import View
from wsms_keras.zoo import ModelLike, load_model

FOCUS_SIDE = 1024  # of a focus model's pictures, for a host that takes only one size
THRESHOLD = 0.5  # for each of several labels, until one is fitted


@dataclass(frozen=True, eq=False)
class Classifier:
    model: keras.Model
    card: Card
    view: View
    allowed: np.ndarray | None = None  # a flag for each class, where only some may be answered

    @classmethod
    def of(cls, source: "ModelLike | Classifier", data: Any = None) -> "Classifier":
        """A model that names no size takes that of the `Data` which it was likely fit on."""
        if isinstance(source, Classifier):
            return source
        model = load_model(source)
        card, (height, width, channels) = card_of(model), image_shape(model)
        white = card.white or (data.white if isinstance(data, Data) else None)
        if is_focused(card):
            if card.trained and not vote_of(model).has_learnt:
                warnings.warn(
                    f"{model.name} has yet to learn where to look, so only the whole picture "
                    "counts. wk.train teaches it.",
                    stacklevel=3,
                )
            return cls(model, card, View((FOCUS_SIDE, FOCUS_SIDE, channels), None, white, True))
        size = card.size or (data.input_shape[:2] if isinstance(data, Data) else None)
        shape = height or (size or [DEFAULT_SIZE])[0], width or (size or [DEFAULT_SIZE])[-1]
        if size is None:
            warnings.warn(
                f"{model.name} names no input size, so images are resized to {shape[0]}×"
                f"{shape[1]}. Declare it with wk.as_classifier(model, size=(height, width)).",
                stacklevel=3,
            )
        return cls(model, card, View((*shape, channels), card.crop, white))

    @property
    def names(self) -> list[str]:
        """The model's own, or else its outputs' numbers."""
        return list(self.card.classes or map(str, range(class_count(self.model))))

    @property
    def thresholds(self) -> np.ndarray:
        return np.array(self.card.thresholds or [THRESHOLD] * len(self.names), "float32")

    @property
    def input_shape(self) -> tuple[int | None, ...]:
        return (None, None, self.view.shape[2]) if self.view.original else self.view.shape

    @property
    def has_sigmoids(self) -> bool:
        """Whether each output is its own sigmoid, so that they need not sum to 1."""
        return self.card.multi_label or self.card.output == "sigmoid"

    @property
    def name(self) -> str:
        return self.model.name

    @property
    def multi_label(self) -> bool:
        return self.card.multi_label

    @property
    def gives_known(self) -> bool:
        return self.card.familiar is not None

    @property
    def gives_box(self) -> bool:
        return self.view.original

    def probabilities(self, batches: Iterable[np.ndarray], images: int = 0) -> Iterator[np.ndarray]:
        """`images` is how many are to come, if that is known. A long job takes a faster way."""
        run = self._run_for(images) if keras.backend.backend() == "tensorflow" else self._scores
        for batch in batches:
            yield keras.ops.convert_to_numpy(self.from_scores(self._taps(run, batch)["scores"]))

    def finder(self, images: int = 0, is_request: bool = False) -> Run:
        """A predict function for a job of so many images. It returns what `from_taps` does."""
        run = self._run_for(images, is_request)
        return lambda batch: {
            name: keras.ops.convert_to_numpy(x)
            for name, x in self.from_taps(self._taps(run, batch)).items()
        }

    def gathered(self, split: Split, *names: str) -> list[np.ndarray]:
        """Run the model on a split, and return the named outputs, such as "features"."""
        batches = map(self.finder(len(split)), split.batches(self.view, cache=False))
        columns = zip(*([batch[name] for name in names] for batch in batches), strict=True)
        return list(map(np.concatenate, columns))

    def from_taps(self, taps: dict[str, Any]) -> dict[str, Any]:
        """The "probabilities" and "features", and if the model has them "known" and "boxes"."""
        found = {name: x for name, x in taps.items() if name != "scores"}
        found["probabilities"] = self.from_scores(taps["scores"])
        if familiar := self.card.familiar:
            if "likeness" not in found:
                prototypes = decoded(familiar.prototypes, taps["features"].shape[-1])
                found["likeness"] = likeness(taps["features"], prototypes)
            found["known"] = found["likeness"] >= familiar.threshold
        return found

    def _scores(self, images: np.ndarray) -> dict[str, np.ndarray]:
        return {"scores": avoid_batch_of_one(self.model.predict_on_batch, images).astype("float32")}

    def _run_for(self, images: int, is_request: bool = False) -> Run:
        images = 0 if is_focused(self.card) else images  # Its pictures have no one shape.
        return Engine.of(self.model).run_for(self.model, self.view.shape, images, is_request)

    def _taps(self, run: Run, batch: np.ndarray) -> dict[str, np.ndarray]:
        assert self.card.pixels
        taps = run(self.card.pixels(batch.astype("float32")))
        if not np.isfinite(taps["scores"]).all():
            raise JobError(f"{self.name} answers with NaN or infinity. Its training has diverged.")
        return taps

    def from_scores(self, scores: Any) -> Any:
        """From the model's own outputs, as an array or a tensor, to one for each class."""
        is_binary = scores.shape[-1] == 1
        if self.card.output == "logits":
            scores = getattr(keras.ops, activation_for(scores.shape[-1], self.multi_label))(scores)
        scores = keras.ops.concatenate([1 - scores, scores], axis=-1) if is_binary else scores
        if self.allowed is None:
            return scores
        scores = (scores + 1e-30) * self.allowed.astype("float32")
        return scores if self.has_sigmoids else scores / keras.ops.sum(scores, -1, keepdims=True)

    def in_order(self, split: Split) -> Split:
        """With labels that are positions among the model's outputs."""
        if split.multi_label and not self.card.multi_label:
            raise InputError(
                f"The data has several labels a picture, and {self.model.name} gives one. If its "
                "outputs are sigmoids, declare wk.as_classifier(model, multi_label=True)."
            )
        if self.card.multi_label:
            split = replace(split, labels=split.flags())
        names, given = self.names, list(split.class_names)
        numbers = [str(i) for i in range(len(names))]
        if self.card.classes is None:
            return self._by_position(split, numbers)
        if self.card.numbered and {*given} <= {*numbers} and {*given}.isdisjoint(names):
            return replace(split.relabelled(numbers), class_names=names)
        return split.relabelled(names)

    def _by_position(self, split: Split, numbers: list[str]) -> Split:
        given = list(split.class_names)
        if len(given) != len(numbers) and not set(given) <= set(numbers):
            raise InputError(
                f"The model has {len(numbers)} unnamed classes and the data has {len(given)}, so "
                "they cannot be matched. Build the model with classes=data.class_names, or name "
                "them with wk.as_classifier(model, classes=[...])."
            )
        order = given if len(given) == len(numbers) else numbers
        # Integer labels index the outputs. Names are ambiguous: Keras sorts "10" before "2".
        is_ambiguous = split.numbered_by_name and order != sorted(order)
        if self.card.trained and is_ambiguous:
            raise InputError(
                f"{self.model.name} has no class names, and these can be ordered in two ways: "
                f"{', '.join(sorted(order)[:4])}, … as Keras does it, or by their values. Declare "
                "the order that it was trained in: wk.as_classifier(model, classes=[...]), with "
                "the class_names of its training data."
            )
        return split if len(given) == len(numbers) else split.relabelled(numbers)

"""Accuracy on held-out images."""

import warnings
from dataclasses import asdict, dataclass
from typing import Any

import keras
import numpy as np

from wsms_keras.classifier import (
    ImageShape,
    ModelLike,
    input_shape_of,
    load_model,
    probabilities_of,
)
from wsms_keras.data import Data, Source, Split
from wsms_keras.evaluation.held_out import for_scoring, held_out


@dataclass(frozen=True)
class Evaluation:
    accuracy: float
    top5_accuracy: float
    loss: float  # cross-entropy
    per_class: dict[str, float]  # the accuracy of each class that has images
    images: int
    scored: str  # which images

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    def table(self, most: int = 20) -> str:
        """The accuracy of the `most` hardest classes, and then the summary."""
        worst = sorted(self.per_class.items(), key=lambda item: item[1])[:most]
        lines = [f"{accuracy:8.1%}  {name}" for name, accuracy in worst]
        if len(self.per_class) > most:
            lines.append(f"and {len(self.per_class) - most} classes that do no worse")
        return "\n".join([*lines, str(self)])

    def __str__(self) -> str:
        return (
            f"Accuracy {self.accuracy:.2%}, top-5 {self.top5_accuracy:.2%}, "
            f"on {self.images:,} images ({self.scored})."
        )


def evaluate(model: ModelLike, data: Data | Source, split: str | None = None) -> Evaluation:
    """Score `model` on the test split, or else the validation split, or else on unseen images.

    Args:
        model: Any Keras classifier of raw pixels, a `.keras` file or a run's folder.
        data: What `load_data` takes or gives.
        split: "train", "validation" or "test", to score that one instead.
    """
    model = load_model(model)
    chosen, words = held_out([model], data, split)
    return score(model, for_scoring(chosen, model), shape_for(model, data), words)


def shape_for(model: keras.Model, data: Data | Source | None = None) -> ImageShape:
    """The model's input shape, or where it names none, that of the `Data` it was likely fit on."""
    shape = input_shape_of(model, data.input_shape if isinstance(data, Data) else None)
    if not isinstance(data, Data) and shape != input_shape_of(model, (1, 1, 1)):
        warnings.warn(
            f"{model.name} names no input size, so images are resized to {shape[0]}×{shape[1]}. "
            "Fix the size with with_classes(model, input_shape=(height, width)).",
            stacklevel=3,
        )
    return shape


def score(model: keras.Model, split: Split, shape: ImageShape, words: str) -> Evaluation:
    probabilities = probabilities_of(model, split.batches(shape))
    labels = split.labels
    ranked = np.argsort(-probabilities, axis=1, kind="stable")[:, :5] == labels[:, None]
    of_truth = probabilities[np.arange(len(labels)), labels]
    return Evaluation(
        accuracy=float(ranked[:, 0].mean()),
        top5_accuracy=float(ranked.any(axis=1).mean()),
        loss=float(-np.log(np.maximum(of_truth, 1e-12)).mean()),
        per_class={
            split.class_names[label]: float(ranked[labels == label, 0].mean())
            for label in np.unique(labels)
        },
        images=len(labels),
        scored=words,
    )

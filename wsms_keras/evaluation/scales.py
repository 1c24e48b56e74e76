"""Accuracy against the size of the objects."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from wsms_keras.data import Split
from wsms_keras.evaluation.classifier import Classifier
from wsms_keras.evaluation.metrics import interval_of
from wsms_keras.evaluation.scenes import Ground

SCALES = tuple(2 ** (k / 4) for k in range(-4, 5))
SCALES_IN_CLUTTER = (1 / 16, 1 / 8, 1 / 4, 1 / 2, 1)


@dataclass(frozen=True, eq=False)
class Curve:
    """One model's answers at every scale."""

    name: str
    classifier: Classifier
    split: Split  # labelled in this model's class order
    answers: np.ndarray  # (scales, images), the most likely class of each
    right: np.ndarray  # (scales, images). With several labels, whether all of them are.

    @classmethod
    def measure(
        cls,
        name: str,
        classifier: Classifier,
        images: Split,
        scales: Sequence[float],
        ground: Ground,
    ) -> "Curve":
        split, answers, right = classifier.in_order(images), [], []
        for scale in scales:
            zoomed = ground.zoomed(split, classifier.view, scale)
            batches = classifier.probabilities(zoomed, len(split) * len(scales))
            if split.multi_label:
                p = np.concatenate(list(batches))
                answers.append(p.argmax(axis=1))
                right.append(((p >= classifier.thresholds) == split.labels).all(axis=1))
            else:
                answers.append(np.concatenate([p.argmax(axis=1) for p in batches]))
                right.append(answers[-1] == split.labels)
        return cls(name, classifier, split, np.array(answers), np.array(right))

    @property
    def accuracy(self) -> np.ndarray:
        return self.right.mean(axis=1)

    @property
    def band(self) -> tuple[np.ndarray, np.ndarray]:
        return interval_of(self.accuracy, self.split.groups, len(self.split))

"""Likely wrong labels: those that the other pictures' labels speak against."""

from collections.abc import Mapping
from typing import TypedDict

import numpy as np

from wsms_keras.data import Data, Source, Split
from wsms_keras.data.loading import check_readable, splits_in
from wsms_keras.evaluation.classifier import Classifier
from wsms_keras.zoo import ModelLike

MOST_PICTURES = 3000  # that are run through a model unasked
PENALTIES = (0.1, 0.3, 1, 3, 10, 30)  # L2 penalties to try, for features of unit length
CHUNK = 4096


class Suspect(TypedDict):
    file: str  # its path, or for an array its number
    split: str
    label: str  # the one that it has
    suggestion: str
    margin: float  # by which the suggestion leads. About 1 is a plain case.


def find_wrong_labels(model: ModelLike, data: Data | Source) -> list[Suspect]:
    """Find the pictures whose label the rest of the data speaks against.

    Each picture is classified from its features by a ridge regression on all the others. A frozen
    pretrained model does this best, since one that was fine-tuned has learnt the wrong labels too.

    Args:
        model: Any Keras classifier, a `.keras` file, a run's folder or a trained model's name.
            Its own classes do not matter.
        data: What `load_data` takes or gives. All its splits are checked.

    Returns:
        For each suspect, the likeliest first, its `file`, `split` and `label`, a `suggestion`,
        and the `margin` by which that leads.

    Example:
        >>> x = np.random.default_rng(0).integers(50, size=(40, 32, 32, 3), dtype="uint8")
        >>> x[20:] += 200
        >>> wk.find_wrong_labels("cic3d", (x, ["dark"] * 21 + ["light"] * 19))[0]["file"]
        '20'
    """
    classifier = Classifier.of(model, data)
    splits = splits_in(data, classifier.card.multi_label)
    check_readable(splits.values())
    return suspects_in(classifier, splits)


def suspects_in(classifier: Classifier, splits: Mapping[str, Split]) -> list[Suspect]:
    splits = {name: split for name, split in splits.items() if len(split)}
    return suspects_among(splits, [classifier.gathered(x, "features")[0] for x in splits.values()])


def suspects_among(splits: Mapping[str, Split], features: list[np.ndarray]) -> list[Suspect]:
    """From splits that have the same classes, and the features of each."""
    first, x = next(iter(splits.values())), np.concatenate(features, dtype="float32")
    places = [(path, name) for name, split in splits.items() for path in split.paths]
    truth = np.concatenate([split.flags() for split in splits.values()])
    x /= np.linalg.norm(x, axis=1, keepdims=True) + 1e-12
    x -= x.mean(axis=0)
    x /= np.sqrt(np.einsum("ij,ij->", x, x) / len(x)) + 1e-12
    ridge, found = _Ridge(x, truth), []
    sample = np.arange(0, len(x), len(x) // CHUNK + 1)
    penalty = min(
        PENALTIES, key=lambda p: np.square(ridge.leave_one_out(sample, p) - truth[sample]).sum()
    )
    # A class of one picture cannot be predicted from the others.
    is_alone = truth[:, truth.sum(axis=0) == 1].sum(axis=1) > 0
    for rows in np.array_split(np.arange(len(x)), len(x) // CHUNK + 1):
        scores, given = ridge.leave_one_out(rows, penalty), truth[rows]
        if first.multi_label:
            suggestions, margins = (
                scores > 0.5,
                2 * np.where(given, 0.5 - scores, scores - 0.5).max(1),
            )
        else:
            suggestions, margins = scores.argmax(axis=1), scores.max(axis=1) - scores[given]
        found += [
            Suspect(
                file=places[rows[i]][0],
                split=places[rows[i]][1],
                label=first.label_text(given[i]),
                suggestion=first.label_text(suggestions[i]),
                margin=round(float(margins[i]), 4),
            )
            for i in np.flatnonzero((margins > 0) & ~is_alone[rows])
        ]
    return sorted(found, key=lambda suspect: -suspect["margin"])


class _Ridge:
    """Ridge regression with closed-form leave-one-out predictions."""

    def __init__(self, x: np.ndarray, truth: np.ndarray) -> None:
        if len(x) < x.shape[1]:  # The same inner products, from fewer columns.
            x = np.transpose(np.linalg.qr(x.T, mode="r"))
        self.variances, axes = np.linalg.eigh(x.T @ x)
        self.x, self.truth, self.mean = x @ axes, truth, truth.mean(axis=0, dtype="float32")
        starts = range(0, len(x), CHUNK)
        self.products = sum(self.x[i : i + CHUNK].T @ truth[i : i + CHUNK] for i in starts)

    def leave_one_out(self, rows: np.ndarray, penalty: float) -> np.ndarray:
        scaled = self.x[rows] / (self.variances.clip(0) + penalty)
        leverage = (scaled * self.x[rows]).sum(axis=1, keepdims=True) + 1 / (len(self.x) + 1)
        fitted = scaled @ self.products + self.mean
        return (fitted - leverage * self.truth[rows]) / (1 - leverage)

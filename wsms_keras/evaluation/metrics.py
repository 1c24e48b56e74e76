"""From probabilities and true labels to figures."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from wsms_keras.data import Split
from wsms_keras.evaluation.held_out import HeldOut, no_figure

Z = 1.96  # for intervals of 95%
RESAMPLES = 200
LEAST_POSITIVES = 5  # that a class needs for a threshold of its own


@dataclass(frozen=True)
class Evaluation:
    """A model's score. Its figures are None if it has seen every image.

    Attributes:
        accuracy: The share of images with the right label, or with all of several right.
        interval: Its 95% interval, in which a group of copies or a burst counts as one image.
        top5_accuracy: The share with a true label among the five most likely.
        loss: The cross-entropy.
        per_class: The accuracy of each class that has images, or with several labels its
            average precision.
        precision, recall: By class.
        mean_average_precision: With several labels. `map_interval` is its interval.
        thresholds: With several labels, the probability from which each class is reported.
        images, groups: How many were scored.
        left_out: How many were not, as they were used in training or copy an image that was.
        scored: Which images they are.
    """

    accuracy: float | None
    top5_accuracy: float | None
    loss: float | None
    per_class: dict[str, float]
    images: int
    scored: str
    interval: list[float] | None = None
    groups: int | None = None
    left_out: int = 0
    precision: dict[str, float] = field(default_factory=dict)
    recall: dict[str, float] = field(default_factory=dict)
    mean_average_precision: float | None = None
    map_interval: list[float] | None = None
    thresholds: dict[str, float] | None = None

    @classmethod
    def of_nothing(cls, held: HeldOut) -> "Evaluation":
        return cls(None, None, None, {}, 0, held.words, groups=0, left_out=held.left_out)

    @property
    def merit(self) -> float:
        """The figure by which models are compared."""
        return self.mean_average_precision or self.accuracy or 0.0

    def to_json(self) -> dict[str, Any]:
        several = ("mean_average_precision", "map_interval", "thresholds")
        return {k: v for k, v in asdict(self).items() if self.thresholds or k not in several}

    def table(self, most: int = 20) -> str:
        """The figures of the `most` hardest classes, and then the summary."""
        worst = sorted(self.per_class, key=self.per_class.__getitem__)[:most]
        columns = {"precision": self.precision, "recall": self.recall or self.per_class}
        if self.thresholds:
            columns |= {"AP": self.per_class, "threshold": self.thresholds}
        columns = {title: values for title, values in columns.items() if values}
        lines = ["".join(f"{title:>11}" for title in columns)] * bool(worst)
        lines += [
            "".join(f"{v[name]:11.1%}" for v in columns.values()) + f"  {name}" for name in worst
        ]
        if len(self.per_class) > most:
            lines.append(f"and {len(self.per_class) - most} classes that do no worse")
        return "\n".join([*lines, str(self)])

    def __str__(self) -> str:
        if self.accuracy is None:
            return no_figure(self.scored, self.left_out)
        groups = f" in {self.groups:,} groups" if self.groups and self.groups < self.images else ""
        figures = (
            f"Accuracy {self.accuracy:.2%}{_span(self.interval)}, top-5 {self.top5_accuracy:.2%}"
        )
        if self.mean_average_precision is not None:
            figures = (
                f"Mean average precision {self.mean_average_precision:.2%}"
                f"{_span(self.map_interval)}, all labels right {self.accuracy:.2%}"
                f"{_span(self.interval)}"
            )
        return f"{figures}, on {self.images:,} images{groups} ({self.scored})."


def interval_of(share: Any, groups: np.ndarray | None, images: int) -> tuple[Any, Any]:
    """Wilson's interval, for as many separate images as these groups are worth (Kish's count)."""
    sizes = np.ones(images) if groups is None else np.unique(groups, return_counts=True)[1]
    k = Z**2 * (sizes**2).sum() / images**2
    middle, half = share + k / 2, np.sqrt(k * share * (1 - share) + k * k / 4)
    return np.clip((middle - half) / (1 + k), 0, share), np.clip(
        (middle + half) / (1 + k), share, 1
    )


def score(probabilities: Iterable[np.ndarray], held: HeldOut) -> Evaluation:
    """For one label a picture. It keeps three numbers of each, however many classes there are."""
    split, rows = held.split, []
    for p, labels in _beside_labels(probabilities, held.split):
        truth = p[np.arange(len(p)), labels]
        earlier = (
            np.arange(p.shape[1]) < labels[:, None]
        )  # Of equal scores, the first is the answer.
        ahead = ((p > truth[:, None]) | ((p == truth[:, None]) & earlier)).sum(axis=1)
        rows.append((p.argmax(axis=1), ahead, truth))
    answers, ranks, of_truth = map(np.concatenate, zip(*rows, strict=True))
    hits, given = (
        np.bincount(x, minlength=len(split.class_names)) for x in (answers[ranks == 0], answers)
    )
    figures = _figures(held, ranks == 0, hits, given)
    loss = float(-np.log(np.maximum(of_truth, 1e-12)).mean())
    top5 = float((ranks < 5).mean())
    return Evaluation(top5_accuracy=top5, loss=loss, per_class=figures["recall"], **figures)


def score_several(p: np.ndarray, held: HeldOut, thresholds: np.ndarray) -> Evaluation:
    split, truth, answers = held.split, held.split.labels, p >= thresholds
    figures = _figures(
        held, (answers == truth).all(axis=1), (answers & truth).sum(axis=0), answers.sum(axis=0)
    )
    present, weights = np.flatnonzero(split.counts), _resamples(split)
    precisions = np.array([_average_precision(p[:, k], truth[:, k], weights) for k in present])
    precisions = precisions.reshape(len(present), len(weights))
    counted = np.isfinite(precisions)
    means = np.where(counted, precisions, 0).sum(axis=0) / np.maximum(counted.sum(axis=0), 1)
    top5 = np.take_along_axis(truth, np.argsort(-p, axis=1)[:, :5], axis=1)
    return Evaluation(
        top5_accuracy=float(top5.any(axis=1).mean()),
        loss=float(-np.log(np.maximum(np.where(truth, p, 1 - p), 1e-12)).mean()),
        per_class=dict(zip(split.present, precisions[:, 0].tolist(), strict=True)),
        mean_average_precision=float(means[0]),
        map_interval=np.quantile(means, [0.025, 0.975]).tolist(),
        thresholds=dict(zip(split.class_names, thresholds.tolist(), strict=True)),
        **figures,
    )


def fitted_thresholds(p: np.ndarray, truth: np.ndarray, usual: float) -> np.ndarray:
    """For each class, the one with the best F1, halfway between two of these pictures."""
    thresholds = np.full(p.shape[1], usual, "float32")
    for k in np.flatnonzero((truth.sum(axis=0) >= LEAST_POSITIVES) & ~truth.all(axis=0)):
        order = np.argsort(-p[:, k], kind="stable")
        ranked, hits = np.r_[p[order, k], 0], truth[order, k].cumsum()
        f1 = 2 * hits / (np.arange(1, len(p) + 1) + hits[-1]) * (ranked[:-1] > ranked[1:])
        thresholds[k] = ranked[f1.argmax() : f1.argmax() + 2].mean()
    return thresholds


def _beside_labels(
    probabilities: Iterable[np.ndarray], split: Split
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    start = 0
    for batch in probabilities:
        yield batch, split.labels[start : start + len(batch)]
        start += len(batch)


def _figures(
    held: HeldOut, right: np.ndarray, hits: np.ndarray, given: np.ndarray
) -> dict[str, Any]:
    split, accuracy = held.split, float(right.mean())

    def by_class(totals: np.ndarray) -> dict[str, float]:
        shares = (hits / np.maximum(totals, 1))[split.counts > 0]
        return dict(zip(split.present, shares.tolist(), strict=True))

    return {
        "accuracy": accuracy,
        "interval": list(map(float, interval_of(accuracy, split.groups, len(split)))),
        "precision": by_class(given),
        "recall": by_class(split.counts),
        "images": len(split),
        "groups": len(split) if split.groups is None else len(np.unique(split.groups)),
        "left_out": held.left_out,
        "scored": held.words,
    }


def _resamples(split: Split) -> np.ndarray:
    """(draws, images): each one's weight as it is, and then in bootstrap draws of whole groups."""
    numbers = np.arange(len(split)) if split.groups is None else split.groups
    groups, members = np.unique(numbers, return_inverse=True)
    draws = RESAMPLES if split.labels.size < 1e6 else RESAMPLES // 5
    chances = np.full(len(groups), 1 / len(groups))
    counts = np.random.default_rng(0).multinomial(len(groups), chances, draws)
    return np.vstack([np.ones(len(groups)), counts]).astype("float32")[:, members]


def _average_precision(p: np.ndarray, truth: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """For each row of `weights`. NaN where it has no positive image."""
    order = np.argsort(-p, kind="stable")
    ends = np.flatnonzero(np.r_[np.diff(p[order]) != 0, True])  # Equal scores count as one step.
    seen = weights[:, order].cumsum(axis=1)[:, ends]
    hits = (weights[:, order] * truth[order]).cumsum(axis=1)[:, ends].astype(float)
    area = (np.diff(hits, prepend=0) * hits / np.maximum(seen, 1)).sum(axis=1)
    return area / np.where(hits[:, -1] > 0, hits[:, -1], np.nan)


def _span(interval: list[float] | None) -> str:
    return f" (95% interval {interval[0]:.1%} to {interval[1]:.1%})" if interval else ""

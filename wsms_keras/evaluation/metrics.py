"""From probabilities and true labels to figures."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from wsms_keras.data import Split
from wsms_keras.data.splits import sizes_of
from wsms_keras.evaluation.figures import Evaluation, Mistake
from wsms_keras.evaluation.held_out import HeldOut

Z = 1.96  # for intervals of 95%
RESAMPLES = 200
LEAST_POSITIVES = 5  # that a class needs for a threshold of its own
MOST_CONFUSED_CLASSES = 1500  # The matrix grows with their square.
CALIBRATION_BINS = 15
SIZE_EDGES = (0, 1 / 32, 1 / 16, 1 / 8, 1 / 4, 1 / 2, 1)  # as shares of the picture's side


def interval_of(share: Any, groups: np.ndarray | None, images: int) -> tuple[Any, Any]:
    """Wilson's interval, for as many separate images as these groups are worth (Kish's count)."""
    sizes = np.ones(images) if groups is None else np.unique(groups, return_counts=True)[1]
    k = Z**2 * (sizes**2).sum() / images**2
    middle, half = share + k / 2, np.sqrt(k * share * (1 - share) + k * k / 4)
    low, high = (middle - half) / (1 + k), (middle + half) / (1 + k)
    return np.clip(low, 0, share), np.clip(high, share, 1)


def score(probabilities: Iterable[np.ndarray], held: HeldOut) -> Evaluation:
    """For one label a picture. It keeps four numbers of each, however many classes there are."""
    split, rows = held.split, []
    for p, labels in _beside_labels(probabilities, held.split):
        truth = p[np.arange(len(p)), labels]
        # Of equal scores, the first is the answer.
        earlier = np.arange(p.shape[1]) < labels[:, None]
        ahead = ((p > truth[:, None]) | ((p == truth[:, None]) & earlier)).sum(axis=1)
        rows.append((p.argmax(axis=1), ahead, truth, p.max(axis=1)))
    answers, ranks, of_truth, confidence = map(np.concatenate, zip(*rows, strict=True))
    names, right = split.class_names, ranks == 0
    hits, given = (np.bincount(x, minlength=len(names)) for x in (answers[right], answers))
    figures = _figures(held, right, confidence, hits, given)
    confusion = None
    if len(names) <= MOST_CONFUSED_CLASSES:
        cells = np.bincount(split.labels * len(names) + answers, minlength=len(names) ** 2)
        confusion = cells.reshape(len(names), -1).tolist()
    return Evaluation(
        top5_accuracy=float((ranks < 5).mean()),
        loss=float(-np.log(np.maximum(of_truth, 1e-12)).mean()),
        per_class=figures["recall"],
        confusion=confusion,
        calibration_error=_calibration_error(confidence, right),
        mistakes=_mistakes(split, ~right, answers, confidence),
        **figures,
    )


def score_several(p: np.ndarray, held: HeldOut, thresholds: np.ndarray) -> Evaluation:
    split, truth, answers = held.split, held.split.labels, p >= thresholds
    right, sureness = (answers == truth).all(axis=1), np.where(answers, p, 1 - p)
    hits = (answers & truth).sum(axis=0)
    figures = _figures(held, right, sureness.min(axis=1), hits, answers.sum(axis=0))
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
        calibration_error=_calibration_error(p.ravel(), truth.ravel()),
        mistakes=_mistakes(split, ~right, answers, (sureness * (answers != truth)).max(axis=1)),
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
    held: HeldOut, right: np.ndarray, confidence: np.ndarray, hits: np.ndarray, given: np.ndarray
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
        "classes": list(split.class_names),
        "coverage": _coverage(confidence, right),
        "by_size": _by_size(split, right),
    }


def _mistakes(
    split: Split, is_wrong: np.ndarray, answers: np.ndarray, confidence: np.ndarray
) -> list[Mistake]:
    wrong = np.flatnonzero(is_wrong)
    return [
        Mistake(
            file=split.images.paths[split.rows[i]],
            truth=split.label_text(split.labels[i]),
            label=split.label_text(answers[i]),
            probability=float(confidence[i]),
        )
        for i in wrong[np.argsort(-confidence[wrong], kind="stable")]
    ]


def _calibration_error(confidence: np.ndarray, right: np.ndarray) -> float:
    bins = np.minimum(confidence * CALIBRATION_BINS, CALIBRATION_BINS - 1).astype(int)
    return float(np.abs(np.bincount(bins, confidence - right)).sum() / len(right))


def _coverage(confidence: np.ndarray, right: np.ndarray) -> list[dict[str, float]]:
    order = np.argsort(-confidence, kind="stable")
    ranked, hits = confidence[order], right[order].cumsum()
    thresholds = ranked[np.ceil(np.linspace(0.05, 1, 20) * len(order) - 1e-9).astype(int) - 1]
    counts = np.unique(np.searchsorted(-ranked, -thresholds, "right"))  # Ties go together.
    return [
        {
            "share": n / len(order),
            "threshold": float(ranked[n - 1]),
            "accuracy": int(hits[n - 1]) / n,
        }
        for n in counts.tolist()
    ]


def _by_size(split: Split, right: np.ndarray) -> list[dict[str, float]]:
    """By each picture's largest box."""
    if split.objects is None:
        return []
    sizes = np.array([sizes_of(own).max(initial=0) for own in split.shares])
    rows = []
    for least, most in itertools.pairwise(SIZE_EDGES):
        if (chosen := np.flatnonzero((least < sizes) & (sizes <= most))).size:
            accuracy = float(right[chosen].mean())
            low, high = map(float, interval_of(accuracy, split.subset(chosen).groups, len(chosen)))
            span = {"least": least, "most": most, "images": len(chosen)}
            rows.append(span | {"accuracy": accuracy, "low": low, "high": high})
    return rows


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

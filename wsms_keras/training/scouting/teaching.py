"""Fit the scout's head, and its prototypes of the subject."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops
from PIL import Image

from wsms_keras.data import Split
from wsms_keras.data.placing import window_of
from wsms_keras.layers.likeness import likeness
from wsms_keras.layers.scout import GLANCE, HIDDEN_UNITS, PROTOTYPES
from wsms_keras.training.prototypes import prototypes_of, standard_of
from wsms_keras.training.scouting import tiles
from wsms_keras.training.scouting.lookout import WHOLE, Lookout
from wsms_keras.training.scouting.unrelated import Unrelated

RELATED_FROM = -1.5  # the standard score from which an unrelated photograph may show the subject
MOST_PICTURES = 600
TILES = 480
LEAST_FOR_GLANCES = 20  # subjects. Fewer cannot show how much their likeness varies.
EPOCHS, BATCH = 15, 256


def from_close_ups(lookout: Lookout, split: Split, rng: np.random.Generator) -> None:
    """Each picture is a subject."""
    split = split.subset(np.sort(rng.permutation(len(split))[:MOST_PICTURES]))
    pictures = [window_of(x, WHOLE, (192, 192)) for x in lookout.pictures(split, "Close-ups")]
    alone, backed = (
        _examples(lookout, (make(pictures, rng) for _ in range(TILES)), rng)
        for make in (tiles.on_grey, tiles.on_backdrop)
    )
    surrounded = [(Unrelated.load().surrounded(*alone, rng), alone[1]) for _ in range(2)]
    features, targets = map(np.concatenate, zip(backed, *surrounded, strict=True))
    # A distant subject is blurred by the time that it is large enough for a glance.
    pictures[::2] = [window_of(x, WHOLE, (56, 56)) for x in pictures[::2]]
    _fit(lookout, (features, targets), pictures, split.groups, rng)


def from_boxes(
    lookout: Lookout, split: Split, boxes: Sequence[np.ndarray], rng: np.random.Generator
) -> None:
    """`boxes` has each picture's, as shares of its sides. One that has none is passed over."""
    chosen = np.sort(rng.permutation(np.flatnonzero([len(x) for x in boxes]))[:MOST_PICTURES])
    subjects: list[Image.Image] = []

    def made() -> Iterator[tiles.Tile]:
        for i, picture in zip(chosen, lookout.pictures(split.subset(chosen), "Boxes"), strict=True):
            levels = lookout.magnifications(picture)
            subjects.append(window_of(picture, rng.choice(boxes[i]), GLANCE))
            for _ in range(math.ceil(TILES / len(chosen))):
                yield tiles.around_subject(picture, boxes[i], levels, rng)
                yield tiles.anywhere(picture, boxes[i], levels, rng)

    groups = None if split.groups is None else split.groups[chosen]
    _fit(lookout, _examples(lookout, made(), rng), subjects, groups, rng)


def _examples(
    lookout: Lookout, made: Iterable[tiles.Tile], rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    features, targets = [], []
    for tile, cells in lookout.tile_cells(made):
        kept, wanted = tiles.targets(tile, rng)
        features.append(cells[kept])
        targets.append(wanted)
    return np.concatenate(features), np.concatenate(targets)


def _fit(
    lookout: Lookout,
    examples: tuple[np.ndarray, np.ndarray],
    subjects: list[Image.Image],
    groups: np.ndarray | None,
    rng: np.random.Generator,
) -> None:
    scout, glances = lookout.scout, lookout.glances(subjects)
    unrelated = Unrelated.load()
    negatives = unrelated.cells
    scout.likeness.hold(np.zeros((1, glances.shape[1])), 0, 1)
    if len(glances) >= LEAST_FOR_GLANCES:
        held = _a_fifth(groups, len(glances), rng)
        prototypes = prototypes_of(glances[~held], None, PROTOTYPES)
        scout.likeness.hold(prototypes, *standard_of(np.array(likeness(glances[held], prototypes))))
        is_related = np.array(scout.likeness(unrelated.photographs)) > RELATED_FROM
        negatives = negatives[~is_related[unrelated.origins]]
    features, targets = examples
    hidden, verdict = _head(
        np.concatenate([features, negatives], dtype="float32"),
        np.pad(targets, [(0, len(negatives)), (0, 0)]),
        rng,
    )
    scout.hidden.set_weights(hidden)
    scout.verdict.set_weights(verdict)


def _a_fifth(groups: np.ndarray | None, count: int, rng: np.random.Generator) -> np.ndarray:
    """Flags for a fifth of the pictures, in whole groups as far as their sizes allow."""
    members = np.arange(count) if groups is None else np.unique(groups, return_inverse=True)[1]
    order = np.argsort(rng.permutation(count)[members], kind="stable")
    return np.isin(np.arange(count), order[: count // 5])


def _head(
    x: np.ndarray, targets: np.ndarray, rng: np.random.Generator
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """The weights of its two layers."""
    mean, deviation = x.mean(axis=0), x.std(axis=0) + 1e-3
    order, seeds = rng.permutation(len(x)), rng.integers(2**31, size=3).tolist()
    first, second = (keras.initializers.GlorotUniform(seed) for seed in seeds[:2])
    head = keras.Sequential(
        [
            keras.Input(x.shape[1:]),
            keras.layers.Dropout(0.15, seed=seeds[2], dtype="float32"),
            keras.layers.Dense(HIDDEN_UNITS, "relu", kernel_initializer=first, dtype="float32"),
            keras.layers.Dense(5, kernel_initializer=second, dtype="float32"),
        ]
    )
    rate = keras.optimizers.schedules.CosineDecay(2e-3, EPOCHS * len(x) // BATCH + 1)
    head.compile(keras.optimizers.AdamW(rate, 0.05), _loss, steps_per_execution=32)
    head.fit(((x - mean) / deviation)[order], targets[order], BATCH, EPOCHS, 0, shuffle=False)
    kernel, bias, *verdict = head.get_weights()
    return [kernel / deviation[:, None], bias - mean / deviation @ kernel], verdict


def _loss(targets: Any, verdicts: Any) -> Any:
    """The box counts only for cells near a subject's centre."""
    centrality = ops.binary_crossentropy(targets[:, 0], verdicts[:, 0], from_logits=True)
    box = ops.sum(ops.abs(targets[:, 1:] - verdicts[:, 1:]), axis=1)
    return centrality + ops.where(targets[:, 0] > 0.2, box / 2, 0.0)

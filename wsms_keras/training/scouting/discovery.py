"""Finding a small subject in training pictures that have no boxes.

A subject is a kind of thing that most pictures have once. So cells are clustered into kinds, those
that stand out in each picture are kept, and a cheap classifier is cross-validated on windows around
each. Training on the labels alone does not work: a soft maximum over cells learns the scenery.
"""

from dataclasses import dataclass

import numpy as np

from wsms_keras.data import Split
from wsms_keras.data.placing import window_of
from wsms_keras.layers.scout import GLANCE
from wsms_keras.training.prototypes import centroids, unit
from wsms_keras.training.regression import Choice, Problem, cross_validated
from wsms_keras.training.scouting.lookout import Lookout

LEAST_PICTURES, MOST_PICTURES = 40, 300
CLOSE_UPS_FROM = 0.8  # the accuracy on whole pictures, past which nothing is looked for
LEAST_GAIN = 0.08  # in accuracy. The best of so many kinds gains a few points by chance.
KINDS, TRIED = 64, 6
SIDES = (48, 68, 96)  # of the windows that are tried, in pixels of a cell's own level
MARGIN = 1.3  # A window that is just right on average would often cut the subject.
DIMENSIONS = 128


@dataclass(frozen=True)
class Discovery:
    boxes: list[np.ndarray]  # for each picture, one as shares of its sides, or none
    accuracy: float  # of the cheap classifier on them
    whole_accuracy: float


def discover(lookout: Lookout, split: Split, rng: np.random.Generator) -> Discovery | None:
    """None unless some window tells the classes apart clearly better than the whole picture."""
    if split.multi_label or len(split) < LEAST_PICTURES:
        return None
    chosen = np.sort(rng.permutation(len(split))[:MOST_PICTURES])
    sample = split.subset(chosen)
    whole = _validated(lookout.glances(lookout.pictures(sample, "Whole pictures")), sample)
    if not whole.accuracy < CLOSE_UPS_FROM:
        return None
    places, strengths = _places_of_kinds(lookout, sample, rng)
    halves = places[:, :, None, 2:] * np.array(SIDES)[:, None] / 2
    centres = places[:, :, None, :2]
    boxes = np.concatenate([centres - halves, centres + halves], -1).reshape(len(sample), -1, 4)
    pairs = zip(lookout.pictures(sample, "Windows"), boxes, strict=True)
    glances = lookout.glances(window_of(x, box, GLANCE) for x, own in pairs for box in own)
    glances = glances.reshape(*boxes.shape[:2], -1)
    choices = [_validated(glances[:, k], sample) for k in range(boxes.shape[1])]
    best = int(np.argmin([choice.loss for choice in choices]))
    if choices[best].accuracy < whole.accuracy + LEAST_GAIN or choices[best].loss > whole.loss:
        return None

    kind, side = divmod(best, len(SIDES))
    centre, half = centres[:, kind, 0], MARGIN * halves[:, kind, side]
    is_sure = strengths[:, kind] >= np.quantile(strengths[:, kind], 0.2)
    found = [np.empty((0, 4))] * len(split)
    for i, box in zip(chosen[is_sure], np.c_[centre - half, centre + half][is_sure], strict=True):
        found[i] = box[None].clip(0, 1)
    return Discovery(found, choices[best].accuracy, whole.accuracy)


def _places_of_kinds(
    lookout: Lookout, split: Split, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """For each picture and each of the likeliest kinds, its best cell's place and cosine."""
    few = split.subset(np.sort(rng.permutation(len(split))[:40]))
    usual = np.concatenate(
        [lookout.pyramid_cells(x)[0][::4] for x in lookout.pictures(few, "Cells")]
    )
    mean, whitening = usual.mean(axis=0), _whitening(usual)
    cells, places, seeds = [], [], []
    for picture in lookout.pictures(split, "Kinds"):
        features, where = lookout.pyramid_cells(picture)
        features = (features - mean) @ whitening
        oddness = np.linalg.norm(features, axis=1).astype(float) ** 4 + 1e-12
        seeds.append(unit(features[rng.choice(len(features), 30, p=oddness / oddness.sum())]))
        cells.append(unit(features).astype("float16"))
        places.append(where.astype("float32"))

    kinds = centroids(np.concatenate(seeds), KINDS)[0]
    for _ in range(5):  # Each kind becomes the mean of its best cells, which lines those up.
        best = np.stack([x[(x.astype("float32") @ kinds.T).argmax(axis=0)] for x in cells])
        strengths = (best * kinds).sum(axis=2)
        is_sure = strengths >= np.quantile(strengths, 0.3, axis=0)
        kinds = unit((best * is_sure[..., None]).sum(axis=0, dtype="float32"))

    peaks = [_peaks(x.astype("float32") @ kinds.T, at) for x, at in zip(cells, places, strict=True)]
    found, strengths, leads = map(np.stack, zip(*peaks, strict=True))
    kept: list[int] = []
    for kind in np.argsort(-np.quantile(leads, 0.4, axis=0)):
        if len(kept) < TRIED and (kinds[kept] @ kinds[kind] < 0.8).all():
            kept.append(kind)
    return found[:, kept], strengths[:, kept]


def _peaks(cosines: np.ndarray, places: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each kind: its best cell's place, its cosine, and its lead over any place elsewhere."""
    best, strengths = places[cosines.argmax(axis=0)], cosines.max(axis=0)
    is_far = (np.abs(places[:, None, :2] - best[:, :2]) > SIDES[1] * best[:, 2:]).any(axis=2)
    return best, strengths, strengths - np.where(is_far, cosines, 0).max(axis=0)


def _whitening(cells: np.ndarray) -> np.ndarray:
    """Half way to white, so that sky and grass do not drown the rest, nor noise both."""
    deviations = cells.std(axis=0) + 1e-3
    variances, axes = np.linalg.eigh(np.cov(cells / deviations, rowvar=False))
    scaled = axes[:, -DIMENSIONS:] / (variances[-DIMENSIONS:].clip(0) + 1e-3) ** 0.35
    return (scaled / deviations[:, None]).astype("float32")


def _validated(features: np.ndarray, split: Split) -> Choice:
    assert split.groups is not None
    x, truth = unit(features), split.flags()[:, np.unique(split.labels)]
    x -= x.mean(axis=0)
    x /= np.sqrt((x * x).sum(axis=1).mean()) + 1e-6
    prior, everyone = np.zeros((x.shape[1] + 1, truth.shape[1])), np.ones(len(x), bool)
    problem = Problem(x, truth, everyone.astype("float32"), prior, multi_label=False)
    return cross_validated(problem, split.groups, everyone)

"""Finding bursts: runs of pictures of one scene, which say far less than as many separate ones.

Frames of a burst can differ more than copies do, so their look alone proves nothing. Their order
does, where neighbours in it look much more alike than pictures drawn at random.
"""

import re
from typing import NamedTuple

import numpy as np
from scipy.special import bdtrc

from wsms_keras.data.images import chunks_of
from wsms_keras.data.splits import Split

ALIKE = 0.15  # Two pictures are alike if only this share of random pairs in a class is closer.
REACH = 10  # How far apart in the order two frames of one burst may be.
SERIES_SHARE, BY_CHANCE = 0.47, 1e-6  # of neighbours that must be alike, and its significance
STRETCH, STRETCH_SHARE = 24, 0.8  # A short series among separate pictures must be plainer.
SAME_MOMENT = 2  # seconds
# Brightness, and two differences of colour, which tell scenes apart better than it does.
OPPONENTS = np.array([[0.3, 0.6, 0.1], [1.5, -1.5, 0], [0.75, 0.75, -1.5]], "float32")


class Bursts(NamedTuple):
    pairs: np.ndarray  # of positions in the split, which belong together
    order: np.ndarray | None  # the positions in the order of taking, if all are one series


def find_bursts(split: Split) -> Bursts:
    classes = np.zeros(len(split), int) if split.multi_label else split.labels
    times = split.column("time")
    order = _order(split.names, classes, times)
    classes, times = classes[order], times[order]
    looks = np.concatenate([_looks(split, chunk) for chunk in chunks_of(order)])
    if len(usual := _random_distances(looks, classes)) == 0:
        return Bursts(np.empty((0, 2), int), None)
    close, typical = np.quantile(usual, [ALIKE, 0.5])

    def alike(gap: int, limit: float) -> np.ndarray:
        distances = np.linalg.norm(looks[gap:] - looks[:-gap], axis=1)
        return (distances < limit) & (classes[gap:] == classes[:-gap])

    neighbours = alike(1, close)
    found, possible = int(neighbours.sum()), int((np.diff(classes) == 0).sum())
    is_series = found >= SERIES_SHARE * possible and bdtrc(found - 1, possible, ALIKE) < BY_CHANCE
    # In a class whose pictures are all much the same, distant ones are as alike as neighbours.
    distant = np.r_[alike(2 * STRETCH, close), np.zeros(2 * STRETCH, bool)][: len(neighbours)]
    window = np.ones(min(STRETCH, len(neighbours)))
    dense = np.convolve(neighbours & ~distant, window, "same") >= STRETCH_SHARE * STRETCH
    in_series = np.r_[np.convolve(dense, window, "same") > 0, False] | is_series

    linked = {gap: alike(gap, close) & in_series[:-gap] for gap in range(1, REACH + 1)}
    linked[1] |= alike(1, typical) & (np.abs(np.diff(times)) <= SAME_MOMENT)
    pairs = [np.stack([order[:-gap], order[gap:]], 1)[links] for gap, links in linked.items()]
    return Bursts(np.concatenate(pairs), order if is_series else None)


def _order(names: list[str], classes: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Class by class: by the camera's clock, then by name, with numbers in their own order."""
    bare = [name.rpartition("/")[2] for name in names]
    if len(set(zip(classes.tolist(), bare, strict=True))) == len(names):
        names = bare  # so that moving a file to another folder changes nothing
    padded = [re.sub(r"\d+", lambda number: number[0].zfill(20), name) for name in names]
    by_name = np.array(sorted(range(len(names)), key=padded.__getitem__))
    return by_name[np.lexsort((times[by_name], classes[by_name]))]


def _looks(split: Split, chosen: np.ndarray) -> np.ndarray:
    """Where a picture's colours are, and how they are spread."""
    colours = split.images.records(split.rows[chosen])["colour"] @ OPPONENTS.T
    layout = colours.reshape(len(chosen), 4, 2, 4, 2, 3).mean(axis=(2, 4))
    spread = np.sort(colours.reshape(len(chosen), 64, 3), axis=1)[:, [3, 16, 32, 47, 60]]
    parts = [part.reshape(len(chosen), -1) for part in (layout, spread)]
    return np.hstack([part / part.shape[1] ** 0.5 for part in parts])


def _random_distances(looks: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Between pictures of one class. `classes` is sorted."""
    rng = np.random.default_rng(0)
    first = rng.integers(len(looks), size=20_000)
    own = classes[first]
    second = rng.integers(classes.searchsorted(own), classes.searchsorted(own, "right"))
    return np.linalg.norm(looks[first] - looks[second], axis=1)[first != second]

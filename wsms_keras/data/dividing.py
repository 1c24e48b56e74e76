"""Groups of pictures that must stay together, and the validation split that keeps them so."""

import re
from dataclasses import replace

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from wsms_keras.data import copies, survey
from wsms_keras.data.bursts import find_bursts
from wsms_keras.data.splits import Split, share_of, usual_fraction

# Roboflow names each augmented version of photo.jpg photo_jpg.rf.<hash>.jpg.
ROBOFLOW_NAME = re.compile(r"(.+)\.rf\.[0-9a-f]{32}\.\w+")


def grouped(split: Split) -> Split:
    """With its groups: the declared ones, or else its copies and bursts."""
    return _grouped(split)[0]


def components(count: int, pairs: np.ndarray) -> np.ndarray:
    """A number for each of `count` things, the same for those that `pairs` join."""
    links = coo_array((np.ones(len(pairs), bool), tuple(pairs.T)), shape=(count, count))
    return connected_components(links, directed=False)[1]


def divide(
    split: Split, fraction: float | None, seed: int, barred: np.ndarray | None = None
) -> tuple[Split, Split]:
    """(the rest, a share of each class), in whole groups, chosen by the pictures' content.

    In a series the share is one unbroken stretch of each class, since scenes that follow each
    other are alike too. A group with a picture that is `barred` is never held out.
    """
    split, order = _grouped(split)
    assert split.groups is not None
    digests = split.column("digest").tolist()
    ranks = np.array([survey.digest(f"{seed} {digest}".encode()) for digest in digests], "u8")
    strata = _strata(split)
    if order is not None:
        ranks = _from_a_random_start(order, strata, ranks)
    fraction = fraction or usual_fraction(len(split))
    closed = set() if barred is None else set(split.groups[barred].tolist())
    held = _choose(split.groups, strata, ranks, fraction, closed)
    if not held.any() and barred is None:  # Training needs a validation split, so ignore groups.
        held = _choose(np.arange(len(split)), strata, ranks, fraction, closed)
    return split.subset(~held), split.subset(held)


def _grouped(split: Split) -> tuple[Split, np.ndarray | None]:
    if split.groups is not None or not len(split):
        return split, None
    originals: dict[str, int] = {}
    by_name = [
        (i, originals.setdefault(version[1], i))
        for i, name in enumerate(split.names)
        if (version := ROBOFLOW_NAME.fullmatch(name))
    ]
    pairs = [
        copies.matches(split, copies.fingerprints(split)),
        np.array(by_name, int).reshape(-1, 2),
    ]
    pictures = components(len(split), np.concatenate(pairs))

    # One version stands for each picture, or copies that lie side by side would pass for a series.
    by_digest = np.argsort(split.column("digest"), kind="stable")
    chosen = by_digest[np.unique(pictures[by_digest], return_index=True)[1]]
    bursts = find_bursts(split.subset(chosen))
    groups = components(len(chosen), bursts.pairs)[pictures]
    if bursts.order is None:
        return replace(split, groups=groups), None
    return replace(split, groups=groups), np.argsort(
        bursts.order.argsort()[pictures], kind="stable"
    )


def _strata(split: Split) -> np.ndarray:
    """Each picture's class, or the rarest of several."""
    if not split.multi_label:
        return split.labels
    rarest = np.where(split.labels, split.counts, np.inf).argmin(axis=1)
    return np.where(split.labels.any(axis=1), rarest, len(split.class_names))


def _from_a_random_start(order: np.ndarray, strata: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    places = np.empty(len(order), "u8")
    for stratum in np.unique(strata):
        members = order[strata[order] == stratum]
        places[np.roll(members, -int(ranks[members].argmin()))] = np.arange(len(members))
    return places


def _choose(
    groups: np.ndarray, strata: np.ndarray, ranks: np.ndarray, fraction: float, closed: set[int]
) -> np.ndarray:
    """Take groups in the order of their ranks, where that brings the classes nearer their share."""
    sizes = np.bincount(strata).tolist()
    wanted, taken = [share_of(size, fraction) for size in sizes], [0] * len(sizes)
    contents: dict[int, dict[int, int]] = {}
    by_rank = np.argsort(ranks, kind="stable")
    for group, stratum in zip(groups[by_rank].tolist(), strata[by_rank].tolist(), strict=True):
        content = contents.setdefault(group, {})
        content[stratum] = content.get(stratum, 0) + 1

    def gain(content: dict[int, int]) -> int:
        return sum(
            abs(wanted[s] - taken[s]) - abs(wanted[s] - taken[s] - n) for s, n in content.items()
        )

    def fills_a_gap(content: dict[int, int]) -> bool:
        """For a class with nothing held out yet, even a group that overshoots will do."""
        spare = all(2 * (taken[s] + n) <= sizes[s] + 1 for s, n in content.items())
        return spare and any(taken[s] == 0 for s in content)

    chosen = set()
    for is_wanted in (lambda content: gain(content) > 0), fills_a_gap:
        for group, content in contents.items():
            leaves_some = all(taken[s] + n < sizes[s] for s, n in content.items())
            if group not in chosen and group not in closed and leaves_some and is_wanted(content):
                chosen.add(group)
                for stratum, count in content.items():
                    taken[stratum] += count
    return np.isin(groups, list(chosen))

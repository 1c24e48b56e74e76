"""Finding copies of a picture: exact, re-saved, resized, turned or lightly edited.

A picture's hash is 256 signs of random mixtures of its grey thumbnail's frequencies (Charikar,
2002), so the share of bits that differ measures the angle between two pictures. How close a copy
must be depends on the picture: a photograph is far from every other, so a wide radius is safe,
but one handwritten 1 is close to the next. Models store these hashes, so they must never change.
"""

import hashlib
import itertools
from collections.abc import Iterator

import numpy as np

from wsms_keras.data.images import chunks_of
from wsms_keras.data.splits import Split
from wsms_keras.data.survey import GREY_SIDE

FREQUENCIES = 16
BITS = FREQUENCIES**2
FINGERPRINT = np.dtype([("digest", "<u8"), ("hash", "u1", BITS // 8), ("radius", "i1")])

# A picture's crowd is the distance to its 16th nearest in a sample of the data, as a share of the
# bits. Its radius is about the square of that: 0.2 for a photograph and 0.06 for a digit.
SAMPLE, CROWD, RADIUS_FACTOR, MOST_RADIUS = 1024, 16, 1.1, 0.2
PLAIN_COPY = 0.1  # Pictures this close, with one label, are no crowd: they may all be copies.
EDITS_FROM = 0.15 * BITS  # Crops and turns are looked for only where the radius is this wide.
SMALL_SIDE, SMALL_RADIUS = 32, 0.05  # Few pixels give few independent bits.
# So does one small thing on a plain ground, whose hash says little but where it is. These are
# shares of the picture that have detail, and the most radius at each.
DETAIL, DETAIL_RADII = (0.09, 0.19), (0.04, MOST_RADIUS)
BUCKET = 8  # pictures that are compared with a query, in each table


def _mixing() -> np.ndarray:
    """A fixed random rotation, after a weighting that evens out fine and coarse detail."""
    rows = np.arange(BITS)
    hadamard = 1.0 - 2 * (np.bitwise_count(rows[:, None] & rows) % 2)
    flips = np.frombuffer(hashlib.shake_128(b"wsms_keras").digest(2 * BITS), "u1") % 2 * 2.0 - 1
    weights = np.hypot(rows // FREQUENCIES + 1, rows % FREQUENCIES + 1) * flips[:BITS]
    return (weights[:, None] * hadamard @ (flips[BITS:, None] * hadamard)).astype("float32")


def _basis(start: float = 0, end: float = 1) -> np.ndarray:
    """Cosines over that part of a side. They fade to its edges, where marks and borders are."""
    place = (((np.arange(GREY_SIDE) + 0.5) / GREY_SIDE - start) / (end - start)).clip(0, 1)
    waves = np.cos(np.pi * np.arange(1, FREQUENCIES + 1)[:, None] * place)
    return (waves * np.sin(np.pi * place)).astype("float32")


def _edits() -> list[tuple[np.ndarray, np.ndarray]]:
    """(rows, columns) for the picture as it is, then cropped, uncropped, and each mirrored."""
    spans = [((0.05, 0.95),) * 2, *itertools.product([(0.05, 1), (0, 0.95)], repeat=2)]
    undone = [tuple((-a / (b - a), (1 - a) / (b - a)) for a, b in pair) for pair in spans]
    crops = [(_basis(*down), _basis(*across)) for down, across in [((0, 1),) * 2, *spans, *undone]]
    return [*crops, *((rows, columns[:, ::-1]) for rows, columns in crops)]


EDITS, MIXING = _edits(), _mixing()


def fingerprints(split: Split) -> np.ndarray:
    """A `FINGERPRINT` for each picture. A radius of −1 admits exact copies alone."""
    prints, most = np.zeros(len(split), FINGERPRINT), np.zeros(len(split))
    for chosen in chunks_of(np.arange(len(split))):
        records = split.images.records(split.rows[chosen])
        prints["digest"][chosen] = records["digest"]
        prints["hash"][chosen] = _hashes(records["grey"], edited=False)[0]
        most[chosen] = _most_radius(records)
    radius = np.minimum(RADIUS_FACTOR * _crowds(prints, split.kinds) ** 2, most)
    prints["radius"] = np.where(radius * BITS < 1, -1, radius * BITS)
    return prints


def matches(split: Split, known: np.ndarray) -> np.ndarray:
    """Pairs of a position in `split` and one in the fingerprints `known`, of which it is a copy.

    A picture with very many copies is paired with some of them, which is enough to join them all.
    """
    pairs = [np.empty((0, 2), int)]
    if not len(known) or not len(split):
        return pairs[0]
    by_digest = np.argsort(known["digest"], kind="stable")
    indexes = [
        (edited, _Index(known, np.flatnonzero(known["radius"] >= least)))
        for edited, least in ((False, 0), (True, EDITS_FROM))
    ]
    for chosen in chunks_of(np.arange(len(split))):
        records = split.images.records(split.rows[chosen])
        place = np.searchsorted(known["digest"], records["digest"], sorter=by_digest)
        first = by_digest[place.clip(max=len(known) - 1)]
        found = [np.stack([chosen, first], 1)[known["digest"][first] == records["digest"]]]
        for edited, index in indexes:
            if len(index.members):
                queries = _hashes(records["grey"], edited).reshape(-1, BITS // 8)
                found += [np.stack([chosen[q % len(chosen)], k], 1) for q, k in index.near(queries)]
        pairs.append(np.unique(np.concatenate(found), axis=0))
    return np.concatenate(pairs)


class _Index:
    """Tables that each key the hashes by a few of their bits, so that a search is near linear.

    A copy agrees with its original on all the bits of at least one key, nearly always.
    """

    def __init__(self, known: np.ndarray, members: np.ndarray) -> None:
        hashes = np.ascontiguousarray(known["hash"][members])
        self.members, self.radii, self.words = members, known["radius"][members], hashes.view("u8")
        self.size = 2 ** min(len(members).bit_length(), 22)
        self.tables = []
        for keys in self._keys(hashes):
            ends = np.bincount(keys, minlength=self.size).cumsum()
            order = np.argsort(keys, kind="stable")
            self.tables.append((np.r_[0, ends].astype("int32"), order.astype("int32")))

    def near(self, queries: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        words = queries.view("u8")
        for keys, (starts, order) in zip(self._keys(queries), self.tables, strict=True):
            counts = np.minimum(starts[keys + 1] - starts[keys], BUCKET)
            asking = np.repeat(np.arange(len(keys)), counts)
            within = np.arange(len(asking)) - np.repeat(counts.cumsum() - counts, counts)
            others = order[starts[keys][asking] + within]
            differing = np.bitwise_count(words.take(asking, 0) ^ self.words.take(others, 0))
            close = differing @ np.ones(4, "int16") <= self.radii[others]
            yield asking[close], self.members[others[close]]

    def _keys(self, hashes: np.ndarray) -> Iterator[np.ndarray]:
        parts = np.ascontiguousarray(hashes.T).astype("int32")
        for i in range(len(parts)):
            key = parts[i] | parts[i - 5] << 8 | parts[i - 11] << 16
            yield key & (self.size - 1)


def _hashes(grey: np.ndarray, edited: bool) -> np.ndarray:
    """(variants, pictures, bytes): of the pictures as they are, or of each edit of them."""
    x = grey.astype("float32")
    x -= x.mean(axis=(1, 2), keepdims=True)
    variants = [(x, *edit) for edit in (EDITS[1:] if edited else EDITS[:1])]
    if edited:
        turned = [np.rot90(x, k, (1, 2)) for k in (1, 2, 3)]
        variants += [(y, *edit) for y in turned for edit in (EDITS[0], EDITS[len(EDITS) // 2])]
    waves = (rows @ y @ np.ascontiguousarray(columns.T) for y, rows, columns in variants)
    return np.stack([np.packbits(each.reshape(-1, BITS) @ MIXING > 0, axis=1) for each in waves])


def _most_radius(records: np.ndarray) -> np.ndarray:
    x = records["grey"].astype("float32")
    edges = np.diff(x, axis=1)[:, :, 1:] ** 2 + np.diff(x, axis=2)[:, 1:] ** 2
    detail = edges.mean(axis=(1, 2)) ** 2 / ((edges**2).mean(axis=(1, 2)) + 1e-9)
    most = np.interp(detail, DETAIL, DETAIL_RADII) * (x.std(axis=(1, 2)) >= 1)
    return np.where(records["size"].max(axis=1) < SMALL_SIDE, most.clip(max=SMALL_RADIUS), most)


def _crowds(prints: np.ndarray, kinds: np.ndarray) -> np.ndarray:
    def signs(chosen: np.ndarray) -> np.ndarray:
        return np.unpackbits(prints["hash"][chosen], axis=1).astype("float32") * 2 - 1

    sample = np.unique(prints["digest"], return_index=True)[1][:SAMPLE]
    others, crowds = signs(sample).T, []
    # The more pictures there are beyond the sample, the nearer two distinct ones come by chance.
    rank = min(CROWD, max(2, 4 * CROWD * SAMPLE // len(prints)), max(1, len(sample) // 3)) - 1
    for chosen in chunks_of(np.arange(len(prints))):
        distances = 0.5 - signs(chosen) @ others / (2 * BITS)
        distances[(distances <= PLAIN_COPY) & (kinds[chosen, None] == kinds[sample])] = 0.5
        crowds.append(np.partition(distances, rank, axis=1)[:, rank].copy())
    return np.concatenate(crowds)

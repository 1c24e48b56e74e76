"""A model's record of its training pictures: 41 bytes each, by which a copy is recognised."""

import base64

import numpy as np

from wsms_keras.card import Pictures
from wsms_keras.data import copies, depth
from wsms_keras.data.splits import Split
from wsms_keras.view import View


def including(pictures: Pictures | None, split: Split) -> Pictures:
    """The record, with `split` added to it."""
    old = pictures or Pictures()
    prints = np.concatenate(
        [_decoded(old.fingerprints, copies.FINGERPRINT), copies.fingerprints(split)]
    )
    prints = prints[np.unique(prints["digest"], return_index=True)[1]]
    return Pictures(base64.b64encode(prints.tobytes()).decode(), old.digests)


def seen_in(pictures: Pictures | None, split: Split) -> np.ndarray:
    """For each picture of `split`, whether it is on record, or is a copy of one that is."""
    seen = np.zeros(len(split), bool)
    if pictures is None:
        return seen
    seen[copies.matches(split, _decoded(pictures.fingerprints, copies.FINGERPRINT))[:, 0]] = True
    for shape, digests in pictures.digests:
        view = View(shape, white=depth.FULL_RANGE, full_decoding=True)
        seen |= np.isin(split.digests(view), _decoded(digests, np.dtype("<u8")))
    return seen


def _decoded(text: str, kind: np.dtype) -> np.ndarray:
    return np.frombuffer(base64.b64decode(text), kind)

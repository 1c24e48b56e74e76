"""A picture as it would look from another distance."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from wsms_keras.data import Split, decoding
from wsms_keras.data.images import unreadable
from wsms_keras.data.placing import as_picture, place
from wsms_keras.data.resampling import background, zoom
from wsms_keras.data.splits import batched
from wsms_keras.errors import InputError
from wsms_keras.evaluation.inputs import Inputs
from wsms_keras.view import View

MOST_SIDE = 2048  # of a scene around a smaller picture, for a model that takes the originals
CLUTTER_VIEW, MOST_CLUTTER = View((512, 512, 3)), 100
DECOYS = 3  # They have the picture's own size, so that a pasted edge gives nothing away.


@dataclass(frozen=True, eq=False)
class Ground:
    """What lies around a shrunken picture: other photographs, a grey, or its own background."""

    border: float | None = None
    clutter: Sequence[Image.Image] = ()

    @classmethod
    def of(cls, border: float | None, clutter: Any) -> "Ground":
        if clutter is None:
            return cls(border)
        inputs = Inputs(clutter, CLUTTER_VIEW)
        inputs.sources = inputs.sources[:: len(inputs) // MOST_CLUTTER + 1]
        pictures = [picture for batch in inputs.batches() for picture in batch]
        if failures := [f"{x.file}: {x.error}" for x in pictures if x.error]:
            raise unreadable(failures, len(pictures))
        return cls(border, [as_picture(x.pixels) for x in pictures if x.pixels is not None])

    def zoomed(self, split: Split, view: View, scale: float) -> Iterator[np.ndarray]:
        """Batches in which everything is `scale` times as large."""
        if scale == 1:
            return split.batches(view)
        height, width, channels = split.images.typical_shape()
        gains_detail = scale > 1 and height * width > view.shape[0] * view.shape[1]
        if view.shape[2] in (1, 3) and (self.clutter or view.original or gains_detail):
            return self._from_originals(split, view, scale)
        if self.clutter:
            raise InputError(f"Clutter needs grey or RGB pictures, and these have {channels}.")
        return (zoom(batch, scale, self.border) for batch in split.batches(view))

    def _from_originals(self, split: Split, view: View, scale: float) -> Iterator[np.ndarray]:
        pairs = zip(split.images.originals(split.rows, view), split.rows.tolist(), strict=True)
        scenes = (decoding.resize(self._scene(*pair, view, scale), view) for pair in pairs)
        return batched(scenes, view)

    def _scene(self, pixels: np.ndarray, seed: int, view: View, scale: float) -> np.ndarray:
        picture, rng = as_picture(pixels), np.random.default_rng(seed)
        side = np.sqrt(picture.width * picture.height)
        most = max(side, MOST_SIDE) if view.original else 2 * max(view.shape[:2])
        size = np.rint(np.multiply(picture.size, min(1 / scale, most / side))).clip(1).astype(int)
        own = np.broadcast_to(
            background(pixels[None])[0] if self.border is None else self.border, 3
        )
        canvas = Image.new("RGB", tuple(size.tolist()), tuple(own.astype(int).tolist()))

        def lay(what: Image.Image, corner: np.ndarray, share: float) -> None:
            place(canvas, what, [*(corner * size), *((corner + share) * size)])

        if not self.clutter or scale > 1:
            lay(picture, np.full(2, (1 - scale) / 2), scale)
            return np.asarray(canvas)
        others = (self.clutter[i] for i in rng.integers(len(self.clutter), size=4 + DECOYS))
        for corner in itertools.product((0, 0.5), repeat=2):
            lay(next(others), np.array(corner), 0.5)
        for what in *others, picture:
            lay(what, rng.uniform(0, 1 - scale, 2), scale)
        return np.asarray(canvas)

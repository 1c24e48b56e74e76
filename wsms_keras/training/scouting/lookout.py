"""A scout with its pretrained trunk, run on PIL pictures."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from PIL import Image

from wsms_keras.chunks import chunks
from wsms_keras.data import Split
from wsms_keras.data.placing import as_picture, window_of
from wsms_keras.graph.taps import compiled
from wsms_keras.layers import Scout, vote
from wsms_keras.layers.scout import COARSEST, GLANCE, STRIDE
from wsms_keras.progress import tqdm
from wsms_keras.training.scouting import tiles
from wsms_keras.view import View

WHOLE = np.array(vote.WHOLE, float)


class Lookout:
    def __init__(self, scout: Scout, view: View, verbose: bool = False) -> None:
        self.scout, self.view, self.verbose = scout, view, verbose
        self._find = compiled(self._boxes_and_scores, (None, None, 3))
        self._pyramid = compiled(self._cells_by_level, (None, None, 3))
        self._cells = compiled(scout.cells, (tiles.SIDE, tiles.SIDE, 3))
        self._glance = compiled(scout.glance, (*GLANCE, 3))

    def pictures(self, split: Split, title: str) -> Iterator[Image.Image]:
        """The originals, one at a time."""
        found = map(as_picture, split.images.originals(split.rows, self.view))
        hidden = None if self.verbose else True  # None shows it on a terminal alone.
        return iter(tqdm(found, title, len(split), leave=False, delay=1, disable=hidden))

    def magnifications(self, picture: Image.Image) -> tuple[float, float]:
        """At the top and at the bottom of the pyramid."""
        top = COARSEST / np.sqrt(picture.width * picture.height)
        return top, top * 2 ** (self.scout.levels - 1)

    def find(self, picture: Image.Image) -> tuple[np.ndarray, np.ndarray]:
        """The best boxes, as shares of the picture's sides, and their scores."""
        boxes, scores = self._find(np.asarray(picture, "float32")[None])
        return boxes[0], scores[0]

    def pyramid_cells(self, picture: Image.Image) -> tuple[np.ndarray, np.ndarray]:
        """Every cell's features, and its centre and the size of a pixel there, as shares."""
        maps, places = self._pyramid(np.asarray(picture, "float32")[None]), []
        for _, height, width, _ in map(np.shape, maps):
            centres = np.stack(np.meshgrid(np.arange(width), np.arange(height)), -1) + 0.5
            units = np.full_like(centres, 1 / STRIDE)
            places.append(np.dstack([centres, units]).reshape(-1, 4) / np.tile([width, height], 2))
        return np.concatenate([x.reshape(-1, x.shape[-1]) for x in maps]), np.concatenate(places)

    def tile_cells(self, made: Iterable[tiles.Tile]) -> Iterator[tuple[tiles.Tile, np.ndarray]]:
        for batch in chunks(made, 8):
            cells = self._cells(np.stack([np.asarray(tile.picture, "float32") for tile in batch]))
            yield from zip(batch, cells.reshape(len(batch), -1, cells.shape[-1]), strict=True)

    def glances(self, windows: Iterable[Image.Image]) -> np.ndarray:
        """The pooled features of each."""
        resized = (np.asarray(window_of(x, WHOLE, GLANCE), "float32") for x in windows)
        return np.concatenate([self._glance(np.stack(batch)) for batch in chunks(resized, 32)])

    def _boxes_and_scores(self, images: Any) -> tuple[Any, Any]:
        found = self.scout(images)
        return found["boxes"], found["scores"]

    def _cells_by_level(self, images: Any) -> list[Any]:
        return [self.scout.cells(level) for level in self.scout.pyramid(images)]

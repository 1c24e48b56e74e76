"""Made pictures for the scout to learn from, and what each of their cells should say."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageEnhance

from wsms_keras.data.placing import place
from wsms_keras.layers.scout import ANCHOR, STRIDE

SIDE = 320
# The sizes of subject, in pixels, that one level answers for. The range is over two octaves, so
# every subject is seen on two levels.
SMALLEST, LARGEST = 32, 150
TOO_LARGE = 260  # A subject of this size shows only its parts, and is left to a coarser level.
MOST_PASTED = 5
GREY = (120, 120, 120)
CENTRES = (
    np.stack(np.meshgrid(*[np.arange(SIDE // STRIDE)] * 2), -1).reshape(-1, 2) + 0.5
) * STRIDE


class Tile(NamedTuple):
    picture: Image.Image
    boxes: np.ndarray  # (subjects, 4), in pixels
    background_share: float  # of the cells away from every box, which serve as negatives


def on_backdrop(pictures: Sequence[Image.Image], rng: np.random.Generator) -> Tile:
    """Close-ups, pasted on others whose colours are spoilt.

    That gives them a natural surround. It may still look like the subject, so it is no negative.
    """
    side = int(np.exp(rng.uniform(np.log(110), np.log(600))))
    backdrop, (left, top) = Image.new("RGB", (SIDE, SIDE)), -rng.integers(side, size=2)
    for x in range(left, SIDE, side):
        for y in range(top, SIDE, side):
            place(backdrop, pictures[int(rng.integers(len(pictures)))], (x, y, x + side, y + side))
    backdrop = recoloured(backdrop, rng.uniform(0, 0.5), rng)
    return _with_some(backdrop, pictures, rng)


def on_grey(pictures: Sequence[Image.Image], rng: np.random.Generator) -> Tile:
    """Close-ups with nothing around them. `Unrelated.surrounded` adds that to their features."""
    return _with_some(Image.new("RGB", (SIDE, SIDE), GREY), pictures, rng)


def paste_all(
    canvas: Image.Image, pictures: Sequence[Image.Image], rng: np.random.Generator
) -> np.ndarray:
    """Paste them in order, side by side, for as long as there is room. Returns their boxes."""
    boxes = np.empty((0, 4), int)
    for _ in range(3 * len(pictures)):
        size = (_size(rng) * np.exp(rng.uniform(-0.2, 0.2) * np.array([1, -1]))).astype(int)
        corner = rng.integers(SIDE - size)
        is_free = not ((corner < boxes[:, 2:]) & (boxes[:, :2] < corner + size)).all(axis=1).any()
        if is_free and len(boxes) < len(pictures):
            picture = pictures[len(boxes)].resize(tuple(size), Image.Resampling.BILINEAR)
            # A real subject has no edge around it, so the scout must not come to need one.
            mask = _fading(*size) if rng.random() < 0.4 else None
            canvas.paste(picture, tuple(corner.tolist()), mask)
            boxes = np.vstack([boxes, [*corner, *(corner + size)]])
    return boxes


def around_subject(
    picture: Image.Image, boxes: np.ndarray, levels: tuple[float, float], rng: np.random.Generator
) -> Tile:
    """A part of `picture` that shows one of its `boxes`, which are shares of its sides.

    `levels` has the picture's magnification at the top and at the bottom of the pyramid.
    """
    box = boxes[rng.integers(len(boxes))] * np.tile(picture.size, 2)
    own = np.sqrt(np.prod(box[2:] - box[:2]))
    smallest, largest = min(SMALLEST, own * levels[1]), max(LARGEST, own * levels[0])
    scale = _size(rng, max(smallest, STRIDE), largest) / own * np.exp(rng.uniform(-0.1, 0.1, 2))
    room = np.maximum(SIDE - (box[2:] - box[:2]) * scale, 0)
    return _part(picture, boxes, scale, rng.uniform(0, room) - box[:2] * scale, rng)


def anywhere(
    picture: Image.Image, boxes: np.ndarray, levels: tuple[float, float], rng: np.random.Generator
) -> Tile:
    """Any part of it, as one of the pyramid's finer levels shows it."""
    scale = np.full(2, levels[1] * 2 ** rng.uniform(-1.2, 0.2))
    return _part(picture, boxes, scale, rng.random(2) * (SIDE - scale * picture.size), rng)


def recoloured(picture: Image.Image, saturation: float, rng: np.random.Generator) -> Image.Image:
    channels = picture.split()
    swapped = Image.merge("RGB", [channels[i] for i in rng.permutation(3)])
    return ImageEnhance.Color(swapped).enhance(saturation)


def targets(tile: Tile, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """A sample of the tile's cells, and for each how central it is and its box.

    A box is its centre's offset and the logarithms of its sides, in units of `ANCHOR`.
    """
    boxes = tile.boxes[(tile.boxes[:, 2:] - tile.boxes[:, :2]).prod(axis=1) < TOO_LARGE**2]
    boxes = np.vstack([boxes, [-1000, -1000, -999, -999]])  # so that there is always a nearest
    centres, sides = (boxes[:, :2] + boxes[:, 2:]) / 2, np.maximum(boxes[:, 2:] - boxes[:, :2], 1)
    distances = (np.abs(centres - CENTRES[:, None]) / sides.clip(min=SMALLEST)).max(axis=2)
    nearest, distance = distances.argmin(axis=1), distances.min(axis=1)
    # A large subject has more cells, and must not count for more.
    of_subject = (50 / sides[nearest].mean(axis=1)) ** 2
    of_rim = np.maximum(0.08, tile.background_share)
    chances = np.select(
        [distance < 0.3, distance < 0.6], [of_subject, of_rim], tile.background_share
    )
    kept = np.flatnonzero(rng.random(len(CENTRES)) < chances)
    offsets, sizes = (centres[nearest] - CENTRES) / ANCHOR, np.log(sides[nearest] / ANCHOR)
    centrality = ((0.45 - distance) / 0.3).clip(0, 1)
    return kept, np.c_[centrality, offsets, sizes][kept].astype("float32")


def _with_some(
    canvas: Image.Image, pictures: Sequence[Image.Image], rng: np.random.Generator
) -> Tile:
    chosen = [pictures[i] for i in rng.integers(len(pictures), size=MOST_PASTED)]
    return Tile(canvas, paste_all(canvas, chosen, rng), 0)


def _part(
    picture: Image.Image,
    boxes: np.ndarray,
    scale: np.ndarray,
    corner: np.ndarray,
    rng: np.random.Generator,
) -> Tile:
    tile, size = Image.new("RGB", (SIDE, SIDE), GREY), scale * picture.size
    place(tile, picture, [*corner, *(corner + size)])
    for quality in ImageEnhance.Brightness, ImageEnhance.Color:
        tile = quality(tile).enhance(np.exp(rng.uniform(-0.4, 0.3)))
    return Tile(tile, boxes * np.tile(size, 2) + np.tile(corner, 2), 0.15)


def _size(rng: np.random.Generator, smallest: float = SMALLEST, largest: float = LARGEST) -> float:
    return float(np.exp(rng.uniform(np.log(smallest), np.log(largest))))


def _fading(width: int, height: int) -> Image.Image:
    radii = np.hypot(*np.meshgrid(np.linspace(-1, 1, width), np.linspace(-1, 1, height)))
    return Image.fromarray((((1.1 - radii) / 0.3).clip(0, 1) * 255).astype("uint8"))

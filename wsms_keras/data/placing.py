"""Laying one picture on another."""

from collections.abc import Sequence

import numpy as np
from PIL import Image


def as_picture(pixels: np.ndarray) -> Image.Image:
    """From uint8 (height, width, 1 or 3), as RGB."""
    return Image.fromarray(pixels if pixels.shape[-1] == 3 else pixels[..., 0]).convert("RGB")


def place(canvas: Image.Image, picture: Image.Image, box: Sequence[float]) -> None:
    """Stretch `picture` over `box`, which may overhang. Only the part that shows is resized."""
    corner, size = np.array(box[:2], float), np.subtract(box[2:], box[:2])
    start, end = (np.rint(x).clip(0, canvas.size).astype(int) for x in (corner, corner + size))
    if (end > start).all():
        shown = ((np.array([start, end]) - corner) / size).clip(0, 1)
        canvas.paste(window_of(picture, shown.ravel(), end - start), tuple(start.tolist()))


def window_of(picture: Image.Image, shares: np.ndarray, size: Sequence[int]) -> Image.Image:
    """The box with these shares of the picture's width and height, at (width, height)."""
    box = np.clip(shares, 0, 1) * np.tile(picture.size, 2)
    return picture.resize(
        (int(size[0]), int(size[1])), Image.Resampling.BILINEAR, tuple(box), reducing_gap=3
    )

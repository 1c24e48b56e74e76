"""From what a user gives `predict` to a stream of pixels."""

import itertools
import logging
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from wsms_keras.chunks import chunks
from wsms_keras.data import decoding, depth, ranges
from wsms_keras.data.images import attempt_all
from wsms_keras.data.opening import Encoded, open_image, upright_size
from wsms_keras.data.sources.arrays import as_pixels, as_source
from wsms_keras.data.sources.finding import find_images
from wsms_keras.data.splits import inference_batch_size
from wsms_keras.errors import InputError
from wsms_keras.view import View

log = logging.getLogger(__name__)
MOST_SHRINKAGE = 4


@dataclass(frozen=True)
class Picture:
    file: str | None  # None for an image in memory
    source: Encoded | np.ndarray
    pixels: np.ndarray | None  # as the model takes them. None if it cannot be read.
    size: tuple[int, int] = (0, 0)  # the upright original's (height, width)
    error: str = ""


class Inputs:
    """Sized at once, and read only as it is iterated."""

    def __init__(self, images: Any, view: View) -> None:
        if isinstance(images, str | os.PathLike | Image.Image):
            images = [images]
        given = np.asarray(images) if hasattr(images, "__array__") else list(images)
        self.view = view
        self.are_arrays = bool(len(given)) and not isinstance(
            given[0], str | os.PathLike | Image.Image
        )
        self.sources: Any = (
            _as_images(given, view) if self.are_arrays else [x for one in given for x in _in(one)]
        )

    def __len__(self) -> int:
        return len(self.sources)

    def batches(self) -> Iterator[list[Picture]]:
        pictures = self._arrays() if self.are_arrays else self._files()
        return chunks(pictures, inference_batch_size(self.view))

    def _files(self) -> Iterator[Picture]:
        def read(source: Encoded) -> tuple[np.ndarray, tuple[int, int]]:
            if isinstance(source, Path) and not source.is_file():
                raise InputError(
                    "it has no images in it"
                    if source.is_dir()
                    else "there is no image or folder there"
                )
            with open_image(source) as image:
                size = upright_size(image)
            return decoding.decode(source, self.view), size

        decoding.check_channels(3, self.view.shape[2])
        sources, again = itertools.tee(Path(x) if isinstance(x, str) else x for x in self.sources)
        results = attempt_all(read, sources, None, self.view.original)
        for source, result in zip(again, results, strict=True):
            file = str(source) if isinstance(source, Path) else None
            if isinstance(result, InputError):
                yield Picture(file, source, None, error=str(result))
            else:
                yield Picture(file, source, *result)

    def _arrays(self) -> Iterator[Picture]:
        arrays, view = self.sources, self.view
        whites = [ranges.white_of_one(image, view.white) for image in arrays]
        floats = {w for w, x in zip(whites, arrays, strict=True) if x.dtype.kind == "f" and x.any()}
        if len(floats) > 1:
            raise InputError(
                "Some of these images have floats from 0 to 1 and others up to 255. If the first "
                "are only dark, give them all as uint8."
            )
        for image, white in zip(arrays, whites, strict=True):
            decoding.check_channels(image.shape[-1], view.shape[2])
            whole = depth.eight_bit(image, white)
            pixels = whole if whole.shape == view.shape else decoding.resize(whole, view)
            yield Picture(None, whole, pixels, image.shape[:2])


def warn_of_shrinkage(model: str, view: View, sizes: np.ndarray) -> bool:
    """If pictures of these (height, width) lose most of their detail. Returns whether."""
    factor = np.median(np.sqrt(sizes.astype(float).prod(axis=1) / np.prod(view.shape[:2])))
    if view.original or factor <= MOST_SHRINKAGE:
        return False
    log.warning(
        f"{model} shrinks these pictures {factor:.3g} times, which loses a small subject. A focus_ "
        "model classifies from the original pixels."
    )
    return True


def _as_images(given: Any, view: View) -> Any:
    """A channels-last image for each that is meant."""
    if isinstance(given, list) and hasattr(given[0], "shape") and np.ndim(given[0]) > 1:
        return [as_pixels(np.asarray(image)[None])[0] for image in given]
    x, channels = np.asarray(given), view.shape[2]
    if x.ndim == 2 or (x.ndim == 3 and x.shape[2] in (1, 3, 4, channels)):
        return as_pixels(x[None])
    if x.ndim == 3 and 1 < channels == len(x):
        raise InputError(
            f"An array shaped {x.shape} may be one image with its channels first, or {len(x)} "
            "grey ones. Give x[None] for one, or x[..., None] for several."
        )
    return as_pixels(x)


def _in(given: Any) -> list[str | Image.Image]:
    """The images that one argument stands for. Paths are text, which takes far less memory."""
    if isinstance(source := as_source(given), Image.Image):
        return [source]
    place = Path(source if isinstance(given, Image.Image) else given).expanduser()
    names = find_images(place) if place.is_dir() else ()
    return [str(place / name) for name in names] or [str(place)]

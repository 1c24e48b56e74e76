"""Random changes to training images. They are NumPy's work, so every backend gets the same."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np

from wsms_keras.data.decoding import GREY_WEIGHTS
from wsms_keras.data.resampling import background, resample
from wsms_keras.errors import InputError, check_choice, check_count, check_number
from wsms_keras.view import ImageShape

# The principal components of ImageNet's colours (Krizhevsky et al., 2012), a column each.
COLOUR_VALUES = np.array([0.2175, 0.0188, 0.0045])
COLOUR_VECTORS = np.array(
    [[-0.5675, 0.7192, 0.4009], [-0.5808, -0.0045, -0.8140], [-0.5836, -0.6948, 0.4203]]
)
ZOOM_LIMITS = (1 / 16, 16)


@dataclass(frozen=True)
class Augmentation:
    """Random changes, drawn anew for each training image. The defaults change nothing.

    Attributes:
        flip: Mirror half the images left to right.
        pad: Pad by this many pixels of the mean colour, and crop at random.
        shift: Move by up to this share of the side, over the picture's background.
        zoom: Magnify by a factor in this range, even in its logarithm.
        zoom_share: The share of the images that is zoomed.
        min_area: Crop this share of the area or more, in an aspect from 3:4 to 4:3.
        colour: Vary brightness, contrast and saturation by up to this share.
        lighting: The deviation of a shift along ImageNet's principal colours.
        custom: Your own, which come last: Keras layers, or functions from a float32 batch of
            0–255 pixels to another of the same shape.

    Example:
        >>> wk.Augmentation(flip=True, custom=[keras.layers.RandomRotation(0.1)]).flip
        True
    """

    flip: bool = False
    pad: int = 0
    shift: float = 0.0
    zoom: tuple[float, float] = (1.0, 1.0)
    zoom_share: float = 1.0
    min_area: float = 1.0
    colour: float = 0.0
    lighting: float = 0.0
    custom: tuple[Callable[..., Any], ...] = ()

    def __post_init__(self) -> None:
        steps = self.custom if isinstance(self.custom, list | tuple) else [self.custom]
        if not all(map(callable, steps)):
            raise InputError(
                f"The augmentation {self.custom!r} must be an Augmentation, a Keras layer or a "
                "function. To turn augmentation off, set shift=0 and zoom=[1,1]."
            )
        object.__setattr__(self, "custom", tuple(steps))
        if np.shape(self.zoom) == (2,):
            for factor in self.zoom:
                check_number("zoom", factor, *ZOOM_LIMITS)
        if np.shape(self.zoom) != (2,) or self.zoom[0] > self.zoom[1]:
            raise InputError(
                f"zoom={self.zoom} must be a smallest and a largest factor, as 0.5, 2."
            )
        object.__setattr__(self, "zoom", tuple(self.zoom))
        check_choice("flip", self.flip, (False, True))
        check_count("pad", self.pad, least=0)
        check_number("min_area", self.min_area, 0.001, 1)
        for name in "shift", "zoom_share", "colour", "lighting":
            check_number(name, getattr(self, name), most=1)

    def source_shape(self, shape: ImageShape) -> ImageShape:
        """The shape to read at. Small crops need more pixels than the model takes."""
        factor = 8 / 7 if self.min_area < 0.25 else 1  # 256 for 224
        return round(shape[0] * factor), round(shape[1] * factor), shape[2]

    def __call__(
        self,
        images: np.ndarray,
        size: tuple[int, int],
        mean: np.ndarray,
        rng: np.random.Generator,
        mirrored: np.ndarray | None = None,
    ) -> np.ndarray:
        """Return float32 images of `size`.

        `mean` is the colour that the model sees as zero. `mirrored` has a 0 or 1 for each image,
        in place of `flip`'s random choice.
        """
        count, full = len(images), np.array(images.shape[1:3])
        factors = np.exp(rng.uniform(np.log(self.zoom[0]), np.log(self.zoom[1]), (count, 1)))
        spans = full / np.where(rng.random((count, 1)) < self.zoom_share, factors, 1)
        room = np.maximum(spans - full, 0)  # A shrunken picture may lie anywhere on the canvas.
        if self.min_area < 1:
            aspects = (4 / 3) ** (rng.uniform(-0.5, 0.5, (count, 1)) * [1, -1])
            spans *= np.minimum(np.sqrt(rng.uniform(self.min_area, 1, (count, 1))) * aspects, 1)
            room = np.abs(spans - full)  # and a crop anywhere in the picture
        reach = self.pad + np.rint(self.shift * np.array(size)).astype(int)
        moves = rng.integers(-reach, reach + 1, (count, 2))  # Whole pixels stay sharp.
        centres = full / 2 + rng.uniform(-0.5, 0.5, (count, 2)) * room + moves * spans / size
        if self.flip:
            spans[:, 1] *= rng.choice([-1, 1], count) if mirrored is None else 1 - 2 * mirrored
        x = resample(images, centres, spans, size, mean if self.pad else background(images))
        if x.shape[-1] == 3 and (self.colour or self.lighting):
            x = self._recolour(x, rng)
        for step in self.custom:
            x = _apply(step, x, rng)
        return x

    def _recolour(self, x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        for target in rng.permutation(["black", "mean", "grey"]):
            grey = x @ np.array(GREY_WEIGHTS, "float32")[:, None] / 2**16
            towards = {"black": 0, "mean": grey.mean(axis=(1, 2), keepdims=True), "grey": grey}
            keep = rng.uniform(1 - self.colour, 1 + self.colour, (len(x), 1, 1, 1))
            x = towards[target] + (x - towards[target]) * keep.astype("float32")
        shift = rng.normal(0, self.lighting, (len(x), 1, 1, 3)) * COLOUR_VALUES @ COLOUR_VECTORS.T
        return (x + 255 * shift.astype("float32")).clip(0, 255)


def _apply(step: Callable[..., Any], x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    if isinstance(step, keras.Layer):
        reseed(step.variables, rng)  # so that a resumed run draws what an unbroken one would
        result = step(x, training=True)
    else:
        result = step(x)
    result = np.asarray(keras.ops.convert_to_numpy(result), "float32")
    if result.shape != x.shape or (result.max() < 2 and x.max() > 128):
        raise InputError(
            f"The augmentation {getattr(step, 'name', step)} must keep the images' shape, "
            f"{x.shape}, and their range of 0–255. It gives {result.shape}, up to {result.max():g}."
        )
    return result


def reseed(variables: list[keras.Variable], rng: np.random.Generator) -> None:
    for variable in variables:
        if variable.name == "seed_generator_state":
            variable.assign(np.array([rng.integers(2**31), 0], variable.dtype))

"""Pictures of more than 8 bits, as microscopes and X-ray machines save them.

One value is white for a whole dataset. A range for each picture would erase its brightness.
"""

import math
import sys
from typing import Any

import numpy as np
from PIL import Image

from wsms_keras.data.opening import Encoded, open_image
from wsms_keras.errors import InputError

FULL_RANGE = 65535
LOOKS_BLACK_BELOW = 4096  # at the full range
OVERSHOOT = 1.25  # Resampling and augmentation leave floats a little past their range.
BYTE_ORDERS = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}


def is_deep(image: Image.Image) -> bool:
    return image.mode in ("I", "F") or image.mode.startswith("I;16") or _is_deep_colour(image)


def values_of(image: Image.Image, source: Encoded) -> tuple[np.ndarray, np.ndarray | None]:
    """A deep picture's (height, width, channels) values, and its 8-bit alpha if it has any."""
    alpha = None
    if _is_deep_colour(image):
        # Pillow keeps only the high byte. With the byte order reversed, it keeps the low one.
        with open_image(source) as again:
            again.tile = [_byte_swapped(tile) for tile in again.tile]  # type: ignore[attr-defined]
            high, low = np.asarray(image), np.asarray(again)
        values = high[..., :3].astype("uint16") << 8 | low[..., :3]
        alpha = high[..., 3] if image.mode == "RGBA" else None
    else:
        values = np.asarray(image)[..., None]
    if not 0 <= values.min() <= values.max() < math.inf:
        raise InputError(f"its values run from {values.min()} to {values.max()}, not from 0 up")
    if (clear := image.info.get("transparency")) is not None:
        alpha = (values != clear).any(axis=-1).astype("uint8") * 255
    return values, alpha


def eight_bit_image(image: Image.Image, source: Encoded, white: int | None) -> Image.Image:
    """Pillow's own conversion would clip a deep picture to white."""
    values, alpha = values_of(image, source)
    if white is None:
        white = 1 if image.mode == "F" else FULL_RANGE
        if 0 < values.max() < LOOKS_BLACK_BELOW and white == FULL_RANGE:
            raise InputError(
                f"its values reach only {values.max()} of {white:,}, so it would look black. "
                "Declare which is white, as in wk.as_classifier(model, white=4095)"
            )
    picture = Image.fromarray(eight_bit(values, white).repeat(3 // values.shape[-1], axis=-1))
    if alpha is not None:
        picture.putalpha(Image.fromarray(alpha))
    return picture


def eight_bit(values: np.ndarray, white: int) -> np.ndarray:
    if values.dtype == "uint8" and white == 255:
        return values
    if (values > white * OVERSHOOT).mean() > 0.5:
        raise InputError(f"most of its values are above {white:,}, which is white for this model")
    if white > 255:
        return np.floor(values * (256 / (white + 1))).clip(0, 255).astype("uint8")
    return np.rint(values.astype("float32") * (255 / white)).clip(0, 255).astype("uint8")


def peak_of(values: np.ndarray) -> float:
    """The brightest value but for a few hot pixels."""
    sample = values.ravel()[:: max(1, values.size // 100_000) | 1]
    return float(np.quantile(sample, 0.999, method="higher"))


def white_for(peak: float, is_float: bool) -> int:
    """The top of the smallest whole number of bits that holds `peak`."""
    if is_float and peak <= OVERSHOOT:
        return 1
    return 2 ** max(2 if is_float else 8, math.ceil(math.log2(math.floor(peak) + 1))) - 1


def _is_deep_colour(image: Image.Image) -> bool:
    tiles = getattr(image, "tile", None)
    if not tiles or image.format not in ("PNG", "TIFF"):
        return False
    return _raw_mode(tiles[0].args)[:-1] in ("RGB;16", "RGBA;16")


def _raw_mode(arguments: str | tuple[str, ...]) -> str:
    return arguments if isinstance(arguments, str) else arguments[0]


def _byte_swapped(tile: Any) -> Any:
    arguments = tile.args
    mode = _raw_mode(arguments)[:-1] + BYTE_ORDERS[_raw_mode(arguments)[-1]]
    swapped = mode if isinstance(arguments, str) else (mode, *arguments[1:])
    return tile._replace(args=swapped)

"""From a file to the pixels that a model sees. `deploy/decoding.py` is the served twin."""

import contextlib
import math
from collections.abc import Iterator

import numpy as np
from PIL import Image

from wsms_keras.data import depth
from wsms_keras.data.opening import Encoded, loaded, open_image, orientation_of
from wsms_keras.errors import InputError
from wsms_keras.view import ImageShape, View

TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
# Pillow's own fixed-point weights for red, green and blue, out of 65,536.
GREY_WEIGHTS = (19595, 38470, 7471)
# A larger original is shrunk to this many pixels. The smallest subject that a focus model finds
# then still has 146 on a side.
ORIGINAL_PIXELS = 4096**2
# A JPEG of this many pixels is decoded at a half, a quarter or an eighth of its size, as long as
# that leaves the filter a margin to antialias with.
REDUCE_FROM, REDUCTIONS, MARGIN = 1_000_000, (2, 4, 8), 1.5


def decode(source: Encoded, view: View | ImageShape) -> np.ndarray:
    """The picture upright, on white where it is transparent, and brought to the view's shape."""
    view = View.of(view)
    with opened(source) as image:
        ratio = reduction_for(image.size, view)
        image.draft(None, (image.width // ratio, image.height // ratio))
        return pixels_of(upright_rgb(image, source, view.white), view)


def pixels_of(picture: Image.Image, view: View) -> np.ndarray:
    return with_channels(np.asarray(_fitted(picture, view)), view.shape[2])


def reduction_for(size: tuple[int, int], view: View) -> int:
    """The ratio at which a JPEG of this size is decoded."""
    is_large = size[0] * size[1] >= REDUCE_FROM
    return max([1, *(n for n, least in reductions(view) if is_large and min(size) >= least)])


def reductions(view: View) -> list[tuple[int, int]]:
    """Each ratio at which a large JPEG may be decoded, with the shorter side that it needs."""
    side = math.ceil(MARGIN * max(view.shape[:2]) / (view.crop or 1))
    return [] if view.original or view.full_decoding else [(n, n * side) for n in REDUCTIONS]


@contextlib.contextmanager
def opened(source: Encoded) -> Iterator[Image.Image]:
    with open_image(source) as image:
        try:
            yield image
        except Exception as error:  # Pillow's decoders raise many kinds on a damaged file.
            raise InputError(str(error)) from error


def upright_rgb(image: Image.Image, source: Encoded, white: int | None) -> Image.Image:
    if depth.is_deep(image):
        picture = depth.eight_bit_image(image, source, white)
    else:
        picture = image = loaded(image, source)
    picture = opaque_rgb(picture)
    turn = TURNS.get(orientation_of(image))
    return picture if turn is None else picture.transpose(turn)


def opaque_rgb(image: Image.Image) -> Image.Image:
    if image.has_transparency_data:
        rgba = image.convert("RGBA")
        image = Image.new("RGB", image.size, "white")
        image.paste(rgba, mask=rgba)
    return image if image.mode == "RGB" else image.convert("RGB")


def resize(pixels: np.ndarray, view: View | ImageShape) -> np.ndarray:
    """What `decode` does, for a uint8 array with any number of channels."""
    view = View.of(view)
    if pixels.shape[-1] == 4 and view.shape[2] in (1, 3):
        pixels = np.asarray(opaque_rgb(Image.fromarray(pixels)))
    if pixels.shape[-1] == 3:
        return pixels_of(Image.fromarray(pixels), view)
    planes = [_fitted(Image.fromarray(plane), view) for plane in np.moveaxis(pixels, -1, 0)]
    return with_channels(np.stack([np.asarray(plane) for plane in planes], axis=-1), view.shape[2])


def check_channels(have: int, want: int) -> None:
    if have != want and not (have in (1, 3, 4) and want in (1, 3)):
        raise InputError(
            f"The images have {have} channels and the model takes {want}. Only grey, RGB and "
            f"RGBA are converted. Build the model with input_shape=(height, width, {have})."
        )


def with_channels(pixels: np.ndarray, channels: int) -> np.ndarray:
    if pixels.shape[-1] == channels:
        return pixels
    if channels == 3:
        return pixels.repeat(3, axis=-1)
    return ((pixels @ np.array(GREY_WEIGHTS) + 2**15) >> 16).astype("uint8")[..., None]


def _fitted(image: Image.Image, view: View) -> Image.Image:
    height, width, _ = view.shape
    if view.original:
        factor = min(1, np.sqrt(ORIGINAL_PIXELS / (image.width * image.height)))
        width, height = (max(1, int(side * factor)) for side in image.size)
    if view.crop is None or image.size == (width, height):
        return image.resize((width, height), Image.Resampling.BILINEAR)
    # As torchvision does it: enlarge until the crop fits, in whole pixels, and cut the middle.
    least = np.floor(np.array([width, height]) / view.crop)
    size = np.floor(np.array(image.size) * max(least / image.size) + 1e-6).astype(int)
    left, top = np.rint((size - (width, height)) / 2)
    window = np.array([left, top, left + width, top + height]) * np.tile(image.size / size, 2)
    window = np.minimum(window, np.tile(image.size, 2))
    return image.resize((width, height), Image.Resampling.BICUBIC, tuple(window))

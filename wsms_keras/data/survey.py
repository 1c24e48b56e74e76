"""A small record of each picture, from which copies, bursts, sizes and depth are worked out."""

import hashlib
import math

import numpy as np
from PIL import Image

from wsms_keras.data import decoding, depth
from wsms_keras.data.opening import Encoded, open_image, orientation_of, time_of, upright_size
from wsms_keras.view import View

GREY_SIDE = 32
COLOUR_SIDE = 8
RECORD = np.dtype(
    [
        ("readable", "?"),
        ("digest", "<u8"),  # of the pixels, so that it holds wherever the file is moved
        ("size", "<u4", 2),  # (height, width), upright
        ("orientation", "u1"),
        ("white", "<u8"),  # that a deep picture needs, or 0
        ("time", "<f8"),
        ("grey", "u1", (GREY_SIDE, GREY_SIDE)),
        ("colour", "u1", (COLOUR_SIDE, COLOUR_SIDE, 3)),
    ]
)
UNREADABLE = np.zeros((), RECORD)


def of_file(source: Encoded) -> np.ndarray:
    return _read(source)[0]


def with_pixels(source: Encoded, view: View) -> tuple[np.ndarray, np.ndarray]:
    """`of_file` and `decoding.decode`, which decode only once if they need the same size."""
    record, picture = _read(source)
    height, width = record["size"].tolist()
    ratio = decoding.reduction_for((width, height), view)
    if picture.size == (math.ceil(width / ratio), math.ceil(height / ratio)):
        return record, decoding.pixels_of(picture, view)
    return record, decoding.decode(source, view)


def _read(source: Encoded) -> tuple[np.ndarray, Image.Image]:
    record = np.zeros((), RECORD)
    with decoding.opened(source) as image:
        record["size"], record["orientation"] = upright_size(image), orientation_of(image)
        white = None
        if depth.is_deep(image):
            with open_image(source) as again:
                peak = depth.peak_of(depth.values_of(again, source)[0])
            record["white"] = white = depth.white_for(peak, image.mode == "F")
        image.draft("RGB", (4 * GREY_SIDE, 4 * GREY_SIDE))  # A large JPEG decodes at an eighth.
        picture = decoding.upright_rgb(image, source, white)
        record["time"] = time_of(image)
        return _with_thumbnails(record, picture, picture.tobytes()), picture


def of_array(pixels: np.ndarray) -> np.ndarray:
    """From uint8 (height, width, channels)."""
    record = np.zeros((), RECORD)
    record["size"], record["orientation"], record["time"] = pixels.shape[:2], 1, np.nan
    if pixels.shape[-1] == 1:
        pixels = pixels.repeat(3, axis=-1)
    shown = pixels[..., :3] if pixels.shape[-1] >= 3 else pixels[..., [0, 1, 1]]
    return _with_thumbnails(record, Image.fromarray(shown), pixels.tobytes())


def digest(content: bytes) -> int:
    return int.from_bytes(hashlib.sha256(content).digest()[:8], "little")


def _with_thumbnails(record: np.ndarray, picture: Image.Image, content: bytes) -> np.ndarray:
    small = picture.resize((GREY_SIDE, GREY_SIDE), Image.Resampling.BILINEAR)
    record["readable"], record["digest"] = True, digest(content)
    record["grey"] = np.asarray(small.convert("L"))
    record["colour"] = np.asarray(small.reduce(GREY_SIDE // COLOUR_SIDE))
    return record

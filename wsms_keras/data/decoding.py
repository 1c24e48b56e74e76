"""From a file to the pixels that a model sees. `deploy/decoding.py` is the served twin."""

import contextlib
import io
import struct
import warnings
from pathlib import Path

import numpy as np
from PIL import Image

from wsms_keras.classifier import ImageShape
from wsms_keras.errors import InputError

Encoded = Path | bytes

MAX_PIXELS = 120_000_000  # above a phone's 108-megapixel mode
ORIENTATION = 0x0112  # the EXIF tag
TURNS = {
    **{2: "FLIP_LEFT_RIGHT", 3: "ROTATE_180", 4: "FLIP_TOP_BOTTOM"},
    **{5: "TRANSPOSE", 6: "ROTATE_270", 7: "TRANSVERSE", 8: "ROTATE_90"},
}
FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "PPM", "JPEG2000")
# Pillow's own fixed-point weights for red, green and blue, out of 65,536.
GREY_WEIGHTS = (19595, 38470, 7471)

# Pillow warns well below our limit, which `open_image` enforces.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


def open_image(source: Encoded) -> Image.Image:
    """Read the header alone."""
    limit = f"the limit of {MAX_PIXELS:,} pixels"
    try:
        file = io.BytesIO(source) if isinstance(source, bytes) else source
        image = Image.open(file, formats=FORMATS)
    except Image.DecompressionBombError as error:
        raise InputError(f"it is past {limit}") from error
    except Image.UnidentifiedImageError as error:
        raise InputError(f"it is not a {', '.join(FORMATS[:-1])} or {FORMATS[-1]} image") from error
    except (OSError, ValueError) as error:
        raise InputError(str(error)) from error
    if image.width * image.height > MAX_PIXELS:
        image.close()
        raise InputError(f"{image.width}×{image.height} is past {limit}")
    return image


def upright_size(image: Image.Image) -> tuple[int, int]:
    """(height, width), without decoding."""
    return image.size if _orientation(image) in (5, 6, 7, 8) else (image.height, image.width)


def decode(source: Encoded, shape: ImageShape) -> np.ndarray:
    """The picture upright, on white where it is transparent, and stretched to `shape`."""
    with open_image(source) as image:
        try:
            image.load()
            upright = _opaque_rgb(image)
            if turn := TURNS.get(_orientation(image)):
                upright = upright.transpose(Image.Transpose[turn])
            resized = upright.resize(shape[1::-1], Image.Resampling.BILINEAR)
        except Exception as error:  # Pillow's decoders raise many kinds on a damaged file.
            raise InputError(str(error)) from error
    return with_channels(np.asarray(resized), shape[2])


def resize(pixels: np.ndarray, shape: ImageShape) -> np.ndarray:
    """What `decode` does, for an array with any number of channels."""
    planes = [
        Image.fromarray(plane).resize(shape[1::-1], Image.Resampling.BILINEAR)
        for plane in np.moveaxis(pixels, -1, 0)
    ]
    return with_channels(np.stack([np.asarray(plane) for plane in planes], axis=-1), shape[2])


def check_channels(have: int, want: int) -> None:
    if have != want and {have, want} != {1, 3}:
        raise InputError(
            f"The images have {have} channels and the model takes {want}. Only grey and RGB "
            f"convert to each other. Build the model with input_shape=(height, width, {have})."
        )


def with_channels(pixels: np.ndarray, channels: int) -> np.ndarray:
    check_channels(pixels.shape[-1], channels)
    if pixels.shape[-1] == channels:
        return pixels
    if channels == 3:
        return pixels.repeat(3, axis=-1)
    return ((pixels @ np.array(GREY_WEIGHTS) + 2**15) >> 16).astype("uint8")[..., None]


def _orientation(image: Image.Image) -> int:
    """From EXIF alone, as browsers and the served model read it. `getexif` adds XMP's."""
    exif = Image.Exif()
    with contextlib.suppress(SyntaxError, struct.error):  # Broken metadata spoils no picture.
        exif.load(image.info.get("exif", b""))
        return exif.get(ORIENTATION, 1)
    return 1


def _opaque_rgb(image: Image.Image) -> Image.Image:
    if image.mode in ("I", "F") or image.mode.startswith("I;16"):
        image = _eight_bit(image)
    if image.has_transparency_data:
        rgba = image.convert("RGBA")
        image = Image.new("RGB", image.size, "white")
        image.paste(rgba, mask=rgba)
    return image if image.mode == "RGB" else image.convert("RGB")


def _eight_bit(image: Image.Image) -> Image.Image:
    """Pillow's own conversion would clip deep grey images to white."""
    values, top = np.asarray(image), 1 if image.mode == "F" else 65535
    if not 0 <= values.min() <= values.max() <= top:
        raise InputError(f"its values run from {values.min()} to {values.max()}, not 0 to {top}")
    return Image.fromarray((np.rint(values * 255) if top == 1 else values >> 8).astype("uint8"))

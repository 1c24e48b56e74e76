"""Opening an image file, and what its header says."""

import contextlib
import io
import struct
from datetime import UTC, datetime
from pathlib import Path

from PIL import ExifTags, Image

from wsms_keras.errors import InputError

Encoded = Path | bytes | Image.Image

MAX_PIXELS = 120_000_000  # above a phone's 108-megapixel mode
FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "PPM", "JPEG2000")
JPEG_END = b"\xff\xd9"


class TooLargeError(InputError):
    """An image has too many pixels."""


def open_image(source: Encoded) -> Image.Image:
    """Read the header alone. The result is the caller's to change and to close."""
    limit = f"the limit of {MAX_PIXELS:,} pixels"
    try:
        image = source.copy() if isinstance(source, Image.Image) else _open(source)
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise TooLargeError(f"it is past {limit}, or the one that Pillow is set to") from error
    except Image.UnidentifiedImageError as error:
        raise InputError(f"it is not a {', '.join(FORMATS)} or HEIC image") from error
    except (EOFError, OSError, RuntimeError, SyntaxError, ValueError) as error:
        raise InputError(str(error)) from error
    if image.width * image.height > MAX_PIXELS:
        image.close()
        raise TooLargeError(f"{image.width}×{image.height} is past {limit}")
    return image


def loaded(image: Image.Image, source: Encoded) -> Image.Image:
    """`image` with its pixels read. A JPEG may lack its end marker, but nothing else."""
    try:
        image.load()
        return image
    except OSError:
        if image.format not in ("JPEG", "MPO") or isinstance(source, Image.Image):
            raise
        # A decoder makes up what is missing before the marker. If nothing is, it ignores a filler.
        content = source if isinstance(source, bytes) else source.read_bytes()
        ratio = (image.decoderconfig or [1])[0]  # type: ignore[attr-defined]
        plain, filled = (_open(content + filler + JPEG_END) for filler in (b"", b"\x55" * 64))
        for each in plain, filled:
            each.draft(None, (each.width // ratio, each.height // ratio))
        if plain.tobytes() != filled.tobytes():
            raise
        return plain


def upright_size(image: Image.Image) -> tuple[int, int]:
    """(height, width), without decoding."""
    return image.size if orientation_of(image) in (5, 6, 7, 8) else (image.height, image.width)


def orientation_of(image: Image.Image) -> int:
    """From EXIF alone, as browsers and the served model read it. `getexif` adds XMP's."""
    orientation = _exif(image).get(ExifTags.Base.Orientation, 1)
    return orientation if orientation in range(1, 9) else 1


def time_of(image: Image.Image) -> float:
    """When the picture was taken, in seconds, or NaN."""
    with contextlib.suppress(KeyError, SyntaxError, TypeError, ValueError, struct.error):
        text = _exif(image).get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal]
        return datetime.strptime(text, "%Y:%m:%d %H:%M:%S").replace(tzinfo=UTC).timestamp()
    return float("nan")


def _exif(image: Image.Image) -> Image.Exif:
    with contextlib.suppress(SyntaxError, struct.error):  # Broken metadata spoils no picture.
        exif = Image.Exif()
        exif.load(image.info.get("exif") or b"")
        return exif
    return Image.Exif()


def _open(source: Path | bytes) -> Image.Image:
    def file() -> io.BytesIO | Path:
        return io.BytesIO(source) if isinstance(source, bytes) else source

    try:
        return Image.open(file(), formats=FORMATS)
    except Image.UnidentifiedImageError:
        import pillow_heif  # Used directly, since registering it would change the user's Pillow.

        if not pillow_heif.is_supported(file()):
            raise
        return pillow_heif.HeifImageFile(file())

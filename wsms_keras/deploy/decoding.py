"""`data/decoding.py` as graph operations, for JPEG and PNG, so that a server sees the same pixels.

TensorFlow reads some GIF, BMP and WebP files differently from Pillow, so those are refused.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from PIL import ExifTags

from wsms_keras.data import depth
from wsms_keras.data.decoding import GREY_WEIGHTS, ORIGINAL_PIXELS, REDUCE_FROM, reductions
from wsms_keras.data.opening import JPEG_END, MAX_PIXELS
from wsms_keras.view import ImageShape, View

JPEG_START, PNG_START = b"\xff\xd8\xff", b"\x89PNG\r\n\x1a\n"
ORIENTATION = int(ExifTags.Base.Orientation)


def decode(content: Any, view: View | ImageShape) -> Any:
    """From one encoded file to float32 pixels of the view's shape."""
    view = View.of(view)
    return fitted(upright(content, view), view)


def upright(content: Any, view: View) -> Any:
    """From one encoded file to uint8 RGB at its own size, or at a fraction that suits the view."""
    is_jpeg, is_png = _has(content, 0, JPEG_START), _has(content, 0, PNG_START)
    with _requiring(is_jpeg | is_png, "image_bytes must hold a JPEG or a PNG file."):
        image, exif = tf.cond(
            is_jpeg, lambda: _jpeg(content, view), lambda: _png(content, view.white)
        )
    return _turned(image, tf.cond(exif == b"", lambda: tf.ones([], tf.int64), lambda: _tag(exif)))


def fitted(image: Any, view: View) -> Any:
    if view.original:
        image = _within_original_pixels(image)
    elif view.crop is None:
        image = _stretched(image, view.shape[:2], "bilinear")
    else:
        image = _cropped(image, view)
    if view.shape[2] == 1:
        image = tf.floor(tf.reduce_sum(image * GREY_WEIGHTS, -1, keepdims=True) / 2**16 + 0.5)
    return tf.ensure_shape(image, (None, None, view.shape[2]) if view.original else view.shape)


def _within_original_pixels(image: Any) -> Any:
    own = tf.cast(tf.shape(image)[:2], tf.float64)
    factor = tf.sqrt(ORIGINAL_PIXELS / tf.reduce_prod(own))
    size = tf.maximum(tf.cast(own * factor, tf.int32), 1)
    return tf.cond(
        factor < 1, lambda: _stretched(image, size, "bilinear"), lambda: tf.cast(image, tf.float32)
    )


def _stretched(image: Any, size: Any, method: str) -> Any:
    """As Pillow does it: across and then down, with a rounding after each."""
    for step in (tf.shape(image)[0], size[1]), (size[0], size[1]):
        image = tf.image.resize(image, step, method, antialias=True)
        image = tf.clip_by_value(tf.floor(image + 0.5), 0, 255)
    return image


def _cropped(image: Any, view: View) -> Any:
    wanted, own = np.array(view.shape[:2]), tf.cast(tf.shape(image)[:2], tf.float64)
    least = tf.where(tf.reduce_all(own == wanted), own, np.floor(wanted / view.crop))
    size = tf.floor(own * tf.reduce_max(least / own) + 1e-6)
    with _within_limit(tf.reduce_prod(size)):  # A sliver of a picture would grow vast.
        image = _stretched(tf.identity(image), tf.cast(size, tf.int32), "bicubic")
    top, left = tf.unstack(tf.cast(tf.round((size - wanted) / 2), tf.int32))
    return image[top : top + view.shape[0], left : left + view.shape[1]]


def _jpeg(content: Any, view: View) -> tuple[Any, Any]:
    size = tf.io.extract_jpeg_shape(content, tf.int64)[:2]
    ratios = [(1, 0), *reductions(view)]
    suit = tf.reduce_min(size) >= np.array([least for _, least in ratios])
    choice = tf.where(tf.reduce_prod(size) >= REDUCE_FROM, tf.math.count_nonzero(suit) - 1, 0)

    def read(file: Any) -> Any:
        at = functools.partial(tf.io.decode_jpeg, file, 3, dct_method="INTEGER_ACCURATE")
        return tf.switch_case(
            tf.cast(choice, tf.int32), [functools.partial(at, ratio) for ratio, _ in ratios]
        )

    def read_unmarked() -> Any:
        """As `opening.loaded` does it."""
        plain, filled = (read(content + filler + JPEG_END) for filler in (b"", b"\x55" * 64))
        with _requiring(tf.reduce_all(plain == filled), "Invalid JPEG data: it is cut short."):
            return tf.identity(plain)

    is_marked = _has(content, _length(content) - 2, JPEG_END)
    with _within_limit(tf.reduce_prod(size)):
        image = tf.cond(is_marked, lambda: read(content), read_unmarked)

    def is_exif(at: Any) -> Any:
        return _has(content, at, b"\xff\xe1") & _has(content, at + 4, b"Exif\0\0")

    def after(at: Any) -> Any:
        filler = _has(content, at, b"\xff\xff")
        return at + tf.where(filler, tf.ones_like(at), 2 + _number(content, at + 2, 2))

    at = _walk(content, 2, after, until=lambda at: is_exif(at) | _has(content, at, b"\xff\xda"))
    return image, tf.where(is_exif(at), _part(content, at + 10, 2**16), b"")


def _png(content: Any, white: int | None) -> tuple[Any, Any]:
    def chunk(name: bytes) -> Any:
        """What follows the chunk's name, which is nothing if there is no such chunk."""
        at = _walk(
            content,
            len(PNG_START),
            after=lambda at: at + 12 + _number(content, at, 4),
            until=lambda at: _has(content, at + 4, name),
        )
        return _part(content, at + 8, 2**16)

    def read(channels: int) -> Any:
        """As int32, with 8 bits to a channel."""

        def deep() -> Any:
            values = tf.cast(tf.io.decode_png(content, channels, tf.uint16), tf.int32)
            # Pillow has no mode for deep grey with alpha, and keeps its high bytes.
            colour = tf.cond(
                _number(content, 25, 1) == 4,
                lambda: values[..., :3] // 256,
                lambda: _eight_bit(values[..., :3], white),
            )
            return tf.concat([colour, values[..., 3:] // 256], axis=-1)

        def plain() -> Any:
            return tf.cast(tf.io.decode_png(content, channels), tf.int32)

        return tf.cond(_number(content, 24, 1) == 16, deep, plain)

    def with_clear_value() -> Any:
        """TensorFlow gets the alpha wrong where one 16-bit value is transparent."""
        is_grey = _number(content, 25, 1) == 0
        clear = _number(chunk(b"tRNS"), tf.where(is_grey, 0, [0, 2, 4]), 2)
        values = tf.cast(tf.io.decode_png(content, 3, tf.uint16), tf.int32)
        is_clear = tf.reduce_all(values == tf.cast(clear, tf.int32), axis=-1, keepdims=True)
        return tf.where(is_clear, 255, _eight_bit(values, white))

    def on_white() -> Any:
        colour, alpha = tf.split(read(channels=4), [3, 1], axis=-1)
        return (colour * alpha + 255 * (255 - alpha) + 127) // 255

    width, height = (tf.cast(_number(content, at, 4), tf.float64) for at in (16, 20))
    # Asked for an alpha channel that is not there, TensorFlow garbles a black-and-white file.
    has_alpha = (_number(content, 25, 1) >= 4) | (chunk(b"tRNS") != b"")
    with _within_limit(width * height):
        has_clear_value = (
            has_alpha & (_number(content, 24, 1) == 16) & (_number(content, 25, 1) < 4)
        )
        cases = [(has_clear_value, with_clear_value), (has_alpha, on_white)]
        image = tf.case(cases, default=lambda: read(channels=3))
    return tf.ensure_shape(tf.cast(image, tf.uint8), (None, None, 3)), chunk(b"eXIf")


def _eight_bit(values: Any, white: int | None) -> Any:
    """As `depth.eight_bit_image` does it."""
    top, peak = white or depth.FULL_RANGE, tf.reduce_max(values)
    if white is None:
        fits = (peak == 0) | (peak >= depth.LOOKS_BLACK_BELOW)
    else:
        above = tf.cast(values > int(white * depth.OVERSHOOT), tf.float32)
        fits = tf.reduce_mean(above) <= 0.5
    with _requiring(fits, f"The values of this 16-bit PNG do not suit a white of {top:,}."):
        values = tf.identity(values)
        return tf.minimum(values * 256 // (top + 1) if top > 255 else values * 255 // top, 255)


def _tag(exif: Any) -> Any:
    """The orientation in an EXIF block, which is a TIFF header and a directory of entries."""
    little = _has(exif, 0, b"II")
    directory = _number(exif, 4, 4, little)
    entries = directory + 2 + 12 * tf.range(_number(exif, directory, 2, little))
    tagged = tf.boolean_mask(entries, _number(exif, entries, 2, little) == ORIENTATION)
    short = _number(exif, tagged + 2, 2, little) == 3  # or else it takes four bytes
    values = tf.where(short, *(_number(exif, tagged + 8, size, little) for size in (2, 4)))
    return tf.concat([values, [1]], axis=0)[0]


def _turned(image: Any, orientation: Any) -> Any:
    def among(*values: int) -> Any:
        return tf.reduce_any(orientation == tf.constant(values, tf.int64))

    turned = tf.cond(among(5, 6, 7, 8), lambda: tf.transpose(image, (1, 0, 2)), lambda: image)
    axes = tf.boolean_mask([0, 1], [among(3, 4, 7, 8), among(2, 3, 6, 7)])
    return tf.cond(tf.size(axes) > 0, lambda: tf.reverse(turned, axes), lambda: turned)


def _walk(
    content: Any, start: int, after: Callable[[Any], Any], until: Callable[[Any], Any]
) -> Any:
    """Hop from segment to segment, and return where `until` held, or else the file's end."""
    return tf.while_loop(
        lambda at: (at < _length(content)) & ~until(at),
        lambda at: [after(at)],
        [tf.constant(start, tf.int64)],
    )[0]


def _number(content: Any, at: Any, size: int, little: Any = False) -> Any:
    """The unsigned integer of `size` bytes at each position in `at`, or 0 past the end."""
    digits = tf.io.decode_raw(_part(content, at, size), tf.uint8, fixed_length=size)
    places = 256 ** np.arange(size, dtype="int64")
    return tf.reduce_sum(tf.cast(digits, tf.int64) * tf.where(little, places, places[::-1]), -1)


def _has(content: Any, at: Any, expected: bytes) -> Any:
    return _part(content, at, len(expected)) == expected


def _part(content: Any, at: Any, size: int) -> Any:
    at = tf.minimum(tf.cast(at, tf.int64), _length(content))
    return tf.strings.substr(content, at, tf.zeros_like(at) + size)


def _length(content: Any) -> Any:
    return tf.cast(tf.strings.length(content), tf.int64)


def _within_limit(pixels: Any) -> Any:
    return _requiring(
        pixels <= MAX_PIXELS, f"The image is past the limit of {MAX_PIXELS:,} pixels."
    )


def _requiring(condition: Any, message: str) -> Any:
    return tf.control_dependencies([tf.raw_ops.Assert(condition=condition, data=[message])])

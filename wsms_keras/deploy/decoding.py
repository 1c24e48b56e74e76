"""`data/decoding.py` as graph operations, for JPEG and PNG, so that a server sees the same pixels.

TensorFlow reads some GIF, BMP and WebP files differently from Pillow, so those are refused.
"""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from wsms_keras.classifier import ImageShape
from wsms_keras.data.decoding import GREY_WEIGHTS, MAX_PIXELS, ORIENTATION

JPEG_START, PNG_START = b"\xff\xd8\xff", b"\x89PNG\r\n\x1a\n"


def decode(content: Any, shape: ImageShape) -> Any:
    """From one encoded file to float32 pixels of `shape`."""
    is_jpeg, is_png = _has(content, 0, JPEG_START), _has(content, 0, PNG_START)
    with _requiring(is_jpeg | is_png, "image_bytes must hold a JPEG or a PNG file."):
        image, exif = tf.cond(is_jpeg, lambda: _jpeg(content), lambda: _png(content))
    image = _upright(image, tf.cond(exif == b"", lambda: tf.ones([], tf.int64), lambda: _tag(exif)))

    # As Pillow does it: across and then down, with a rounding after each.
    for size in (tf.shape(image)[0], shape[1]), shape[:2]:
        image = tf.floor(tf.image.resize(image, size, antialias=True) + 0.5)
    if shape[2] == 1:
        image = tf.floor(tf.reduce_sum(image * GREY_WEIGHTS, -1, keepdims=True) / 2**16 + 0.5)
    return tf.ensure_shape(image, shape)


def _jpeg(content: Any) -> tuple[Any, Any]:
    with _within_limit(tf.reduce_prod(tf.io.extract_jpeg_shape(content, tf.int64)[:2])):
        image = tf.io.decode_jpeg(content, channels=3, dct_method="INTEGER_ACCURATE")

    def is_exif(at: Any) -> Any:
        return _has(content, at, b"\xff\xe1") & _has(content, at + 4, b"Exif\0\0")

    def after(at: Any) -> Any:
        filler = _has(content, at, b"\xff\xff")
        return at + tf.where(filler, tf.ones_like(at), 2 + _number(content, at + 2, 2))

    at = _walk(content, 2, after, until=lambda at: is_exif(at) | _has(content, at, b"\xff\xda"))
    return image, tf.where(is_exif(at), _part(content, at + 10, 2**16), b"")


def _png(content: Any) -> tuple[Any, Any]:
    def chunk(name: bytes) -> Any:
        """What follows the chunk's name, which is nothing if there is no such chunk."""
        at = _walk(
            content,
            len(PNG_START),
            after=lambda at: at + 12 + _number(content, at, 4),
            until=lambda at: _has(content, at + 4, name),
        )
        return _part(content, at + 8, 2**16)

    def on_white() -> Any:
        rgba = tf.cast(tf.io.decode_png(content, channels=4), tf.int32)
        colour, alpha = tf.split(rgba, [3, 1], axis=-1)
        return tf.cast((colour * alpha + 255 * (255 - alpha) + 127) // 255, tf.uint8)

    width, height = (tf.cast(_number(content, at, 4), tf.float64) for at in (16, 20))
    # Asked for an alpha channel that is not there, TensorFlow garbles a black-and-white file.
    has_alpha = (_number(content, 25, 1) >= 4) | (chunk(b"tRNS") != b"")
    with _within_limit(width * height):
        image = tf.cond(has_alpha, on_white, lambda: tf.io.decode_png(content, channels=3))
    return image, chunk(b"eXIf")


def _tag(exif: Any) -> Any:
    """The orientation in an EXIF block, which is a TIFF header and a directory of entries."""
    little = _has(exif, 0, b"II")
    directory = _number(exif, 4, 4, little)
    entries = directory + 2 + 12 * tf.range(_number(exif, directory, 2, little))
    tagged = tf.boolean_mask(entries, _number(exif, entries, 2, little) == ORIENTATION)
    short = _number(exif, tagged + 2, 2, little) == 3  # or else it takes four bytes
    values = tf.where(short, *(_number(exif, tagged + 8, size, little) for size in (2, 4)))
    return tf.concat([values, [1]], axis=0)[0]


def _upright(image: Any, orientation: Any) -> Any:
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
    places = tf.constant([256**i for i in range(size)], tf.int64)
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

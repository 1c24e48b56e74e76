"""Cutting windows from pictures of any size.

A box here is (xmin, ymin, xmax, ymax), as shares of the picture's width and height.
"""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops


@keras.saving.register_keras_serializable("wsms_keras")
class Windows(keras.layers.Layer):
    """From [pictures, the same shrunk, boxes] to one batch of each whole picture and its windows.

    Args:
        size: The (height, width) that they are all brought to.

    Example:
        >>> pictures, boxes = np.ones((1, 90, 90, 3)), np.array([[[0, 0, 0.5, 0.5]]])
        >>> tuple(wk.layers.Windows((8, 8))([pictures, pictures, boxes]).shape)
        (2, 8, 8, 3)
    """

    def __init__(self, size: Sequence[int], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.size = (int(size[0]), int(size[1]))

    def call(self, inputs: Sequence[Any]) -> Any:
        images, shrunk, boxes = inputs
        whole = shrink(shrunk, self.size, oversample=oversampling(self.size))
        factor = max(2, oversampling(self.size) // 2)
        fine = cut(images, boxes, (factor * self.size[0], factor * self.size[1]))
        shape = (*self.size, images.shape[-1])
        windows = ops.reshape(_averaged(fine, factor), (-1, boxes.shape[1], *shape))
        return ops.reshape(ops.concatenate([whole[:, None], windows], axis=1), (-1, *shape))

    def compute_output_shape(self, input_shape: Sequence[tuple[Any, ...]]) -> tuple[Any, ...]:
        return None, *self.size, input_shape[0][-1]

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"size": list(self.size)}


def oversampling(size: Sequence[int]) -> int:
    """Small windows need more samples for each pixel, or they would skip much of a picture."""
    return min(8, max(2, 448 // min(size)))


def shrink(images: Any, size: Sequence[Any], oversample: int = 2) -> Any:
    """Resize with antialiasing, for which phones have no operation of their own."""
    larger = ops.image.resize(images, (oversample * size[0], oversample * size[1]))
    return _averaged(larger, oversample)


def cut(images: Any, boxes: Any, size: tuple[int, int]) -> Any:
    """(pictures × boxes, height, width, channels), by bilinear interpolation.

    It looks pixels up by their number, so the work does not grow with the size of the picture.
    """
    count, height, width, channels = ops.shape(images)
    rows, down = _neighbours(boxes[..., 1], boxes[..., 3], height, size[0])
    columns, across = _neighbours(boxes[..., 0], boxes[..., 2], width, size[1])
    pixels = ops.reshape(images, (-1, channels))
    first_rows = ops.reshape(ops.arange(count, dtype="int32") * height, (-1, 1, 1))

    def along(row: Any) -> Any:
        starts = ops.reshape((first_rows + row) * width, (-1, size[0], 1))
        left, right = (
            ops.take(pixels, starts + ops.reshape(column, (-1, 1, size[1])), axis=0)
            for column in columns
        )
        return left + (right - left) * ops.reshape(across, (-1, 1, size[1], 1))

    upper, lower = map(along, rows)
    return upper + (lower - upper) * ops.reshape(down, (-1, size[0], 1, 1))


def overlap(boxes: Any, others: Any) -> Any:
    """The intersection over the union, along the last axis."""
    start = ops.maximum(boxes[..., :2], others[..., :2])
    sides = ops.minimum(boxes[..., 2:], others[..., 2:]) - start
    shared = ops.relu(sides[..., 0]) * ops.relu(sides[..., 1])
    first, second = ((x[..., 2] - x[..., 0]) * (x[..., 3] - x[..., 1]) for x in (boxes, others))
    return shared / (first + second - shared + 1e-9)


def best_of(scores: Any) -> Any:
    """`argmax` along the last axis. Keras's own has an operation that TFLite and ONNX lack."""
    return ops.top_k(scores, 1)[1][..., 0]


def chosen(values: Any, positions: Any) -> Any:
    """From (pictures, candidates, channels), the candidates at (pictures, count) positions."""
    flags = ops.expand_dims(positions, -1) == ops.arange(ops.shape(values)[1], dtype="int32")
    return ops.cast(flags, values.dtype) @ values


def _neighbours(start: Any, end: Any, length: Any, count: int) -> tuple[tuple[Any, Any], Any]:
    """Along one axis, the pixels on either side of each sample, and the second one's share."""
    steps = (ops.arange(count, dtype="float32") + 0.5) / count
    last = ops.cast(length, "float32") - 1
    places = (start[..., None] + (end - start)[..., None] * steps) * (last + 1) - 0.5
    places = ops.minimum(ops.relu(places), last)
    before = ops.floor(places)
    after = ops.minimum(before + 1, last)
    return (ops.cast(before, "int32"), ops.cast(after, "int32")), places - before


def _averaged(images: Any, factor: int) -> Any:
    return ops.average_pool(images, factor, factor, data_format="channels_last")

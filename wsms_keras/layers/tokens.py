"""The layers that a vision transformer needs beyond Keras's own."""

import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops


@keras.saving.register_keras_serializable("wsms_keras")
class Tokens(keras.layers.Layer):
    """Turn a map of patches into a sequence that starts with a class token, and add positions.

    Args:
        grid: The side of the learnt table of positions, which is resized to suit the map.

    Example:
        >>> wk.layers.Tokens(grid=37)(keras.Input((4, 4, 8))).shape
        (None, 17, 8)
    """

    def __init__(self, grid: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.grid = grid

    def build(self, input_shape: tuple[Any, ...]) -> None:
        self.cls_token, self.position_embeddings = (
            self.add_weight(
                name=name,
                shape=(1, count, input_shape[-1]),
                initializer=keras.initializers.TruncatedNormal(stddev=0.02),
            )
            for name, count in (("cls_token", 1), ("position_embeddings", 1 + self.grid**2))
        )

    def call(self, patches: Any) -> Any:
        _, height, width, channels = patches.shape
        rows, columns = (ops.cast(_cubic(self.grid, n), patches.dtype) for n in (height, width))
        table = rows @ ops.reshape(self.position_embeddings[0, 1:], (self.grid, -1))
        positions = columns[None] @ ops.reshape(table, (height, self.grid, channels))
        sequence = ops.reshape(patches + positions, (-1, height * width, channels))
        first = ops.pad(
            self.cls_token + self.position_embeddings[:, :1], [(0, 0), (0, height * width), (0, 0)]
        )
        return ops.pad(sequence, [(0, 0), (1, 0), (0, 0)]) + first

    def compute_output_shape(self, input_shape: tuple[Any, ...]) -> tuple[Any, ...]:
        return input_shape[0], 1 + input_shape[1] * input_shape[2], input_shape[3]

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"grid": self.grid}


@keras.saving.register_keras_serializable("wsms_keras")
class Attention(keras.layers.Layer):
    """Multi-head attention on [queries, keys, values], which dense layers have made already.

    Args:
        heads: How many equal parts the channels are divided into.

    Example:
        >>> wk.layers.Attention(heads=2)([keras.Input((17, 8))] * 3).shape
        (None, 17, 8)
    """

    def __init__(self, heads: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.heads = heads

    def call(self, inputs: Sequence[Any]) -> Any:
        _, length, channels = inputs[0].shape
        size = channels // self.heads
        queries, keys, values = (
            ops.transpose(ops.reshape(x, (-1, x.shape[1], self.heads, size)), (0, 2, 1, 3))
            for x in inputs
        )
        weights = ops.softmax(queries @ ops.swapaxes(keys, 2, 3) * (1 / math.sqrt(size)))
        return ops.reshape(ops.transpose(weights @ values, (0, 2, 1, 3)), (-1, length, channels))

    def compute_output_shape(self, input_shape: Sequence[tuple[Any, ...]]) -> tuple[Any, ...]:
        return input_shape[0]

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"heads": self.heads}


@keras.saving.register_keras_serializable("wsms_keras")
class LayerScale(keras.layers.Layer):
    """Multiply each channel by a learnt factor (Touvron et al., 2021).

    Args:
        start: The factors' first value.

    Example:
        >>> np.array(wk.layers.LayerScale(0.5)(np.ones((1, 2)))).tolist()
        [[0.5, 0.5]]
    """

    def __init__(self, start: float = 1.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.start, self.gamma_initializer = start, keras.initializers.Constant(start)

    def build(self, input_shape: tuple[Any, ...]) -> None:
        self.gamma = self.add_weight(input_shape[-1:], self.gamma_initializer, name="gamma")

    def call(self, inputs: Any) -> Any:
        return inputs * self.gamma

    def compute_output_shape(self, input_shape: tuple[Any, ...]) -> tuple[Any, ...]:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"start": self.start}


def _cubic(length: int, outputs: int) -> np.ndarray:
    """(outputs, length): Torch's bicubic resize, whose kernel is sharper than Keras's."""
    places = (np.arange(outputs)[:, None] + 0.5) * length / outputs - 0.5
    taps = np.floor(places).astype(int) + np.arange(-1, 3)
    d, a = np.abs(taps - places), -0.75
    weights = np.where(d <= 1, ((a + 2) * d - a - 3) * d * d + 1, a * (((d - 5) * d + 8) * d - 4))
    matrix = np.zeros((outputs, length), "float32")
    np.add.at(matrix, (np.arange(outputs)[:, None], taps.clip(0, length - 1)), weights)
    return matrix

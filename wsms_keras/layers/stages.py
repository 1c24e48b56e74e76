"""The layer where a multi-stage model's stages meet."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops


@keras.saving.register_keras_serializable("wsms_keras")
class ConcatenateStages(keras.layers.Layer):
    """Concatenate feature maps along their channels, resized to match the first.

    With "valid" padding or an odd input size, a backbone's stages can end a pixel or two apart.
    """

    def call(self, inputs: Sequence[Any]) -> Any:
        first, *others = inputs
        size = ops.shape(first)[1:3]
        others = [ops.cast(ops.image.resize(x, size), first.dtype) for x in others]
        return ops.concatenate([first, *others], axis=-1)

    def compute_output_shape(self, input_shape: Sequence[tuple[Any, ...]]) -> tuple[Any, ...]:
        return (*input_shape[0][:-1], sum(shape[-1] for shape in input_shape))

"""The layers where the levels of an image pyramid meet."""

import itertools
from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from wsms_keras.layers.normalization import BatchNormalization


@keras.saving.register_keras_serializable("wsms_keras")
class ConcatenateStages(keras.layers.Layer):
    """Concatenate feature maps along their channels, resized to match the first.

    With "valid" padding or an odd input size, a backbone's stages can end a pixel or two apart.

    Example:
        >>> wk.layers.ConcatenateStages()([keras.Input((8, 8, 4)), keras.Input((7, 7, 2))]).shape
        (None, 8, 8, 6)
    """

    def call(self, inputs: Sequence[Any]) -> Any:
        first, *others = inputs
        size = ops.shape(first)[1:3]
        others = [ops.cast(ops.image.resize(x, size), first.dtype) for x in others]
        return ops.concatenate([first, *others], axis=-1)

    def compute_output_shape(self, input_shape: Sequence[tuple[Any, ...]]) -> tuple[Any, ...]:
        return (*input_shape[0][:-1], sum(shape[-1] for shape in input_shape))


@keras.saving.register_keras_serializable("wsms_keras")
class JointBatchNormalization(BatchNormalization):
    """Normalise a list of feature maps of different sizes by the statistics of them all.

    Calling one BatchNormalization on each would train every level on its own statistics, and
    then test it on their average.

    Example:
        >>> levels = [keras.Input((8, 8, 4)), keras.Input((4, 4, 4))]
        >>> [x.shape for x in wk.layers.JointBatchNormalization()(levels)]
        [(None, 8, 8, 4), (None, 4, 4, 4)]
    """

    def build(self, input_shape: Sequence[tuple[Any, ...]]) -> None:
        super().build(input_shape[0])
        self.input_spec = None

    def call(self, inputs: Sequence[Any], training: bool | None = None) -> list[Any]:  # type: ignore[override]
        normalise = super().call
        if not (training and self.trainable) or len(inputs) == 1:
            return [normalise(x, training=training) for x in inputs]
        areas = [x.shape[1] * x.shape[2] for x in inputs]
        rows = [ops.reshape(x, (-1, 1, n, x.shape[3])) for x, n in zip(inputs, areas, strict=True)]
        joint = normalise(ops.concatenate(rows, axis=2), training=True)
        rows = ops.split(joint, list(itertools.accumulate(areas[:-1])), axis=2)
        return [ops.reshape(y, (-1, *x.shape[1:])) for x, y in zip(inputs, rows, strict=True)]

    def compute_output_shape(self, input_shape: Sequence[tuple[Any, ...]]) -> list[Any]:
        return list(input_shape)

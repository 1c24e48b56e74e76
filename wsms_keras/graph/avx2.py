"""Ways round the cases in which oneDNN is very slow, or crashes, on a CPU without AVX-512."""

import functools
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import ops

from wsms_keras import runtime
from wsms_keras.card import layers_in

VECTOR_WIDTH = 8  # float32 channels


def is_affected() -> bool:
    return runtime.on_onednn() and not runtime.has_avx512()


def avoid_batch_of_one(run: Callable[..., Any], *batches: np.ndarray) -> Any:
    """`run(*batches)`, with a batch of one picture doubled where that is faster.

    At batch size 1, TensorFlow passes oneDNN its variable weights without reordering them. Only
    the AVX-512 kernels read that layout, so other CPUs fall back to the reference loop.
    """
    if len(batches[0]) != 1 or not is_affected():
        return run(*batches)
    found = run(*(np.repeat(batch, 2, axis=0) for batch in batches))
    return keras.tree.map_structure(lambda x: x[:1], found)


def with_spare_picture(layer: Callable[..., Any]) -> Callable[..., Any]:
    """`avoid_batch_of_one` within a graph, for one layer: it gets the first picture twice."""

    def call(images: Any) -> Any:
        found = layer(ops.concatenate([images, images[:1]]), training=False)
        return keras.tree.map_structure(lambda x: x[:-1], found)

    return call


def guard_convolutions(model: keras.Model) -> None:
    """Give each convolution an equal form where oneDNN's gradient of its kernel is faulty."""
    for layer in layers_in(model):
        if type(layer) is keras.layers.Conv2D and layer.data_format == "channels_last":
            layer.convolution_op = functools.partial(_convolve, layer, layer.convolution_op)


def _convolve(layer: keras.Layer, usual: Callable[[Any, Any], Any], x: Any, kernel: Any) -> Any:
    sizes, (down, across) = tuple(kernel.shape[:2]), layer.strides
    if sizes == (1, 1) and down * across > 1 and kernel.shape[2] < VECTOR_WIDTH:
        # With strides and so few channels, the gradient writes past the end of its buffer.
        return ops.conv(x[:, ::down, ::across], kernel, data_format="channels_last")
    is_small = any(side and side < size for side, size in zip(x.shape[1:3], sizes, strict=True))
    if is_small and layer.padding == "same" and {down, across, *layer.dilation_rate} == {1}:
        # On a map smaller than the kernel, the gradient falls back to the reference loop.
        margins = [((size - 1) // 2, size // 2) for size in sizes]
        return ops.conv(ops.pad(x, [(0, 0), *margins, (0, 0)]), kernel, data_format="channels_last")
    return usual(x, kernel)

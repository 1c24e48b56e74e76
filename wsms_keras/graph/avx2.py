"""Ways round two cases in which oneDNN is a hundred times too slow on a CPU without AVX-512."""

import functools
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import ops

from wsms_keras import runtime
from wsms_keras.card import layers_in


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


def pad_small_maps(model: keras.Model) -> None:
    """Have each convolution pad a map that is smaller than its kernel, in place of "same".

    The result is equal. Without it, the kernel's gradient falls back to the reference loop.
    """
    for layer in layers_in(model):
        is_plain = type(layer) is keras.layers.Conv2D and layer.data_format == "channels_last"
        if is_plain and layer.padding == "same" and {*layer.strides, *layer.dilation_rate} == {1}:
            layer.convolution_op = functools.partial(_convolve, layer.convolution_op)


def _convolve(usual: Callable[[Any, Any], Any], x: Any, kernel: Any) -> Any:
    sizes = kernel.shape[:2]
    if all(side is None or side >= size for side, size in zip(x.shape[1:3], sizes, strict=True)):
        return usual(x, kernel)
    margins = [((size - 1) // 2, size // 2) for size in sizes]
    return ops.conv(ops.pad(x, [(0, 0), *margins, (0, 0)]), kernel, data_format="channels_last")

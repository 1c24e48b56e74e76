"""Rewrite a model for inference, with no BatchNormalization left."""

from collections import Counter
from typing import Any

import keras
import numpy as np
from keras import layers

from wsms_keras.graph.copying import copy_of
from wsms_keras.graph.tracing import Call, Graph
from wsms_keras.layers import Preprocess

Affine = tuple[np.ndarray, np.ndarray]  # a scale and a shift for each channel


def fold(model: keras.Model, shape: tuple[int, ...], keep_shared: bool = False) -> keras.Model:
    """An equal float32 model of `shape`, with each normalisation merged into a convolution.

    Merging gives each stage its own copy of a shared kernel. With `keep_shared`, a normalisation
    after such a kernel becomes a 1×1 depthwise convolution instead, as do all that follow none.
    Unlike a product and a sum, that is one pass, and is quantised channel by channel.
    """
    graph = Graph.of(model, shape).level_by_level()
    readers = Counter(id(x) for call in graph.calls for x in call.inputs)
    uses = Counter(id(call.operation) for call in graph.calls)
    norms = {id(call.inputs[0]): call for call in graph.calls if _is_norm(call)}
    merged: set[int] = set()
    copies: dict[int, Any] = {}

    images = keras.Input(shape, name="images")
    values = {id(graph.input): images}
    for i, call in enumerate(graph.calls):
        old, name, output = call.operation, f"step{i}", id(call.outputs[0])
        if id(call) in merged:
            call.store(values[id(call.inputs[0])], values)
            continue
        alone = uses[id(old)] == 1 or not keep_shared
        if _is_linear_conv(old) and alone and output in norms and readers[output] == 1:
            merged.add(id(norms[output]))
            new, weights = _merged(old, _affine(norms[output].operation), name)
        elif _is_norm(call):
            new, weights = _per_channel(_affine(old), name)
        elif isinstance(old, Preprocess):
            new, weights = _preprocessing(old, name)
        else:
            is_layer = isinstance(old, keras.Layer)
            if id(old) not in copies:
                copies[id(old)] = copy_of(
                    old, name=name, **({"dtype": "float32"} if is_layer else {})
                )
            call.store(call.run(copies[id(old)], values), values)
            if is_layer:
                copies[id(old)].set_weights(old.get_weights())
            continue
        call.store(new(values[id(call.inputs[0])]), values)
        new.set_weights(weights)
    return keras.Model(images, values[id(graph.output)], name=model.name)


def _is_norm(call: Call) -> bool:
    norm = call.operation
    return (
        isinstance(norm, layers.BatchNormalization)
        and len(call.inputs[0].shape) == 4
        and norm.axis in (-1, 3)
    )


def _is_linear_conv(layer: Any) -> bool:
    kinds = layers.Conv2D, layers.DepthwiseConv2D
    return type(layer) in kinds and layer.activation is keras.activations.linear


def _affine(norm: layers.BatchNormalization) -> Affine:
    gamma, beta = norm.gamma.numpy() if norm.scale else 1, norm.beta.numpy() if norm.center else 0
    scale = gamma / np.sqrt(norm.moving_variance.numpy() + norm.epsilon)
    return scale, beta - norm.moving_mean.numpy() * scale


def _merged(conv: Any, affine: Affine, name: str) -> tuple[Any, list[np.ndarray]]:
    (scale, shift), kernel = affine, np.array(conv.kernel)
    per_output = scale.reshape(kernel.shape[2:]) if type(conv) is layers.DepthwiseConv2D else scale
    bias = shift + (conv.bias.numpy() * scale if conv.use_bias else 0)
    return copy_of(conv, name=name, dtype="float32", use_bias=True), [kernel * per_output, bias]


def _per_channel(affine: Affine, name: str) -> tuple[Any, list[np.ndarray]]:
    scale, shift = affine
    layer = layers.DepthwiseConv2D(1, name=name, dtype="float32")
    return layer, [scale.reshape(1, 1, -1, 1), shift]


def _preprocessing(first: Preprocess, name: str) -> tuple[Any, list[np.ndarray]]:
    mean, std = first.mean.numpy(), first.std.numpy()
    mixing = np.diag(1 / std)[:: -1 if first.reverse_channels else 1]
    return layers.Conv2D(len(std), 1, name=name, dtype="float32"), [mixing[None, None], -mean / std]

"""Rewrite a model for inference, with no BatchNormalization left."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import layers

from wsms_keras.graph.copying import copy_of
from wsms_keras.graph.tracing import Call, Graph
from wsms_keras.layers import ChannelConv, Preprocess

Affine = tuple[np.ndarray, np.ndarray]  # a scale and a shift for each channel


def fold(
    model: keras.Model,
    shape: tuple[int | None, ...],
    keep_shared: bool = False,
    taps: Callable[[Graph], Any] = lambda graph: graph.output,
) -> keras.Model:
    """An equal float32 model of `shape`, with each normalisation merged into a convolution.

    Merging gives each stage its own copy of a shared kernel. With `keep_shared`, a normalisation
    after such a kernel becomes a 1×1 depthwise convolution instead, as do all that follow none.
    Unlike a product and a sum, that is one pass, and is quantised channel by channel.
    `taps` picks the tensors that the new model gives.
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
        can_merge = _is_linear_conv(old) and alone and output in norms and readers[output] == 1
        if can_merge:
            merged.add(id(norms[output]))
        affine = _affine(norms[output].operation) if can_merge else None
        if type(old) is layers.Conv2D and old.groups > 1:
            call.store(_ungrouped(old, affine, values[id(call.inputs[0])], name), values)
            continue
        if isinstance(old, ChannelConv):
            call.store(_depthwise_sum(old, affine, values[id(call.inputs[0])], name), values)
            continue
        if type(old).__name__ == "Logsumexp":
            call.store(_log_sum_exp(values[id(call.inputs[0])], old.axis, old.keepdims), values)
            continue
        if affine:
            new, weights = _merged(old, affine, name)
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
    outputs = keras.tree.map_structure(lambda x: values[id(x)], taps(graph))
    return keras.Model(images, outputs, name=model.name)


def _is_norm(call: Call) -> bool:
    norm = call.operation
    return (
        isinstance(norm, layers.BatchNormalization)
        and len(call.inputs[0].shape) == 4
        and norm.axis in (-1, 3)
    )


def _is_linear_conv(layer: Any) -> bool:
    kinds = layers.Conv2D, layers.DepthwiseConv2D
    is_linear = type(layer) in kinds and layer.activation is keras.activations.linear
    return is_linear or isinstance(layer, ChannelConv)


def _affine(norm: layers.BatchNormalization) -> Affine:
    gamma, beta = norm.gamma.numpy() if norm.scale else 1, norm.beta.numpy() if norm.center else 0
    scale = gamma / np.sqrt(norm.moving_variance.numpy() + norm.epsilon)
    return scale, beta - norm.moving_mean.numpy() * scale


def _merged(conv: Any, affine: Affine, name: str) -> tuple[Any, list[np.ndarray]]:
    (scale, shift), kernel = affine, np.array(conv.kernel)
    per_output = scale.reshape(kernel.shape[2:]) if type(conv) is layers.DepthwiseConv2D else scale
    bias = shift + (conv.bias.numpy() * scale if conv.use_bias else 0)
    return copy_of(conv, name=name, dtype="float32", use_bias=True), [kernel * per_output, bias]


def _ungrouped(conv: layers.Conv2D, affine: Affine | None, x: Any, name: str) -> Any:
    """`conv` on `x` without groups, which Keras compiles with XLA and TF Serving cannot."""
    unchanged = np.ones(conv.filters, "float32"), np.zeros(conv.filters, "float32")
    kernel, bias = _merged(conv, affine or unchanged, name)[1]
    shared = ("kernel_size", "strides", "padding", "dilation_rate", "activation")
    options = {key: getattr(conv, key) for key in shared} | {"dtype": "float32"}
    if conv.groups == x.shape[-1]:
        multiplier = conv.filters // conv.groups
        y = (new := layers.DepthwiseConv2D(depth_multiplier=multiplier, name=name, **options))(x)
        new.set_weights([kernel.reshape(new.kernel.shape), bias])
        return y
    outputs = []
    for i, part in enumerate(keras.ops.split(x, conv.groups, axis=-1)):
        new = layers.Conv2D(conv.filters // conv.groups, name=f"{name}_{i}", **options)
        outputs.append(new(part))
        new.set_weights([np.split(weight, conv.groups, axis=-1)[i] for weight in (kernel, bias)])
    return layers.Concatenate(name=name, dtype="float32")(outputs)


def _depthwise_sum(conv: ChannelConv, affine: Affine | None, x: Any, name: str) -> Any:
    """`conv` on `x` as plain depthwise convolutions, whose kernels need no work at run time."""
    outputs = conv.compute_output_shape(x.shape)[-1]
    scale, shift = affine or (1, np.zeros(outputs))
    kernel = keras.ops.convert_to_numpy(conv.whole_kernel(outputs)) * scale
    terms = []
    for offset in range(conv.kernel_length):
        new = layers.DepthwiseConv2D(
            len(kernel),
            padding="same",
            use_bias=not offset,
            name=f"{name}_{offset}",
            dtype="float32",
        )
        terms.append(new(keras.ops.slice(x, (0, 0, 0, offset), (-1, -1, -1, outputs))))
        new.set_weights([kernel[:, :, offset, :, None], shift][: len(new.weights)])
    return sum(terms[1:], terms[0])


def _log_sum_exp(x: Any, axis: Any, keepdims: bool) -> Any:
    """TensorFlow's own also tests for infinity, which MediaPipe gets wrong in int8."""
    ops = keras.ops
    top = ops.max(x, axis, keepdims=True)
    total = top + ops.log(ops.sum(ops.exp(x - top), axis, keepdims=True))
    return total if keepdims else ops.squeeze(total, axis)


def _per_channel(affine: Affine, name: str) -> tuple[Any, list[np.ndarray]]:
    scale, shift = affine
    layer = layers.DepthwiseConv2D(1, name=name, dtype="float32")
    return layer, [scale.reshape(1, 1, -1, 1), shift]


def _preprocessing(first: Preprocess, name: str) -> tuple[Any, list[np.ndarray]]:
    mean, std = first.mean.numpy(), first.std.numpy()
    mixing = np.diag(1 / std)[:: -1 if first.reverse_channels else 1]
    return layers.Conv2D(len(std), 1, name=name, dtype="float32"), [mixing[None, None], -mean / std]

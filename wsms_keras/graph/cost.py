"""What a model costs to store and to run."""

import math
from typing import NamedTuple

import keras

from wsms_keras.card import head_of
from wsms_keras.graph.tracing import Graph
from wsms_keras.layers import Attention, ChannelConv

CONVOLUTIONS = (
    keras.layers.Conv2D | keras.layers.DepthwiseConv2D | keras.layers.SeparableConv2D | ChannelConv
)


class Cost(NamedTuple):
    parameters: int  # trainable, each shared one counted once
    multiplications: int  # for one image, in all but the classifier, as the WSMS-Net paper counts


def cost_of(model: keras.Model, input_shape: tuple[int, ...] | None = None) -> Cost:
    """Count a model's parameters and multiplications.

    Args:
        model: A Functional or Sequential model.
        input_shape: (height, width, channels), where the model leaves its size open.

    Returns:
        Its trainable `parameters`, and the `multiplications` for one image in its convolutions,
        its attention, and the dense layers that run at every position.

    Example:
        >>> wk.cost_of(wk.create_model("nin")).parameters
        968404
    """
    multiplications, head = 0, head_of(model)
    for call in Graph.of(model, input_shape).calls:
        if isinstance(layer := call.operation, CONVOLUTIONS):
            _, height, width, channels = call.result.shape
            per_pixel = sum(math.prod(w.shape) for w in layer.weights if "kernel" in w.name)
            reuse = channels if isinstance(layer, ChannelConv) and layer.shared else 1
            multiplications += height * width * per_pixel * reuse
        elif isinstance(layer, keras.layers.Dense) and layer is not head:
            positions = call.result.shape[1:-1]
            multiplications += math.prod([*positions, *layer.kernel.shape]) if positions else 0
        elif isinstance(layer, Attention):
            multiplications += 2 * math.prod(call.result.shape[1:]) * call.inputs[1].shape[1]
    return Cost(sum(math.prod(w.shape) for w in model.trainable_weights), multiplications)

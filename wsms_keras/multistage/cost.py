"""What a model costs to store and to run."""

import math
from typing import NamedTuple

import keras

from wsms_keras.layers import ChannelConv
from wsms_keras.multistage.graph import Graph

CONVOLUTIONS = (
    keras.layers.Conv2D | keras.layers.DepthwiseConv2D | keras.layers.SeparableConv2D | ChannelConv
)


class Cost(NamedTuple):
    parameters: int  # trainable, each shared one counted once
    multiplications: int  # in convolutions, for one image, as the WSMS-Net paper counts them


def cost_of(model: keras.Model, input_shape: tuple[int, ...] | None = None) -> Cost:
    """`input_shape` is needed only where the model leaves its size open."""
    multiplications = 0
    for call in Graph.of(model, input_shape).calls:
        if isinstance(layer := call.operation, CONVOLUTIONS):
            _, height, width, channels = call.result.shape
            per_pixel = sum(math.prod(w.shape) for w in layer.weights if "kernel" in w.name)
            reuse = channels if isinstance(layer, ChannelConv) and layer.shared else 1
            multiplications += height * width * per_pixel * reuse
    return Cost(sum(math.prod(w.shape) for w in model.trainable_weights), multiplications)

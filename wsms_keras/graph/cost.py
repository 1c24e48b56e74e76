"""What a model costs to store and to run."""

import math
from typing import NamedTuple

import keras

from wsms_keras.card import head_of
from wsms_keras.graph.tracing import Graph
from wsms_keras.layers import Attention, ChannelConv, Scout, Windows, scout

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
        its attention, and the dense layers that run at every position. A focus model's include
        its scout and every window.

    Example:
        >>> wk.cost_of(wk.create_model("nin")).parameters
        968404
    """
    parameters = sum(math.prod(w.shape) for w in model.trainable_weights)
    return Cost(parameters, _multiplications(Graph.of(model, input_shape), head_of(model)))


def multiplications_in(graph: Graph, shape: tuple[int, ...]) -> int:
    """For one picture, with the graph traced anew only if its input leaves the size open."""
    return _multiplications(graph if graph.input.shape[1:] == shape else graph.at(shape), None)


def _multiplications(graph: Graph, head: keras.Layer | None) -> int:
    multiplications, looks, scouting = 0, 1, 0
    for call in graph.calls:
        if isinstance(layer := call.operation, Scout):
            scouting = _scouting(layer)
        elif isinstance(layer, Windows):
            looks = 1 + call.inputs[-1].shape[1]
        elif isinstance(layer, CONVOLUTIONS):
            # A user's own layer may have left the size open, and then one pixel is counted.
            height, width, channels = (side or 1 for side in call.result.shape[1:])
            per_pixel = sum(math.prod(w.shape) for w in layer.weights if "kernel" in w.name)
            reuse = channels if isinstance(layer, ChannelConv) and layer.shared else 1
            multiplications += height * width * per_pixel * reuse
        elif isinstance(layer, keras.layers.Dense) and layer is not head:
            positions = [side or 1 for side in call.result.shape[1:-1]]
            multiplications += math.prod([*positions, *layer.kernel.shape]) if positions else 0
        elif isinstance(layer, Attention):
            multiplications += 2 * math.prod(call.result.shape[1:]) * call.inputs[1].shape[1]
    return scouting + looks * multiplications


def _scouting(layer: Scout) -> int:
    def trunk(tap: str, size: tuple[int, int]) -> int:
        part = keras.Model(layer.trunk.input, layer.trunk.output[tap])
        return _multiplications(Graph.of(part, (*size, 3)), None)

    for_a_cell = math.prod(layer.hidden.kernel.shape) + math.prod(layer.verdict.kernel.shape)
    top = (
        trunk("coarse", (scout.COARSEST,) * 2) + (scout.COARSEST // scout.STRIDE) ** 2 * for_a_cell
    )
    glances = sum(scout.CANDIDATES[: layer.levels]) * trunk("features", scout.GLANCE)
    return top * sum(4**level for level in range(layer.levels)) + glances

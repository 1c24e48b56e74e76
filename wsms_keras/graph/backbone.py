"""Read any classifier as a backbone: its preprocessing, its trunk and its resolution levels."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import keras
from keras import KerasTensor, layers

from wsms_keras.card import Card, class_count
from wsms_keras.errors import InputError
from wsms_keras.graph.tracing import HEAD_STARTS, Call, Graph, image_shape, sized
from wsms_keras.layers import Preprocess
from wsms_keras.models import parts


@dataclass(frozen=True)
class Backbone:
    name: str
    input_shape: tuple[Any, ...]
    preprocess: Preprocess | None  # the model's own first layer, if it is one of ours
    prelude: Graph  # its other rescaling and augmentation, which must run only once
    trunk: Graph
    level_ends: list[KerasTensor]
    neck: Graph  # what is left between the trunk and the pooling, such as a last BN and ReLU
    hidden: Graph  # the layers that a zoo model has between the pooling and its classifier
    classifier: Any  # the Dense layer that reads those, if the top is no more than that

    @classmethod
    def of(
        cls,
        model: keras.Model,
        input_shape: parts.Shape | None = None,
        cuts: Sequence[str] | None = None,
    ) -> "Backbone":
        shape = tuple(input_shape or image_shape(model))
        parts.check_input_shape(shape)
        graph = Graph.of(model, sized(shape))
        prelude, first = graph.prelude(), None
        start = prelude.output
        if prelude.calls and isinstance(prelude.calls[0].operation, Preprocess):
            first = prelude.calls[0].operation
            prelude = graph.between(prelude.calls[0].result, start)

        body = graph.between(start, graph.output)
        ends = _named_ends(body, cuts) or _found_ends(body)
        if not ends:
            raise InputError(f"{model.name} has no convolutional feature map to build stages on.")
        trunk = graph.between(start, ends[-1])
        for call in trunk.calls:
            _check_stageable(call.operation)
        top = _read_top(graph.between(ends[-1], graph.output))
        return cls(model.name, shape, first, prelude, trunk, ends, *top)


def has_top(model: keras.Model) -> bool:
    return len(model.outputs[0].shape) == 2 and not isinstance(model.layers[-1], HEAD_STARTS)


def classes_of(model: keras.Model, card: Card) -> parts.Classes:
    if not has_top(model):
        raise InputError(f"{model.name} has no classifier head. Pass classes=.")
    return card.classes or class_count(model)


def _named_ends(graph: Graph, cuts: Sequence[str] | None) -> list[KerasTensor]:
    by_name = {call.operation.name: call.outputs[0] for call in graph.calls}
    if cuts is None:
        return [x for name, x in by_name.items() if parts.BLOCK_END.fullmatch(name)]
    for name in cuts:
        if name not in by_name or len(by_name[name].shape) != 4:
            raise InputError(f"cuts names {name!r}, which is not a layer with a feature map.")
    sizes = [max(by_name[name].shape[1:3]) for name in cuts]
    if sizes != sorted(sizes, reverse=True):
        raise InputError(f"cuts must go from the largest map to the smallest, but have {sizes}.")
    return [by_name[name] for name in cuts]


def _found_ends(graph: Graph) -> list[KerasTensor]:
    """The last feature map of each resolution, preferring one that no shortcut bypasses."""
    bottlenecks = list(graph.bottlenecks())
    head = next((call for call in bottlenecks if _starts_head(call)), None)
    if head is not None:
        graph = graph.between(graph.input, head.inputs[0])
    if not graph.calls:
        return []

    def level(x: KerasTensor) -> int:  # "Valid" padding makes the ratio of sizes inexact.
        return math.floor(math.log2(max(graph.input.shape[1:3]) / max(x.shape[1:3])) + 0.3)

    ends = {}
    for calls in graph.calls, list(graph.bottlenecks()):
        for call in calls:
            x = call.outputs[0]
            if len(x.shape) == 4 and not isinstance(call.operation, layers.ZeroPadding2D):
                ends[level(x)] = x
    last = level(graph.output)
    return [ends[i] for i in sorted(ends) if i < last] + [graph.output]


def _read_top(top: Graph) -> tuple[Graph, Graph, Any]:
    """The neck, the hidden layers and the classifier."""
    pointwise = layers.BatchNormalization | layers.ReLU | layers.Activation
    calls = list(itertools.takewhile(lambda call: isinstance(call.operation, pointwise), top.calls))
    neck = Graph(top.input, calls, calls[-1].result if calls else top.input)
    rest = [call for call in top.calls[len(calls) :] if type(call.operation) is not layers.Dropout]
    kinds, hidden = [type(call.operation) for call in rest], Graph(top.input, [], top.input)
    if kinds[:1] + kinds[-1:] != [layers.GlobalAveragePooling2D, layers.Dense]:
        return neck, hidden, None
    if rest[-2].operation.name == parts.FEATURES:
        return neck, top.between(rest[0].result, rest[-2].result), rest[-1].operation
    return neck, hidden, rest[-1].operation if len(rest) == 2 else None


def _starts_head(call: Call) -> bool:
    return isinstance(call.operation, HEAD_STARTS) or len(call.outputs[0].shape) != 4


def _check_stageable(operation: Any) -> None:
    statistics = any(weight.name == "moving_mean" for weight in getattr(operation, "weights", ()))
    if statistics and not isinstance(operation, layers.BatchNormalization):
        raise InputError(
            f"Layer {operation.name} keeps a BatchNormalization inside it, where a stage cannot "
            "have its own. Build that block from plain layers, or as a Functional model."
        )
    if getattr(operation, "data_format", None) == "channels_first":
        raise InputError(f"Layer {operation.name} is channels-first. Stages need channels-last.")

"""Read any classifier as a backbone: its preprocessing, its trunk and its resolution levels."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
from keras import KerasTensor, layers

from wsms_keras.errors import InputError
from wsms_keras.layers import BatchNormalization, Preprocess
from wsms_keras.models import parts
from wsms_keras.multistage import conventions
from wsms_keras.multistage.graph import Call, Graph, copy_of, image_shape

DEFAULT_SIZE = 224
RESERVED_NAMES = ("images", "preprocess", "probabilities", "head_pool", "scores")
HEAD_STARTS = layers.Flatten | layers.GlobalAveragePooling2D | layers.GlobalMaxPooling2D


@dataclass(frozen=True)
class Backbone:
    name: str
    input_shape: tuple[Any, ...]
    preprocess: dict[str, Any]  # `Preprocess` arguments
    prelude: Graph  # the model's own rescaling and augmentation, which must run only once
    trunk: Graph
    level_ends: list[KerasTensor]
    neck: Graph  # what is left between the trunk and the pooling, such as a last BN and ReLU
    classifier: Any  # the Dense layer that reads the pooled neck, if the top is just that
    trained: bool

    @classmethod
    def of(
        cls,
        model: keras.Model,
        input_shape: parts.Shape | None = None,
        cuts: Sequence[str] | None = None,
        preprocess: conventions.Preprocessing = "auto",
    ) -> "Backbone":
        shape = tuple(input_shape or image_shape(model))
        parts.check_input_shape(shape)
        graph = Graph.of(model, (*(side or DEFAULT_SIZE for side in shape[:2]), shape[2]))
        start = _prelude_end(graph)
        prelude = graph.between(graph.input, start)
        settings = conventions.settings_for(graph, prelude, preprocess)
        if prelude.calls and isinstance(prelude.calls[0].operation, Preprocess):
            prelude = graph.between(prelude.calls[0].result, start)

        body = graph.between(start, graph.output)
        ends = _named_ends(body, cuts) or _found_ends(body)
        if not ends:
            raise InputError(f"{model.name} has no convolutional feature map to build stages on.")
        trunk = graph.between(start, ends[-1])
        for call in trunk.calls:
            _check_stageable(call.operation)
        neck, classifier = _read_top(graph.between(ends[-1], graph.output))
        return cls(
            model.name, shape, settings, prelude, trunk, ends, neck, classifier, is_trained(model)
        )

    def start(
        self, classes: parts.Classes, copies: "Copies", shape: parts.Shape
    ) -> tuple[KerasTensor, KerasTensor]:
        """A new model's raw input, and what the trunk expects in its place."""
        images = keras.Input(shape, name="images")
        first = Preprocess(
            **self.preprocess, class_names=parts.names_of(classes), name="preprocess"
        )
        return images, self.prelude.replay(first(images), copies.of)

    def start_classifier(self, dense: layers.Dense, same_classes: bool) -> None:
        """Zero `dense`, so that what was added has no say until training finds a use for it.

        For the same classes, its first rows become the backbone's own classifier.
        """
        kernel, bias = (np.zeros(weight.shape) for weight in dense.weights)
        if same_classes:
            own, *own_bias = self.classifier.get_weights()
            kernel[: len(own)], bias = own, bias + sum(own_bias)
        dense.set_weights([kernel, bias])


class Copies:
    """Makes each layer's copy for each of its owners, under a name that no other has."""

    def __init__(self, reserved: Sequence[str] = RESERVED_NAMES) -> None:
        self._made: dict[tuple[int, str], tuple[Any, Any]] = {}
        self._names = set(reserved)

    def of(self, operation: Any, owner: str = "", norm: type = BatchNormalization) -> Any:
        key = id(operation), owner
        if key not in self._made:
            name = owner + operation.name
            while name in self._names:
                name += "_"
            self._names.add(name)
            if type(operation) in (layers.BatchNormalization, BatchNormalization, norm):
                momentum = min(operation.momentum, parts.NORM_MOMENTUM)
                copy = copy_of(operation, norm, name=name, momentum=momentum)
            else:
                copy = copy_of(operation, name=name)
            self._made[key] = operation, copy
        return self._made[key][1]

    def take_weights(self) -> None:
        """Give the copies their originals' values, once the copies are built."""
        for original, copy in self._made.values():
            if getattr(original, "weights", None):
                copy.set_weights(original.get_weights())


def keeps_classes(model: keras.Model, classes: parts.Classes) -> bool:
    """Whether `classes` are the model's own: the same names, or just as many with no names."""
    own = classes_of(model)
    return parts.names_of(classes) in (None, own) and parts.count_of(classes) == parts.count_of(own)


def norms_of(model: keras.Model) -> list[layers.BatchNormalization]:
    inner = (
        norms_of(layer) if isinstance(layer, keras.Model) else [layer] for layer in model.layers
    )
    return [x for x in itertools.chain(*inner) if isinstance(x, layers.BatchNormalization)]


def is_trained(model: keras.Layer) -> bool:
    """Whether `model` has learnt anything: biases and moving means all start as constants."""
    return any(
        np.ptp(weight.numpy()) > 0
        for weight in model.weights
        if weight.name in ("moving_mean", "bias")
    )


def classes_of(model: keras.Model) -> parts.Classes:
    shape = model.outputs[0].shape
    if len(shape) != 2 or isinstance(model.layers[-1], HEAD_STARTS):
        raise InputError(f"{model.name} has no top that tells its classes. Pass classes=.")
    first = Preprocess.of(model)
    return list(first.class_names) if first and first.class_names else shape[-1]


def _prelude_end(graph: Graph) -> KerasTensor:
    """The last point before anything is learnt, pooled or padded."""
    first = next((i for i, call in enumerate(graph.calls) if _opens_trunk(call.operation)), 0)
    before = {id(call) for call in graph.calls[:first]}
    ends = [call.outputs[0] for call in graph.bottlenecks() if id(call) in before]
    return ends[-1] if ends else graph.input


def _opens_trunk(operation: Any) -> bool:
    if isinstance(operation, Preprocess | layers.Normalization):
        return False
    resizes = layers.ZeroPadding2D | layers.MaxPooling2D | layers.AveragePooling2D | HEAD_STARTS
    return isinstance(operation, resizes) or bool(getattr(operation, "weights", None))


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
    """The last feature map of each resolution, by choice one that nothing bypasses."""
    bottlenecks = list(graph.bottlenecks())
    head = next((call for call in bottlenecks if _starts_head(call)), None)
    if head is not None:
        graph = graph.between(graph.input, head.inputs[0])
    if not graph.calls:
        return []

    def level(x: KerasTensor) -> int:  # "Valid" padding leaves a map a little under its share.
        return math.floor(math.log2(max(graph.input.shape[1:3]) / max(x.shape[1:3])) + 0.3)

    ends = {}
    for calls in graph.calls, list(graph.bottlenecks()):
        for call in calls:
            x = call.outputs[0]
            if len(x.shape) == 4 and not isinstance(call.operation, layers.ZeroPadding2D):
                ends[level(x)] = x
    last = level(graph.output)
    return [ends[i] for i in sorted(ends) if i < last] + [graph.output]


def _read_top(top: Graph) -> tuple[Graph, Any]:
    pointwise = layers.BatchNormalization | layers.ReLU | layers.Activation
    neck = list(itertools.takewhile(lambda call: isinstance(call.operation, pointwise), top.calls))
    rest = [c.operation for c in top.calls[len(neck) :] if type(c.operation) is not layers.Dropout]
    linear = [type(operation) for operation in rest] == [
        layers.GlobalAveragePooling2D,
        layers.Dense,
    ]
    return Graph(top.input, neck, neck[-1].result if neck else top.input), (
        linear and rest[1]
    ) or None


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

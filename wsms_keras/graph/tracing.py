"""A Keras model as a flat list of calls, which can be read, cut and run again."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
from keras import KerasTensor, layers

from wsms_keras.errors import InputError
from wsms_keras.graph.avx2 import avoid_batch_of_one
from wsms_keras.layers import JointBatchNormalization, Preprocess

DEFAULT_SIZE = 224
HEAD_STARTS = layers.Flatten | layers.GlobalAveragePooling2D | layers.GlobalMaxPooling2D


@dataclass(frozen=True)
class Call:
    """One use of a layer, or of a bare operation."""

    operation: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    result: Any

    @property
    def inputs(self) -> list[KerasTensor]:
        return _tensors((self.args, self.kwargs))

    @property
    def outputs(self) -> list[KerasTensor]:
        return _tensors(self.result)

    def run(self, operation: Any, values: dict[int, Any], call: Any = None) -> Any:
        """Call `operation` with this call's arguments, each tensor looked up by id in `values`."""
        args, kwargs = keras.tree.map_structure(
            lambda x: values[id(x)] if isinstance(x, KerasTensor) else x, (self.args, self.kwargs)
        )
        return (call or _apply)(operation, *args, **kwargs)

    def store(self, result: Any, values: dict[int, Any]) -> None:
        values.update(zip(map(id, self.outputs), keras.tree.flatten(result), strict=True))


@dataclass(frozen=True)
class Graph:
    """Calls in an order in which they can run, from one input to one output."""

    input: KerasTensor
    calls: list[Call]
    output: KerasTensor

    @classmethod
    def of(cls, model: keras.Model, input_shape: Sequence[int | None] | None = None) -> "Graph":
        """Trace `model`, opening nested models. With `input_shape`, as if that were its input."""
        shape = tuple(input_shape or image_shape(model))
        calls: list[Call] = []

        def record(operation: Any, *args: Any, **kwargs: Any) -> Any:
            return _record(calls, operation, *args, **kwargs)

        def record_opened(operation: Any, *args: Any, **kwargs: Any) -> Any:
            if not _is_graph(operation):
                return record(operation, *args, **kwargs)
            x = _tensors((args, kwargs))[0]
            return cls.of(operation, x.shape[1:]).replay(x, call=record)

        if isinstance(model, keras.Sequential):
            x = source = keras.Input(shape)
            for layer in model.layers:
                x = record_opened(layer, x)
            return cls(source, calls, x)

        twin = keras.models.clone_model(uncompiled(model), None, lambda x: x, call_function=record)
        graph = cls(twin.inputs[0], calls, twin.outputs[0])
        if shape == graph.input.shape[1:] and not any(_is_graph(c.operation) for c in calls):
            return graph
        # A second pass, since Keras would refuse the twin if two nested layers had one name.
        source, calls = keras.Input(shape), []
        return cls(source, calls, graph.replay(source, call=record_opened))

    def at(self, shape: Sequence[int | None]) -> "Graph":
        """The same calls on pictures of another shape."""
        source, calls = keras.Input(tuple(shape)), list[Call]()
        return Graph(source, calls, self.replay(source, call=functools.partial(_record, calls)))

    def replay(
        self,
        x: Any,
        swap: Callable[[Any], Any] = lambda operation: operation,
        call: Callable[..., Any] | None = None,
    ) -> Any:
        """Run the graph on `x`, with `swap(operation)` in each operation's place."""
        return self.values(x, swap, call)[id(self.output)]

    def values(
        self,
        x: Any,
        swap: Callable[[Any], Any] = lambda operation: operation,
        call: Callable[..., Any] | None = None,
    ) -> dict[int, Any]:
        """`replay`, which gives the value of every tensor, by its id."""
        values = {id(self.input): x}
        for step in self.calls:
            step.store(step.run(swap(step.operation), values, call), values)
        return values

    def infer(
        self, x: Any, swap: Callable[[Any], Any] = lambda operation: operation
    ) -> dict[int, Any]:
        """`values` for a real batch. Left to itself, a layer such as `RandomFlip` would augment."""

        def call(operation: Any, *args: Any, **kwargs: Any) -> Any:
            is_layer = isinstance(operation, keras.Layer)
            return operation(*args, **kwargs | ({"training": False} if is_layer else {}))

        return self.values(x, swap, call)

    def run(self, x: np.ndarray) -> np.ndarray:
        """The graph's output for a batch, without compiling it."""

        def output_for(batch: np.ndarray) -> Any:
            return self.infer(keras.ops.convert_to_tensor(batch, "float32"))[id(self.output)]

        result = avoid_batch_of_one(output_for, x)
        return keras.ops.convert_to_numpy(keras.ops.cast(result, "float32"))

    def prelude(self) -> "Graph":
        """The rescaling and augmentation that come before anything is learnt, pooled or padded."""
        first = next((i for i, call in enumerate(self.calls) if _opens_trunk(call.operation)), 0)
        before = {id(call) for call in self.calls[:first]}
        ends = [call.outputs[0] for call in self.bottlenecks() if id(call) in before]
        return self.between(self.input, ends[-1] if ends else self.input)

    def between(self, source: KerasTensor, output: KerasTensor) -> "Graph":
        """The calls that lead from `source` to `output`."""
        needed, kept = {id(output)} - {id(source)}, []
        for call in reversed(self.calls):
            if needed.intersection(map(id, call.outputs)):
                kept.append(call)
                needed.update(id(x) for x in call.inputs if x is not source)
        return Graph(source, kept[::-1], output)

    def level_by_level(self) -> "Graph":
        """With each joint normalisation as one call for each level, as it acts at inference."""
        calls = []
        for call in self.calls:
            if isinstance(call.operation, JointBatchNormalization):
                pairs = zip(call.inputs, call.outputs, strict=True)
                calls += [Call(call.operation, (x,), {}, y) for x, y in pairs]
            else:
                calls.append(call)
        return Graph(self.input, calls, self.output)

    def bottlenecks(self) -> Iterator[Call]:
        """The calls whose output is all that the rest of the graph reads."""
        last_use = {id(x): i for i, call in enumerate(self.calls) for x in call.inputs}
        reach = last_use.get(id(self.input), 0)
        for i, call in enumerate(self.calls):
            if reach <= i and len(call.outputs) == 1:
                yield call
            reach = max(reach, *(last_use.get(id(x), i) for x in call.outputs))


def image_shape(model: keras.Model) -> tuple[Any, ...]:
    """The shape of `model`'s one input, which must be a channels-last image."""
    if not _is_graph(model):
        raise InputError(
            f"{getattr(model, 'name', model)!r} is not a Functional or Sequential model with one "
            "input and one output, so its graph cannot be read. Build it from one keras.Input."
        )
    shape = tuple(model.inputs[0].shape[1:])
    if len(shape) != 3 or shape[-1] is None:
        raise InputError(f"{model.name} takes {shape}, not images of (height, width, channels).")
    return shape


def sized(shape: Sequence[Any]) -> tuple[Any, ...]:
    """`shape` with a usual size in place of an open one."""
    return (*(side or DEFAULT_SIZE for side in shape[:2]), shape[2])


def uncompiled(model: keras.Model) -> keras.Model:
    """The same layers as a plain Functional model, with no optimiser."""
    return keras.Model(model.inputs[0], model.outputs[0], name=model.name)


def _opens_trunk(operation: Any) -> bool:
    if isinstance(operation, Preprocess | layers.Normalization):
        return False
    resizes = layers.ZeroPadding2D | layers.MaxPooling2D | layers.AveragePooling2D | HEAD_STARTS
    return isinstance(operation, resizes) or bool(getattr(operation, "weights", None))


def _is_graph(model: Any) -> bool:
    return (
        isinstance(model, keras.Sequential | keras.Function)
        and len(getattr(model, "inputs", ())) == len(getattr(model, "outputs", ())) == 1
    )


def _record(calls: list[Call], operation: Any, *args: Any, **kwargs: Any) -> Any:
    calls.append(Call(operation, args, kwargs, _apply(operation, *args, **kwargs)))
    return calls[-1].result


def _apply(operation: Any, *args: Any, **kwargs: Any) -> Any:
    try:
        result = operation(*args, **kwargs)
    except ValueError as error:
        raise InputError(f"Layer {operation.name} cannot run here: {error}") from error
    if any(side is not None and side < 1 for x in _tensors(result) for side in x.shape[1:]):
        raise InputError(f"Layer {operation.name} cannot run here: no pixel is left after it.")
    return result


def _tensors(structure: Any) -> list[KerasTensor]:
    return [x for x in keras.tree.flatten(structure) if isinstance(x, KerasTensor)]

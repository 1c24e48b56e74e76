"""What a classifier works out on the way to its answer: its features, and where it looked."""

import functools
import weakref
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import KerasTensor, ops

from wsms_keras.graph.tracing import Graph
from wsms_keras.layers import Vote

Tapped = Callable[[np.ndarray], dict[str, np.ndarray]]

_compiled: "weakref.WeakKeyDictionary[keras.Model, tuple[Any, Tapped]]"
_compiled = weakref.WeakKeyDictionary()


def taps_of(graph: Graph) -> dict[str, KerasTensor]:
    """The "scores" and the "features" that they come from, and a focus model's other findings."""
    if isinstance((last := graph.calls[-1]).operation, Vote):
        others = {name: x for name, x in last.result.items() if x is not graph.output}
        return {"scores": graph.output, **others}
    return {"scores": graph.output, "features": features_in(graph)}


def features_in(graph: Graph) -> KerasTensor:
    """What the last layer with a kernel reads. It may be a map."""
    heads = [call for call in graph.calls if hasattr(call.operation, "kernel")]
    return heads[-1].inputs[0] if heads else graph.output


def as_vectors(features: Any) -> Any:
    return ops.mean(features, tuple(range(1, len(features.shape) - 1)))


def tapped(model: keras.Model) -> Tapped:
    """A function from a batch to `taps_of` the model. It follows changes to the weights."""
    # These are what `set_multi_label` changes.
    ending = [getattr(model.layers[-1], name, None) for name in ("activation", "multi_label")]
    if model not in _compiled or _compiled[model][0] != ending:
        _compiled[model] = ending, _compile(Graph.of(model))
    return _compiled[model][1]


def _compile(graph: Graph) -> Tapped:
    taps = taps_of(graph)

    def run(images: Any) -> dict[str, Any]:
        values = graph.infer(images)
        found = {name: ops.cast(values[id(x)], "float32") for name, x in taps.items()}
        return found | {"features": as_vectors(found["features"])}

    return compiled(run, graph.input.shape[1:])


def compiled(function: Callable[[Any], Any], shape: tuple[int | None, ...]) -> Callable[..., Any]:
    """`function` of a float32 batch of this shape, from an array to arrays."""

    @functools.cache
    def traced() -> Callable[[Any], Any]:
        if keras.backend.backend() != "tensorflow":
            return function
        import tensorflow as tf

        # It is traced once, however many sizes of picture come.
        spec = tf.TensorSpec((None, *shape))
        return tf.function(function, autograph=False).get_concrete_function(spec)

    return lambda images: keras.tree.map_structure(
        ops.convert_to_numpy, traced()(ops.convert_to_tensor(images, "float32"))
    )

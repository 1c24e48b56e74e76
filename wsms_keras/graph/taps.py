"""What a classifier works out on the way to its answer: its features, and where it looked."""

import functools
from collections.abc import Callable
from typing import Any

import keras
from keras import KerasTensor, ops

from wsms_keras.graph.avx2 import avoid_batch_of_one
from wsms_keras.graph.tracing import Graph
from wsms_keras.layers import Vote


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


def compiled(
    function: Callable[[Any], Any], shape: tuple[int | None, ...], fast_alone: bool = False
) -> Callable[..., Any]:
    """`function` of a float32 batch of this shape, from an array to arrays.

    `fast_alone` says that it needs no `avoid_batch_of_one`.
    """

    @functools.cache
    def traced() -> Callable[[Any], Any]:
        if keras.backend.backend() != "tensorflow":
            return function
        import tensorflow as tf

        # It is traced once, however many sizes of picture come.
        spec = tf.TensorSpec((None, *shape))
        return tf.function(function, autograph=False).get_concrete_function(spec)

    def run(images: Any) -> Any:
        found = traced()(ops.convert_to_tensor(images, "float32"))
        return keras.tree.map_structure(ops.convert_to_numpy, found)

    return run if fast_alone else functools.partial(avoid_batch_of_one, run)

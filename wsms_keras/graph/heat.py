"""Where in a picture a classifier found the evidence for its answer."""

import weakref
from typing import Any

import keras
import numpy as np
from keras import KerasTensor, ops

from wsms_keras.graph.avx2 import avoid_batch_of_one
from wsms_keras.graph.tracing import Graph
from wsms_keras.layers import Tokens

_traced: "weakref.WeakKeyDictionary[keras.Model, tuple[Any, Any]]" = weakref.WeakKeyDictionary()


def heat_maps(
    model: keras.Model, images: np.ndarray, classes: np.ndarray, are_logits: bool
) -> np.ndarray | None:
    """(images, rows, columns) from 0 to 1. None if the model has no map, or TensorFlow is absent.

    It is each of the last feature maps times its gradient, summed over the channels (HiResCAM,
    Draelos and Carin, 2020). For a transformer, those are the last block's keys and values.
    """
    if keras.backend.backend() != "tensorflow":
        return None
    key = images.shape[1:], are_logits, getattr(model.layers[-1], "activation", None)
    if model not in _traced or _traced[model][0] != key:
        _traced[model] = key, _trace(Graph.of(model, images.shape[1:]), are_logits)
    if (evidence_for := _traced[model][1]) is None:
        return None
    batches = np.asarray(images, "float32"), np.asarray(classes, "int32")
    heat = np.maximum(avoid_batch_of_one(evidence_for, *batches), 0)
    return heat / (heat.max(axis=(1, 2), keepdims=True) + 1e-30)


def _trace(graph: Graph, are_logits: bool) -> Any:
    import tensorflow as tf

    def evidence_for(images: Any, classes: Any) -> Any:
        values = graph.infer(images)
        scores = ops.cast(values[id(graph.output)], "float32")
        if scores.shape[-1] == 1:
            scores = ops.concatenate([-scores if are_logits else 1 - scores, scores], axis=1)
        logits = scores if are_logits else ops.log(scores + 1e-30)
        # Its lead over the other classes, unlike a probability, keeps its gradient when it is sure.
        lead = tf.gather(logits, classes, batch_dims=1) - ops.mean(logits, axis=1)
        sources = [values[id(each)] for each in maps]
        gradients = tf.gradients(lead, sources, unconnected_gradients="zero")
        evidence = [
            _as_map(ops.sum(ops.cast(source * gradient, "float32"), axis=-1), graph)
            for source, gradient in zip(sources, gradients, strict=True)
        ]
        size = max(tuple(each.shape[1:]) for each in evidence)
        return tf.add_n([ops.image.resize(each[..., None], size) for each in evidence])[..., 0]

    if not (maps := _last_maps(graph)):
        return None
    specs = tf.TensorSpec((None, *graph.input.shape[1:])), tf.TensorSpec([None], tf.int32)
    return tf.function(evidence_for, autograph=False).get_concrete_function(*specs)


def _last_maps(graph: Graph) -> list[KerasTensor]:
    """The tensors with places, from which no other such tensor is worked out."""
    has_tokens = any(isinstance(call.operation, Tokens) for call in graph.calls)

    def has_places(x: KerasTensor) -> bool:
        is_map = len(x.shape) == 4 or (len(x.shape) == 3 and has_tokens)
        return is_map and np.prod(x.shape[1:-1]) > 1

    maps, feeds_a_map = [], set[int]()
    for call in reversed(graph.calls):
        maps += [x for x in call.outputs if has_places(x) and id(x) not in feeds_a_map]
        if any(has_places(x) or id(x) in feeds_a_map for x in call.outputs):
            feeds_a_map.update(map(id, call.inputs))
    return maps


def _as_map(evidence: Any, graph: Graph) -> Any:
    if len(evidence.shape) == 3:
        return evidence
    patches = next(call.inputs[0] for call in graph.calls if isinstance(call.operation, Tokens))
    return ops.reshape(evidence[:, 1:], (-1, *patches.shape[1:3]))

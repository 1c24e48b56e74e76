"""What a model's weights show of its training."""

import hashlib
from collections.abc import Iterable

import keras
import numpy as np

from wsms_keras.card import layers_in

CONSTANT = keras.initializers.Zeros | keras.initializers.Ones | keras.initializers.Constant


def has_learnt(layer: keras.Layer) -> bool | None:
    """Whether a weight has left the constant that it started as. None if none started as one."""
    verdict = None
    for weight in layer.weights:
        start = getattr(layer, f"{weight.name}_initializer", None)
        if isinstance(start, CONSTANT):
            if not np.allclose(weight.numpy(), np.array(start((), weight.dtype)), 1e-6, 0):
                return True
            verdict = False
    return verdict


def is_trained(model: keras.Model) -> bool:
    verdict = None
    for layer in layers_in(model):
        if (own := has_learnt(layer)) is not None:
            if own:
                return True
            verdict = False
    return any(map(_has_moved, layers_in(model))) if verdict is None else False


def learnt_layers(model: keras.Model) -> list[keras.Layer]:
    """The layers that are not as they started. A bare kernel goes by the next layer's verdict."""
    learnt, verdict = [], None
    for layer in reversed([layer for layer in layers_in(model) if layer.weights]):
        own = has_learnt(layer)
        verdict = verdict if own is None else own
        if _has_moved(layer) if verdict is None else verdict:
            learnt.append(layer)
    return learnt[::-1]


def digest_of(layers: Iterable[keras.Layer]) -> str:
    digest = hashlib.sha256()
    for layer in layers:
        for weight in layer.weights:
            digest.update(weight.numpy().tobytes())
    return digest.hexdigest()[:16]


def _has_moved(layer: keras.Layer) -> bool:
    """Keras's random initialisers repeat their draw, so a fresh kernel can be recognised."""
    kernel, start = getattr(layer, "kernel", None), getattr(layer, "kernel_initializer", None)
    if kernel is None or start is None:
        return False
    return not np.array_equal(np.array(kernel), np.array(start(kernel.shape)))

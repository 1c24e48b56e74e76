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
            value = getattr(start, "value", float(isinstance(start, keras.initializers.Ones)))
            if not (np.abs(weight.numpy() - value) <= 1e-6 * np.abs(value)).all():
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
    """The layers that are not as they started."""
    verdicts = ((layer, has_learnt(layer)) for layer in layers_in(model))
    return [
        layer for layer, verdict in verdicts if verdict or (verdict is None and _has_moved(layer))
    ]


def digest_of(layers: Iterable[keras.Layer]) -> str:
    digest = hashlib.sha256()
    for layer in layers:
        for weight in layer.weights:
            digest.update(weight.numpy().tobytes())
    return digest.hexdigest()[:16]


def _has_moved(layer: keras.Layer) -> bool:
    """Keras's random initialisers repeat their draw, so a fresh kernel can be recognised."""
    kernel = getattr(layer, "kernel", None)
    start = getattr(layer, "kernel_initializer", getattr(layer, "depthwise_initializer", None))
    if kernel is None or start is None:
        return False
    return not np.array_equal(np.array(kernel), np.array(start(kernel.shape)))

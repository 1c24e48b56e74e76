"""Whole copies of a classifier."""

from typing import Any

import keras

from wsms_keras.layers import Preprocess
from wsms_keras.multistage.graph import Graph, copy_of, image_shape, uncompiled


def self_describing(model: keras.Model) -> keras.Model:
    """`model` if it has a `Preprocess` layer, or else the same behind a neutral one."""
    if Preprocess.of(model):
        return model
    images = keras.Input(image_shape(model), name="images")
    return keras.Model(images, model(Preprocess(name="preprocess")(images)), name=model.name)


def clone(model: keras.Model, precision: str | None = None) -> keras.Model:
    """An uncompiled copy, with the same weights in the same order.

    With `precision`, every layer computes in it but the first and the last.
    """
    ends = Preprocess.of(model), Graph.of(model).calls[-1].operation if precision else None

    def copy(operation: Any) -> Any:
        if precision and isinstance(operation, keras.Layer) and operation not in ends:
            return copy_of(operation, name=operation.name, dtype=precision)
        return copy_of(operation, name=operation.name)

    twin = keras.models.clone_model(uncompiled(model), clone_function=copy, recursive=True)
    twin.set_weights(model.get_weights())
    return twin

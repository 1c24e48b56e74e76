"""Copies of layers and of whole models."""

import inspect
from collections.abc import Sequence
from typing import Any

import keras
from keras import layers

from wsms_keras.card import head_of
from wsms_keras.errors import InputError
from wsms_keras.graph.tracing import Graph, uncompiled
from wsms_keras.layers import BatchNormalization, Preprocess
from wsms_keras.models import parts

RESERVED_NAMES = ("images", "preprocess", "probabilities", "head_pool", "scores")
USUAL = {"name", "trainable", "dtype"}


def copy_of(operation: Any, kind: Any = None, **changes: Any) -> Any:
    """A new operation, with no weights yet, configured as `operation` is but for `changes`."""
    if isinstance(operation, layers.Lambda):  # Its config would lose the function's globals.
        return layers.Lambda(operation.function, arguments=operation.arguments, **changes)
    if type(operation) is layers.LayerNormalization and operation.built:
        # Building turns its axis into a number, which is wrong on a map where it met a vector.
        is_last = list(operation.axis) == [len(operation.input.shape) - 1]
        changes = {"axis": -1} | changes if is_last else changes
    if not is_custom(operation):
        return (kind or type(operation)).from_config(operation.get_config() | changes)
    try:
        config, accepted = operation.get_config(), inspect.getfullargspec(operation.__init__)
        if not accepted.varkw:  # A user's constructor may take none of Keras's usual arguments.
            config = {k: v for k, v in config.items() if k not in USUAL - {*accepted.args}}
        copy = type(operation).from_config(config)
    except (NotImplementedError, TypeError) as error:
        raise InputError(
            f"Layer {operation.name} cannot be copied, since its get_config() does not rebuild "
            f"it. Make that return the arguments of {type(operation).__name__}(). {error}"
        ) from error
    for key, value in ({"trainable": operation.trainable} | changes).items():
        setattr(copy, "dtype_policy" if key == "dtype" else key, value)
    return copy


def is_custom(operation: Any) -> bool:
    package = type(operation).__module__.partition(".")[0]
    return isinstance(operation, keras.Layer) and package not in ("keras", "wsms_keras")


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


def clone(model: keras.Model, precision: str | None = None) -> keras.Model:
    """An uncompiled copy, with the same weights in the same order.

    With a mixed `precision`, every layer computes in it but the first and the last.
    """
    is_mixed = precision not in (None, "float32")
    ends = (Preprocess.of(model), Graph.of(model).calls[-1].operation) if is_mixed else ()

    def copy(operation: Any) -> Any:
        if precision and isinstance(operation, keras.Layer) and operation not in ends:
            return copy_of(operation, name=operation.name, dtype=precision)
        return copy_of(operation, name=operation.name)

    twin = keras.models.clone_model(uncompiled(model), clone_function=copy, recursive=True)
    twin.set_weights(model.get_weights())
    return twin


def features_of(model: keras.Model) -> keras.Model | None:
    """`model` up to its last layer, if that is a dense one on a vector. They share layers."""
    head = head_of(model)
    if head is not model.layers[-1] or type(head) is not layers.Dense or not head.use_bias:
        return None
    features = head.input  # of its first call, which is the one in `model`
    is_vector = len(features.shape) == 2
    return keras.Model(model.inputs[0], features, name=model.name) if is_vector else None

"""Whole copies of a classifier."""

from typing import Any

import keras

from wsms_keras.errors import InputError
from wsms_keras.layers import Preprocess
from wsms_keras.models import parts
from wsms_keras.multistage.backbone import Copies, classes_of, keeps_classes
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


def with_classes(
    model: keras.Model,
    classes: parts.Classes | None = None,
    input_shape: parts.Shape | None = None,
) -> keras.Model:
    """Return a copy of a trained classifier to fine-tune on other classes, or at another size.

    For other classes its last layer starts again. `input_shape` may leave out the channels,
    which cannot change. `model` is left unchanged.
    """
    model = self_describing(model)
    graph, copies = Graph.of(model), Copies(reserved=())
    classes = classes_of(model) if classes is None else classes
    last = max(i for i, call in enumerate(graph.calls) if hasattr(call.operation, "kernel"))
    fresh = {}
    if not keeps_classes(model, classes):
        fresh = {id(c.operation): copy_of(c.operation) for c in graph.calls[last + 1 :]}
        old = graph.calls[last].operation
        count = parts.count_of(classes)
        # A dense layer can start at zero, so that no random gradient reaches the features.
        zero = {"units": count, "kernel_initializer": "zeros"}
        changes = zero if isinstance(old, keras.layers.Dense) else {"filters": count}
        fresh[id(old)] = copy_of(old, trainable=True, **changes)

    first = Preprocess.of(model)
    assert first
    shape = (*(input_shape or image_shape(model)), graph.input.shape[-1])[:3]
    parts.check_input_shape(shape)
    images = keras.Input(shape, name="images")
    if images.shape[-1] != graph.input.shape[-1]:
        raise InputError(
            f"{model.name} takes {graph.input.shape[-1]} channels, not {images.shape[-1]}. Keep "
            "that number: grey and RGB images are converted to suit the model."
        )
    fresh[id(first)] = copy_of(
        first,
        mean=first.mean.numpy(),
        std=first.std.numpy(),
        class_names=parts.names_of(classes),
        trained_on=None,  # It is about to meet other images.
    )
    scores = graph.replay(images, lambda op: fresh.get(id(op)) or copies.of(op))
    copies.take_weights()
    return keras.Model(images, scores, name=model.name)

"""The one place where a model's card is read, and where a model from elsewhere gets one."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any

import keras
import numpy as np

from wsms_keras.card import (
    OUTPUTS,
    RAW,
    Card,
    Pixels,
    attach,
    class_count,
    ends_of,
    head_of,
    stored_card,
)
from wsms_keras.errors import InputError, check_choice, check_count
from wsms_keras.graph import conventions, format1
from wsms_keras.graph.copying import clone
from wsms_keras.graph.learning import digest_of, has_learnt, is_trained
from wsms_keras.graph.tracing import Graph, image_shape, sized
from wsms_keras.layers import Preprocess
from wsms_keras.models import parts

PixelsLike = Sequence[float] | Callable[[Any], Any]
IMAGENET_CLASSES = 1000


def card_of(model: keras.Model) -> Card:
    """Return what a classifier says of itself, or what the graph of one from elsewhere proves.

    Args:
        model: Any Keras image classifier.

    Returns:
        Its `Card`. If its input range or output type is unknown, an `InputError` says how to
        declare it.

    Example:
        >>> wk.card_of(wk.create_model("nin", ["cat", "dog"])).classes
        ('cat', 'dog')
    """
    _check_is_classifier(model)
    return _settled(model, read_card(model))


def as_classifier(
    model: keras.Model,
    classes: Sequence[str] | None = None,
    pixels: PixelsLike | None = None,
    output: str | None = None,
    *,
    size: int | Sequence[int] | None = None,
    white: int | None = None,
    multi_label: bool | None = None,
) -> keras.Model:
    """Declare what a Keras model takes and gives, where its graph does not prove it.

    Args:
        model: A Functional or Sequential image classifier. It is left unchanged.
        classes: The names of its outputs, in order. A single output takes two names, and is the
            probability of the second.
        pixels: The values that it takes for black and white, such as (0, 1), (-1, 1) or (0, 255),
            or its `preprocess_input` function.
        output: "softmax", "sigmoid" or "logits".
        size: A side or (height, width) for pictures, where the model's input leaves it open.
        white: The value that is white in pictures of more than 8 bits, such as 4095.
        multi_label: Whether a picture may have any number of the classes.

    Returns:
        A copy that takes raw 0–255 pixels, gives the same outputs, and carries its card.

    Example:
        >>> top = [keras.layers.Flatten(), keras.layers.Dense(1, activation="sigmoid")]
        >>> model = keras.Sequential([keras.Input((8, 8, 3)), *top])
        >>> mine = wk.as_classifier(model, classes=["cat", "dog"], pixels=(0, 1), output="sigmoid")
        >>> len(wk.predict(mine, np.zeros((8, 8, 3), "uint8"))[0]["probabilities"])
        2
    """
    _check_is_classifier(model)
    card = read_card(model)
    if classes is not None:
        card = card.but(classes=_declared_classes(model, classes), numbered=False, renamable=False)
    if pixels is not None:
        declared = _declared_pixels(pixels, image_shape(model)[-1])
        if Preprocess.of(model) and declared != RAW:
            raise InputError(f"{model.name} takes raw pixels already. Leave out pixels=.")
        card = card.but(pixels=declared)
    if output is not None:
        check_choice("output", output, OUTPUTS)
        card = card.but(output=output)
    if size is not None:
        card = card.but(size=_declared_size(model, size))
    if white is not None:
        check_count("white", white)
        card = card.but(white=int(white))
    if multi_label is not None:
        card = card.but(multi_label=multi_label)
    card = _settled(model, card)
    if card.multi_label and card.output == "softmax":
        raise InputError(f"{model.name} ends in a softmax, so it gives one label for a picture.")
    return attach(clone(behind_preprocess(model, card)), card.but(pixels=RAW))


def read_card(model: keras.Model) -> Card:
    """`card_of` any model, a bare backbone too. Unknown fields are None."""
    card = stored_card(model) or format1.card_of(model)
    if card is None:
        card = _inherited(model)
    elif card.ends != ends_of(model) or len(card.classes or ()) not in (0, class_count(model)):
        same_count = len(card.classes or ()) == class_count(model)
        same_head = same_count and card.ends[0] == ends_of(model)[0]
        card = (card if same_head else card.without_classes()).but(output=None)
    if not card.fitted or card.fitted != digest_of([head_of(model)]):
        card = card.but(fitted=None, familiar=None)
    card = card.but(trained=bool(card.fitted) or is_trained(model))
    if None not in (size := image_shape(model)[:2]):
        card = card.but(size=size)
    if card.pixels is None or card.output is None:
        graph = Graph.of(model, sized(image_shape(model)))
        card = card.but(pixels=card.pixels or _read_pixels(model, graph, card.trained))
        if card.output is None and len(graph.output.shape) == 2:
            card = _with_output(card, model, graph)
    return card


def pixels_for_copy(
    model: keras.Model, card: Card, keeps_answers: bool, after_augmentation: bool = False
) -> Pixels:
    """What the layers of `model` should be given, inside a model that takes raw pixels."""
    if card.pixels is not None:
        return card.pixels
    graph = Graph.of(model, sized(image_shape(model)))
    if documented := _documented_pixels(model, graph, after_augmentation):
        return documented
    if not card.trained:
        return RAW
    if keeps_answers and not conventions.ignores_range(graph):
        raise _unknown_range_error(model)
    warnings.warn(
        f"{model.name} does not show what range its input has, so it gets 0–255. If it was "
        "trained on another, declare that with wk.as_classifier, or with preprocess=.",
        stacklevel=4,
    )
    return RAW


def behind_preprocess(model: keras.Model, card: Card) -> keras.Model:
    """`model` if it has a `Preprocess` layer, or else its very layers behind a new one."""
    if Preprocess.of(model):
        return model
    images = keras.Input(image_shape(model), name="images")
    first = Preprocess(**asdict(card.pixels or RAW), name="preprocess")
    wrapped = keras.Model(images, model(first(images)), name=model.name)
    return attach(wrapped, card.but(pixels=RAW))


def _settled(model: keras.Model, card: Card) -> Card:
    if card.pixels is None:
        graph = Graph.of(model, sized(image_shape(model)))
        if card.trained and not conventions.ignores_range(graph):
            raise _unknown_range_error(model)
        card = card.but(pixels=RAW)
    if card.output is None:
        raise InputError(
            f"The last layer of {model.name} does not show what its outputs mean. Declare that: "
            f"model = wk.as_classifier(model, output=...), with one of {', '.join(OUTPUTS)}."
        )
    return card


def _unknown_range_error(model: keras.Model) -> InputError:
    return InputError(
        f"{model.name} is trained, and has no layer that shows what range its input had. Declare "
        "that: model = wk.as_classifier(model, pixels=(0, 1)), or (0, 255), (-1, 1) or its "
        "preprocess_input function. For the command line, save that model."
    )


def _inherited(model: keras.Model) -> Card:
    """What a model knows from models with cards inside it."""
    card = Card(pixels=None, output=None)
    for inner in (layer for layer in model.layers if isinstance(layer, keras.Model)):
        known = stored_card(inner) or format1.card_of(inner) or _inherited(inner)
        if known.classes or known.pictures:
            same_count = class_count(inner) == class_count(model)
            same_head = same_count and head_of(inner) is head_of(model)
            card = (known if same_head else known.without_classes()).but(
                pixels=None, output=None, family=None, backbone=None, transforms=()
            )
    return card


def _read_pixels(model: keras.Model, graph: Graph, trained: bool) -> Pixels | None:
    return conventions.proven_pixels(graph) or (
        _documented_pixels(model, graph) if trained else None
    )


def _documented_pixels(
    model: keras.Model, graph: Graph, after_augmentation: bool = False
) -> Pixels | None:
    # A top that its user has trained was fitted to whatever they gave the backbone.
    head = head_of(model)
    own_top = isinstance(head, keras.layers.Dense) and len(graph.output.shape) == 2
    retrained = own_top and head.units != IMAGENET_CLASSES and has_learnt(head)
    clipped = not after_augmentation and conventions.augments_raw_pixels(graph.prelude())
    return None if retrained or clipped else conventions.application_pixels(graph)


def _with_output(card: Card, model: keras.Model, graph: Graph) -> Card:
    output, loss = conventions.proven_output(graph), getattr(model, "loss", None)
    binary = isinstance(loss, keras.losses.BinaryCrossentropy) and loss.from_logits
    if binary and output in (None, "logits"):  # Each output is the logit of a class of its own.
        return card.but(output="logits", multi_label=graph.output.shape[-1] > 1)
    return card.but(output=output)


def _check_is_classifier(model: keras.Model) -> None:
    if not isinstance(model, keras.Model):
        raise InputError(f"A {type(model).__name__} is not a Keras model.")
    tensors = (*getattr(model, "inputs", ()), *getattr(model, "outputs", ()))
    if [len(x.shape) for x in tensors] != [4, 2]:
        raise InputError(
            f"{model.name} is not an image classifier. It must be a built Functional or "
            "Sequential model that takes one batch of images and gives a score for each class."
        )


def _declared_classes(model: keras.Model, classes: Sequence[str]) -> list[str]:
    names = parts.names_of(classes)
    if names is None or len(names) != class_count(model):
        raise InputError(f"classes must list {class_count(model)} names, for {model.name}.")
    return names


def _declared_pixels(pixels: PixelsLike, channels: int) -> Pixels:
    if callable(pixels):
        return conventions.measured_pixels(pixels, channels)
    values = np.asarray(pixels)
    if values.shape != (2,) or values.dtype.kind not in "iuf" or not values[0] < values[1]:
        raise InputError(
            f"pixels={pixels!r} must be the values for black and white, such as (0, 1), or a "
            "preprocess_input function."
        )
    return Pixels.between(*values.tolist())


def _declared_size(model: keras.Model, size: int | Sequence[int]) -> tuple[int, ...]:
    sides = tuple(size) if isinstance(size, Sequence) else (size, size)
    for side in sides:
        check_count("size", side)
    own = image_shape(model)[:2]
    if len(sides) != 2 or any(a not in (None, b) for a, b in zip(own, sides, strict=True)):
        raise InputError(f"size={size} must be a side or (height, width) that fits {own}.")
    return sides

"""A new last layer, which keeps what the old one knew of each class."""

import logging
from typing import Any

import keras
import numpy as np
from keras import layers

from wsms_keras.card import RAW, Card, attach, class_count
from wsms_keras.errors import InputError
from wsms_keras.graph.backbone import classes_of
from wsms_keras.graph.copying import Copies, copy_of
from wsms_keras.graph.intake import behind_preprocess, pixels_for_copy, read_card
from wsms_keras.graph.tracing import Graph, image_shape
from wsms_keras.layers import Preprocess
from wsms_keras.models import parts
from wsms_keras.transforms.focusing import is_focused, refocused, unfocused

log = logging.getLogger(__name__)
NEW = -1  # in place of an old output's number, for a class that the model lacks


def with_classes(
    model: keras.Model,
    classes: parts.Classes | None = None,
    input_shape: parts.Shape | None = None,
    *,
    multi_label: bool | None = None,
) -> keras.Model:
    """Return a copy of a classifier for other classes, or for pictures of another size.

    A class that `model` has keeps its weights, wherever it comes in `classes`, and a new one
    starts at zero. If `model` has no names and the counts agree, its outputs take these names.

    Args:
        model: Any Keras classifier. It is left unchanged.
        classes: Their names or their number. By default `model`'s.
        input_shape: (height, width), for a focus model its windows'. The channels cannot change.
        multi_label: True ends the copy in a sigmoid for each class, and False in a softmax.

    Returns:
        A flat model that takes raw 0–255 pixels.

    Example:
        >>> vehicles = wk.with_classes(wk.load_model("cic3d"), ["truck", "ship", "tractor"])
        >>> vehicles.output_shape
        (None, 3)
    """
    if is_focused(card := read_card(model)):
        inner = with_classes(unfocused(model), classes, input_shape, multi_label=multi_label)
        return refocused(inner, model)
    classes = classes_of(model, card) if classes is None else classes
    sources = sources_of(model, card, classes)
    pixels = pixels_for_copy(model, card, keeps_answers=bool((sources != NEW).any()))
    graph = Graph.of(behind_preprocess(model, card.but(pixels=pixels)))
    images = _new_input(model, input_shape)
    last = max(i for i, call in enumerate(graph.calls) if hasattr(call.operation, "kernel"))
    is_binary = model.outputs[0].shape[-1] == 1
    unchanged = np.array_equal(sources, np.arange(class_count(model)))
    unchanged &= not (is_binary and multi_label)

    first = next(c.operation for c in graph.calls if isinstance(c.operation, Preprocess))
    top = [] if unchanged else [call.operation for call in graph.calls[last:]]
    copies = Copies(reserved=["images", *(old.name for old in (first, *top))])
    fresh = {id(first): copy_of(first, mean=first.mean.numpy(), std=first.std.numpy())}
    fresh |= {id(old): _resized(old, len(sources), is_binary) for old in top}
    scores = graph.replay(images, lambda op: fresh.get(id(op)) or copies.of(op))
    copies.take_weights()
    for old in top:
        if getattr(old, "weights", None):
            carry_over(old, fresh[id(old)], sources)

    new_card = card_for(model, card, classes, sources)
    if top and is_binary and card.output == "sigmoid":
        new_card = new_card.but(output="softmax")
    result = attach(keras.Model(images, scores, name=model.name), new_card)
    if multi_label is not None and multi_label != card.multi_label:
        set_multi_label(result, multi_label)
    return result


def sources_of(model: keras.Model, card: Card, classes: parts.Classes) -> np.ndarray:
    """For each of `classes`, the output of `model` that stands for it, or `NEW`."""
    names, count = parts.names_of(classes), parts.count_of(classes)
    own = card.classes or [str(number) for number in range(class_count(model))]
    if count == len(own) and (
        names is None or card.classes is None or (card.renamable and set(names) != set(own))
    ):
        return np.arange(count)
    position = {name: i for i, name in enumerate(card.classes or ())}
    return np.array([position.get(name, NEW) for name in names or [""] * count])


def card_for(model: keras.Model, card: Card, classes: parts.Classes, sources: np.ndarray) -> Card:
    """The card of a copy of `model` whose outputs come from `sources`. Warns of new classes."""
    names, kept = parts.names_of(classes), int((sources != NEW).sum())
    if card.trained and kept < len(sources):
        share = f" for {len(sources) - kept} of {len(sources)} classes" if kept else ""
        warn_of_new_head(model.name, share)
    card = card.but(pixels=RAW, fitted=None)
    if np.array_equal(sources, np.arange(class_count(model))):
        return card.but(classes=names or card.classes)
    new = card.without_classes().but(classes=names)
    if kept < len(sources):
        return new
    return new.but(
        crop=card.crop, thresholds=card.thresholds and [card.thresholds[i] for i in sources]
    )


def warn_of_new_head(name: str, share: str = " for the new classes") -> None:
    log.warning(f"The last layer of {name} is reinitialised{share}.")


def carry_over(old: keras.Layer, new: keras.Layer, sources: np.ndarray) -> None:
    """Copy each kept class's weights, which lie along the last axis."""
    kept, values = sources != NEW, new.get_weights()
    for before, after in zip(old.get_weights(), values, strict=True):
        after[..., kept] = by_class(before)[..., sources[kept]]
    new.set_weights(values)


def by_class(weights: np.ndarray) -> np.ndarray:
    """One sigmoid is a softmax over two classes, the first of which scores zero."""
    return np.concatenate([0 * weights, weights], -1) if weights.shape[-1] == 1 else weights


def set_multi_label(model: keras.Model, multi_label: bool) -> None:
    """Change `model` itself to end in a sigmoid for each class, or in a softmax."""
    card, calls = read_card(model), Graph.of(model).calls
    output = "sigmoid" if multi_label else "softmax"
    if is_focused(card):
        vote, calls = calls[-1].operation, calls[:-1]
        vote.multi_label, card = multi_label, card.but(output=vote.output_kind)
    if card.output not in (output, "logits"):
        if not hasattr(calls[-1].operation, "activation"):
            raise InputError(f"{model.name} must end in Dense(classes, activation={output!r}).")
        calls[-1].operation.activation = keras.activations.get(output)
        card = card.but(output=output)
    for call in reversed(calls):
        if getattr(call.operation, "weights", None):
            break
        if multi_label and isinstance(call.operation, layers.ReLU):
            call.operation.negative_slope = 1.0  # CiC's last ReLU would keep every sigmoid over ½.
    if is_focused(card):
        vote.output_kind, card = card.output, card.but(output=output)
    model.predict_function = model.test_function = model.train_function = None
    attach(model, card.but(multi_label=multi_label, thresholds=None))


def _resized(old: Any, count: int, was_binary: bool) -> Any:
    changes: dict[str, Any] = {}
    if isinstance(old, layers.Dense):  # At zero, no random gradient reaches the features.
        changes = {"units": count, "kernel_initializer": "zeros", "trainable": True}
    elif hasattr(old, "kernel"):  # Seeded, so that the same call can resume a run.
        start = keras.initializers.HeNormal(seed=0)
        changes = {"filters": count, "kernel_initializer": start, "trainable": True}
    if was_binary and getattr(old, "activation", None) is keras.activations.sigmoid:
        changes["activation"] = "softmax"
    return copy_of(old, **changes)


def _new_input(model: keras.Model, input_shape: parts.Shape | None) -> keras.KerasTensor:
    own = image_shape(model)
    shape = (*(input_shape or own), own[-1])[:3]
    parts.check_input_shape(shape)
    if shape[-1] != own[-1]:
        raise InputError(
            f"{model.name} takes {own[-1]} channels, not {shape[-1]}. Keep that number: grey and "
            "RGB images are converted to suit the model."
        )
    return keras.Input(shape, name="images")

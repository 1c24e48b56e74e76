"""`create_model`: from a name in the zoo to a model."""

import inspect
from pathlib import Path
from typing import Any

import keras

from wsms_keras.card import attach, class_count, stored_card
from wsms_keras.errors import InputError
from wsms_keras.files import PathLike
from wsms_keras.graph.intake import behind_preprocess, card_of, read_card
from wsms_keras.models import parts
from wsms_keras.models.parts import Classes, Shape
from wsms_keras.transforms.focusing import focus, is_focused, refocused, unfocused
from wsms_keras.transforms.head import set_multi_label, warn_of_new_head, with_classes
from wsms_keras.zoo import weights as pretrained
from wsms_keras.zoo.loading import load_model
from wsms_keras.zoo.registry import BUILT_IN, TRANSFORMS, Entry, entry_for, entry_of

Weights = PathLike | None
DEFAULT = "default"


def create_model(
    name: str,
    classes: Classes | None = None,
    input_shape: Shape | None = None,
    weights: Weights = DEFAULT,
    *,
    multi_label: bool | None = None,
    **options: Any,
) -> keras.Model:
    """Build a model that takes raw 0–255 pixels and returns probabilities.

    Args:
        name: One of `list_models()`.
        classes: Their names, or their number. By default those of `weights`, or the builder's.
        input_shape: (height, width, channels). By default 224 or 32 pixels of RGB. A `focus_`
            model takes pictures of any size, and this is the shape of its windows.
        weights: "pretrained", None, a `.safetensors` file of the pretrained ones, or an earlier
            model or run. "imagenet" and "cifar10" say which pretrained ones. By default the
            papers' families start from nothing, and the others are pretrained. Each class that
            the weights know keeps its own.
        multi_label: True ends the model in a sigmoid for each class.
        **options: For the family's builder in `wsms_keras.models`, and for the transform.

    Returns:
        A flat, uncompiled `keras.Model`.

    Example:
        >>> wk.create_model("wsms_preresnet29", ["cat", "dog"], (48, 48, 3), stages=2).input_shape
        (None, 48, 48, 3)
    """
    entry = entry_for(name)
    if unknown := sorted(options.keys() - entry.options):
        known = ", ".join(sorted(entry.options))
        raise InputError(f"{name} has no option {unknown[0]!r}. It has {known}.")
    for_focus = {key: options.pop(key) for key in options.keys() & entry.focus_options}
    for_transform = {key: options.pop(key) for key in options.keys() & entry.transform_options}
    weights, earlier = settled_weights(entry, weights), None
    if weights is None:
        model = _untrained(entry, classes, input_shape, options)
    elif is_from_hub(weights):
        _check_fixed(weights, entry, options)
        model = _from_hub(entry, weights, classes, input_shape)
    else:
        model = _stored(entry, weights)
        if is_focused(read_card(model)):
            _check_fixed(weights, entry, for_focus)
            model, earlier = unfocused(model), model
        is_whole = bool(read_card(model).transforms)
        _check_fixed(weights, entry, options | (for_transform if is_whole else {}))
        model = with_classes(model, classes, input_shape)

    if entry.transform and not (stored_card(model) or read_card(model)).transforms:
        model = TRANSFORMS[entry.transform](model, **for_transform)
    if multi_label is not None and multi_label != read_card(model).multi_label:
        set_multi_label(model, multi_label)
    if earlier is not None:
        return refocused(model, earlier)
    return focus(model, **for_focus) if entry.focused else model


def settled_weights(entry: Entry, weights: Weights) -> Weights:
    """None, "imagenet", "cifar10" or a path, for what the user gave."""
    if weights == DEFAULT:
        weights = "pretrained" if entry.family.pretrained else None
    if weights != "pretrained":
        return None if weights == "none" else weights
    if entry.backbone in entry.family.weights:
        return "imagenet"
    if {entry.inner.name, entry.backbone} & {*entry.family.cifar10}:
        return "cifar10"
    having = ", ".join([*pretrained.hub_names(), *pretrained.cifar10_files()])
    raise InputError(f"{entry.name} has no pretrained weights. These have: {having}.")


def is_from_hub(weights: Weights) -> bool:
    return weights is not None and (weights == "imagenet" or Path(weights).suffix == ".safetensors")


def is_stored(weights: Weights) -> bool:
    """Whether `weights` is a user's model or run."""
    is_a_word = weights in (None, DEFAULT, "none", "pretrained", "cifar10")
    return not (is_a_word or is_from_hub(weights))


def _untrained(
    entry: Entry, classes: Classes | None, shape: Shape | None, options: dict[str, Any]
) -> keras.Model:
    given = {"classes": classes, "input_shape": shape}
    given = {key: value for key, value in given.items() if value is not None}
    if entry.family.name in BUILT_IN:
        model = entry.build(**given, **options)
        return attach(model, read_card(model).but(backbone=entry.backbone))

    if classes is not None:
        given["classes"] = parts.count_of(classes)
    try:
        inspect.signature(entry.build).bind(**given, **options)
    except TypeError as error:
        raise InputError(f"{entry.name} needs classes= and input_shape=: {error}.") from error
    model = entry.build(**given, **options)
    card = card_of(model)
    if classes is not None and class_count(model) != given["classes"]:
        raise InputError(
            f"The builder of {entry.name} gave {class_count(model)} classes for "
            f"classes={given['classes']}."
        )
    model = behind_preprocess(model, card)
    model.name, names = entry.backbone, parts.names_of(classes or 0)
    origin = {"family": entry.family.name, "backbone": entry.backbone, "transforms": ()}
    return attach(model, read_card(model).but(classes=names or card.classes, **origin))


def _from_hub(
    entry: Entry, weights: PathLike, classes: Classes | None, shape: Shape | None
) -> keras.Model:
    file = None if weights == "imagenet" else Path(weights).expanduser()
    arguments: dict[str, Any] = {}
    if shape is not None and tuple(shape)[2:] in ((), (3,)):
        arguments["input_shape"], shape = (*shape[:2], 3), None
    source = entry.family.weights.get(entry.backbone)
    if classes is not None and source and not (source.classifier and _are_imagenets(classes)):
        arguments["classes"], classes = classes, None  # which saves copying the whole model
        if source.classifier:
            warn_of_new_head(entry.name)
    model = pretrained.hub_model(entry, file, **arguments)
    return model if classes is None and shape is None else with_classes(model, classes, shape)


def _are_imagenets(classes: Classes) -> bool:
    """Whether these are 1,000 classes, or a subset or superset of ImageNet's names."""
    known, names = set(pretrained.imagenet_classes()), set(parts.names_of(classes) or [""])
    return parts.count_of(classes) == len(known) or names <= known or names >= known


def _stored(entry: Entry, weights: PathLike) -> keras.Model:
    if weights == "cifar10":
        files = pretrained.cifar10_files()
        names = entry.inner.name, entry.backbone
        if not (found := next((name for name in names if name in files), None)):
            raise InputError(f"{entry.name} has no CIFAR-10 weights. {' and '.join(files)} have.")
        return pretrained.cifar10_model(found)
    model = open_weights(weights)
    card = read_card(model)
    inner = card.transforms[:-1] if is_focused(card) and entry.focused else card.transforms
    if (
        card.family != entry.family.name
        or card.backbone not in (None, entry.backbone)
        or inner not in ((), (entry.transform,))
    ):
        own = entry_of(card)
        way = f"Ask for {own.name}" if own else "Open it with load_model and with_classes"
        raise InputError(
            f"{weights} holds {own.name if own else model.name}, not {entry.name}. {way}, or "
            "leave out --model."
        )
    return model


def open_weights(weights: PathLike) -> keras.Model:
    if not Path(weights).expanduser().exists():
        raise InputError(
            f"weights={str(weights)!r} is not 'imagenet', 'cifar10', 'pretrained', 'none', a file "
            "or a run."
        )
    return load_model(weights)


def _check_fixed(weights: PathLike, entry: Entry, options: dict[str, Any]) -> None:
    if options:
        raise InputError(
            f"The weights ({weights}) fix the layers of {entry.name}. Leave out "
            f"{', '.join(options)}, or train from nothing with weights=None (--weights none)."
        )

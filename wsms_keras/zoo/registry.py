"""The names in the zoo, and the family that each belongs to."""

import difflib
import functools
import importlib
import inspect
import pkgutil
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import keras

from wsms_keras import models
from wsms_keras.card import Card
from wsms_keras.errors import InputError, check_choice
from wsms_keras.models.family import Family, Options
from wsms_keras.transforms import focus, scale_pool, wsms

TRANSFORMS: dict[str, Callable[..., keras.Model]] = {"wsms": wsms, "pooled": scale_pool}
FOCUS = "focus_"  # It goes before any other name.
AUTO = "auto"

BUILT_IN = {
    family.name: family
    for module in pkgutil.iter_modules(models.__path__, f"{models.__name__}.")
    for family in getattr(importlib.import_module(module.name), "FAMILIES", ())
}
FAMILIES: dict[str, Family] = dict(BUILT_IN)


@dataclass(frozen=True)
class Entry:
    """One name in the zoo."""

    family: Family
    backbone: str
    transform: str | None = None
    focused: bool = False

    @property
    def name(self) -> str:
        inner = f"{self.transform}_{self.backbone}" if self.transform else self.backbone
        return FOCUS * self.focused + inner

    @property
    def inner(self) -> "Entry":
        return replace(self, focused=False)

    @property
    def build(self) -> Callable[..., keras.Model]:
        return functools.partial(self.family.build, **self.family.sizes[self.backbone])

    @property
    def backbone_options(self) -> dict[str, Any]:
        return _options_of(self.build)

    @property
    def transform_options(self) -> dict[str, Any]:
        return _options_of(TRANSFORMS[self.transform]) if self.transform else {}

    @property
    def focus_options(self) -> dict[str, Any]:
        return _options_of(focus) if self.focused else {}

    @property
    def options(self) -> dict[str, Any]:
        return self.backbone_options | self.transform_options | self.focus_options


def register_model(
    name: str,
    build: Callable[..., keras.Model],
    *,
    sides: tuple[int, int] = (8, 224),
    transforms: Sequence[str] = ("wsms", "pooled"),
    recipe: Any = None,
    space: Mapping[str, Sequence[Any]] | None = None,
) -> None:
    """Add a model of your own to the zoo, so that `create_model`, `train` and `tune` know it.

    Args:
        name: Its name. Registering one of your own again replaces it.
        build: Takes `classes`, which is their number, and `input_shape`, and returns a
            Functional or Sequential classifier. Its other arguments become the model's options.
        sides: The smallest and the largest picture that suits it by default, in pixels.
        transforms: The prefixes that it should have too, among "wsms" and "pooled".
        recipe: A `Recipe` or its name, in place of the usual one.
        space: For any of its options, the choices that `tune` tries, the default first.

    Example:
        >>> def build_mynet(classes, input_shape, filters=8):
        ...     L = keras.layers
        ...     body = [L.Rescaling(1 / 255), L.Conv2D(filters, 3), L.GlobalMaxPooling2D()]
        ...     return keras.Sequential([keras.Input(input_shape), *body, L.Dense(classes)])
        >>> wk.register_model("mynet", build_mynet, space={"filters": [8, 16]})
        >>> wk.create_model("mynet", ["cat", "dog"], (32, 32, 3), filters=16).output_shape
        (None, 2)
    """
    taken = {AUTO, *BUILT_IN, *(size for family in BUILT_IN.values() for size in family.sizes)}
    if not re.fullmatch(r"[A-Za-z][\w.-]*", name, re.ASCII):
        raise InputError(f"{name!r} cannot name a model. Use letters, digits and underscores.")
    if name in taken or name.startswith((FOCUS, *(f"{prefix}_" for prefix in TRANSFORMS))):
        raise InputError(f"{name!r} is one of the zoo's own names or prefixes. Use another.")
    try:
        inspect.signature(build).bind(classes=2, input_shape=(8, 8, 3))
    except TypeError as error:
        raise InputError(
            f"The builder of {name} must work as build(classes=…, input_shape=…): {error}."
        ) from error
    for transform in transforms:
        check_choice("transforms", transform, TRANSFORMS)
    choices = {option: list(values) for option, values in (space or {}).items()}

    def usual_choices(defaults: Options) -> dict[str, list[Any]]:
        return choices

    FAMILIES[name] = Family(
        name=name,
        build=build,
        sizes={name: {}},
        sides=sides,
        transforms=tuple(transforms),
        recipe=recipe or "default",
        trained_recipe=recipe or "finetune",
        space=usual_choices,
    )


def entries() -> dict[str, Entry]:
    found = (
        Entry(family, backbone, transform, focused)
        for family in FAMILIES.values()
        for backbone in family.sizes
        for focused in (False, True)
        for transform in (None, *family.transforms)
    )
    return {entry.name: entry for entry in found}


def list_models() -> list[str]:
    """List the zoo.

    Returns:
        The names that `create_model` takes. "focus_" can go before the others too.

    Example:
        >>> "wsms_resnet18" in wk.list_models()
        True
    """
    return [name for name, entry in entries().items() if not (entry.focused and entry.transform)]


def entry_for(name: str) -> Entry:
    known = entries()
    if not isinstance(name, str) or name not in known:
        close = difflib.get_close_matches(str(name), known, n=3)
        hint = f" Did you mean {' or '.join(close)}?" if close else ""
        raise InputError(f"There is no model {name!r}.{hint} `wsms-keras models` lists them all.")
    return known[name]


def entry_of(card: Card) -> Entry | None:
    """The name that a model of this card goes by. None for one from elsewhere."""
    inner = [transform for transform in card.transforms if transform != "focus"]
    if (family := FAMILIES.get(card.family or "")) is None or len(inner) > 1:
        return None
    backbone = card.backbone or next(iter(family.sizes))
    return Entry(family, backbone, inner[0] if inner else None, "focus" in card.transforms)


def options_of(name: str) -> dict[str, Any]:
    """The options that `create_model` takes for a model, and their defaults."""
    return entry_for(name).options


def _options_of(function: Callable[..., Any]) -> dict[str, Any]:
    settled = {"model", "classes", "input_shape", "name", "preprocess"}
    return {
        name: each.default
        for name, each in inspect.signature(function).parameters.items()
        if name not in settled and each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)
    }

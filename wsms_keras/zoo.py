"""Names for models."""

import difflib
import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import keras

from wsms_keras import models
from wsms_keras.errors import InputError
from wsms_keras.models.parts import Classes, Shape
from wsms_keras.multistage import wsms

BACKBONES: dict[str, partial[keras.Model]] = {
    "densenet40_k12": partial(models.densenet, depth=40, growth=12),
    "densenet100_k24": partial(models.densenet, depth=100, growth=24),
    "densenet100_k26": partial(models.densenet, depth=100, growth=26),
    "preresnet29": partial(models.preresnet, depth=29),
    "preresnet164": partial(models.preresnet, depth=164),
    "preresnet1001": partial(models.preresnet, depth=1001),
    "preresnet1019": partial(models.preresnet, depth=1019),
    "resnet18": partial(models.resnet, depth=18),
    "resnet50": partial(models.resnet, depth=50),
    "resnet101": partial(models.resnet, depth=101),
    "resnet152": partial(models.resnet, depth=152),
    "nin": partial(models.nin),
    "cic1d": partial(models.cic, kernel_size=1),
    "cic3d": partial(models.cic, kernel_size=5),
}
TRANSFORMS: dict[str, Callable[..., keras.Model]] = {"wsms_": wsms}


def list_models() -> list[str]:
    return [prefix + name for name in BACKBONES for prefix in ("", *TRANSFORMS)]


def create_model(
    name: str,
    classes: Classes | None = None,
    input_shape: Shape | None = None,
    **options: Any,
) -> keras.Model:
    """Build a model that takes raw 0–255 pixels and returns probabilities.

    Args:
        name: One of `list_models()`.
        classes: Their number, or their names. By default 1,000 for a ResNet and otherwise 10.
        input_shape: (height, width, channels). By default 224 or 32 pixels of RGB, likewise.
        **options: For the family's builder in `wsms_keras.models`, and for `wsms`.
    """
    transform, build = _parse(name)
    for_transform = _options_of(transform) if transform else set()
    known = for_transform | _options_of(build)
    if unknown := sorted(options.keys() - known):
        raise InputError(f"{name} has no option {unknown[0]!r}. It has {', '.join(sorted(known))}.")

    given = {"classes": classes, "input_shape": input_shape}
    model = build(
        **{key: value for key, value in given.items() if value is not None},
        **{key: value for key, value in options.items() if key not in for_transform},
    )
    if transform:
        model = transform(model, **{key: options[key] for key in options.keys() & for_transform})
    return model


def _parse(name: str) -> tuple[Callable[..., keras.Model] | None, partial[keras.Model]]:
    if name not in list_models():
        close = difflib.get_close_matches(str(name), list_models(), n=3)
        hint = f" Did you mean {' or '.join(close)}?" if close else ""
        raise InputError(f"There is no model {name!r}.{hint} `wsms-keras models` lists them all.")
    prefix = next((prefix for prefix in TRANSFORMS if name.startswith(prefix)), "")
    return TRANSFORMS.get(prefix), BACKBONES[name.removeprefix(prefix)]


def _options_of(function: Callable[..., Any]) -> set[str]:
    settled = {"model", "classes", "input_shape", "name", "preprocess"}
    return set(inspect.signature(function).parameters) - settled

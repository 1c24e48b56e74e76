"""Names for models."""

import csv
import difflib
import inspect
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import keras

from wsms_keras import models, pretrained
from wsms_keras.classifier import load_model
from wsms_keras.errors import InputError
from wsms_keras.files import PathLike
from wsms_keras.models.parts import Classes, Shape
from wsms_keras.multistage import scale_pool, with_classes, wsms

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
TRANSFORMS: dict[str, Callable[..., keras.Model]] = {"wsms_": wsms, "pooled_": scale_pool}


def list_models() -> list[str]:
    return [prefix + name for name in BACKBONES for prefix in ("", *TRANSFORMS)]


def create_model(
    name: str,
    classes: Classes | None = None,
    input_shape: Shape | None = None,
    weights: PathLike | None = None,
    **options: Any,
) -> keras.Model:
    """Build a model that takes raw 0–255 pixels and returns probabilities.

    Args:
        name: One of `list_models()`.
        classes: Their number, or their names. By default those of `weights`, or else 1,000 for a
            ResNet and 10 for the rest.
        input_shape: (height, width, channels). By default 224 or 32 pixels of RGB, likewise.
        weights: "cifar10", "imagenet", a `.safetensors` file of that, or an earlier model or run.
            For other classes than theirs, the last layer starts again.
        **options: For the family's builder in `wsms_keras.models`, and for the transform.
    """
    transform, backbone = _parse(name)
    build, known = BACKBONES[backbone], options_of(name)
    for_transform = _options_of(transform) if transform else {}
    if unknown := sorted(options.keys() - known):
        raise InputError(f"{name} has no option {unknown[0]!r}. It has {', '.join(sorted(known))}.")
    own = {key: value for key, value in options.items() if key not in for_transform}

    if weights is None:
        given = {"classes": classes, "input_shape": input_shape}
        model = build(**{key: value for key, value in given.items() if value is not None}, **own)
    else:
        model = _trained(name, backbone, weights)
        whole = _goes_by(model, name)
        fixed = options if whole else own
        if not (whole or _goes_by(model, backbone)) or fixed:
            raise InputError(
                f"{weights} holds {model.name}, whose layers are fixed. Ask for it by that name"
                + (f", and without {', '.join(fixed)}." if fixed else ".")
            )
        transform = None if whole else transform
        model = with_classes(model, classes, input_shape)
    if transform:
        model = transform(model, **{key: options[key] for key in options.keys() & for_transform})
    return model


def options_of(name: str) -> dict[str, Any]:
    """The options that `create_model` takes for a model, and their defaults."""
    transform, backbone = _parse(name)
    return _options_of(BACKBONES[backbone]) | (_options_of(transform) if transform else {})


def listed_costs() -> list[dict[str, str]]:
    """`cost_of` each model at its defaults, from a table, since building them all takes minutes."""
    with (Path(__file__).parent / "costs.csv").open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def sides_for(name: str) -> tuple[int, int]:
    """The smallest and largest picture size that suits a model by default."""
    # A ResNet's stem shrinks the image four times. The CIFAR families work at full size.
    return (96, 224) if is_for_imagenet(name) else (8, 64)


def is_for_imagenet(name: str) -> bool:
    return _parse(name)[1].startswith("resnet")


def _goes_by(model: keras.Model, name: str) -> bool:
    """Whether `name`, perhaps with options such as depth=11 or share=False, builds `model`."""
    families = {re.sub(r"\d|^ws", "", each) for each in (model.name, name)}
    return model.name == name or (model.name not in list_models() and len(families) == 1)


def _trained(name: str, backbone: str, weights: PathLike) -> keras.Model:
    if weights == "cifar10":
        files = pretrained.cifar10_files()
        if not (found := files.get(name) or files.get(backbone)):
            raise InputError(f"{name} has no CIFAR-10 weights. {' and '.join(files)} have.")
        return load_model(found)
    if pretrained.is_imagenet(weights):
        file = None if weights == "imagenet" else Path(weights).expanduser()
        return pretrained.imagenet_model(backbone, BACKBONES[backbone], file)
    if not Path(weights).expanduser().exists():
        raise InputError(f"weights={str(weights)!r} is not 'imagenet', 'cifar10', a file or a run.")
    return load_model(weights)


def _parse(name: str) -> tuple[Callable[..., keras.Model] | None, str]:
    if name not in list_models():
        close = difflib.get_close_matches(str(name), list_models(), n=3)
        hint = f" Did you mean {' or '.join(close)}?" if close else ""
        raise InputError(f"There is no model {name!r}.{hint} `wsms-keras models` lists them all.")
    prefix = next((prefix for prefix in TRANSFORMS if name.startswith(prefix)), "")
    return TRANSFORMS.get(prefix), name.removeprefix(prefix)


def _options_of(function: Callable[..., Any]) -> dict[str, Any]:
    settled = {"model", "classes", "input_shape", "name", "preprocess"}
    parameters = inspect.signature(function).parameters
    return {name: each.default for name, each in parameters.items() if name not in settled}

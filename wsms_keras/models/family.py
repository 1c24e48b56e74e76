"""What a family of models says of itself. Each file here that has a `FAMILIES` is in the zoo."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import keras

Options = Mapping[str, Any]
Choices = dict[str, list[Any]]


def torch_key(layer: str, weight: str) -> str:
    """A weight's name in a PyTorch file, for a layer that is named after its module there."""
    names = {
        "kernel": "weight",
        "gamma": "weight",
        "beta": "bias",
        "moving_mean": "running_mean",
        "moving_variance": "running_var",
    }
    return f"{layer.removesuffix('_conv').removesuffix('_bn')}.{names.get(weight, weight)}"


@dataclass(frozen=True)
class HubWeights:
    """A `model.safetensors` on huggingface.co, pinned to a revision.

    Attributes:
        key: From a layer's name and its weight's to that tensor's name in the file.
        classifier: The name there of the layer that gives ImageNet's classes, if it has one.
        crop: The share of the shorter side that the original keeps when it is scored.
        unused: Tensors that only its pretraining needed.
    """

    repository: str
    revision: str
    key: Callable[[str, str], str] = torch_key
    classifier: str | None = "classifier"
    crop: float | None = None
    unused: tuple[str, ...] = ()


def no_choices(defaults: Options) -> Choices:
    return {}


@dataclass(frozen=True)
class Family:
    """A builder, with all that the zoo, `train` and `tune` must know of its models.

    Attributes:
        name: What its models' cards call it.
        build: Takes `classes`, `input_shape` and options of its own, and returns a Keras model.
        sizes: Each name in the zoo, and the builder's options that give it.
        sides: The smallest and the largest picture that suits it by default, in pixels.
        transforms: Those that suit it, among "wsms" and "pooled".
        weights: By name in the zoo, where its pretrained weights are.
        cifar10: The names whose CIFAR-10 weights come with the package.
        pretrained: Whether it comes with its weights unless told otherwise.
        recipe, trained_recipe, paper_recipe: The `Recipe`, or its name, for training it from
            nothing, for training it further, and as its paper does.
        finetune_rate: The learning rate at which AdamW fine-tunes it.
        space: From the builder's defaults to the choices that a search tries, the default first.
        wsms_space: The same for its `wsms_` form, where those differ from the usual ones.
        searches_first: Whether a greedy search takes its choices before a transform's.
        use: When to pick it, in a few words.
    """

    name: str
    build: Callable[..., keras.Model]
    sizes: Mapping[str, Options]
    sides: tuple[int, int] = (8, 64)
    transforms: tuple[str, ...] = ("wsms", "pooled")
    weights: Mapping[str, HubWeights] = field(default_factory=dict)
    cifar10: tuple[str, ...] = ()
    pretrained: bool = False
    recipe: Any = "default"
    trained_recipe: Any = "finetune"
    paper_recipe: Any = None
    finetune_rate: float = 3e-4
    space: Callable[[Options], Choices] = no_choices
    wsms_space: Choices = field(default_factory=dict)
    searches_first: bool = False
    use: str = ""


# For a backbone that shrinks the image 32 times, and so has room for a fourth stage.
IMAGENET_WSMS_SPACE: Choices = {"stages": [3, 2, 4], "integration_channels": [1024, 256, 512]}


def around(defaults: Options, name: str, *others: Any) -> Choices:
    return {name: [defaults[name], *others]} if name in defaults else {}


def narrower_and_wider(defaults: Options, name: str = "width") -> Choices:
    value = defaults[name]
    digits = 2 if isinstance(value, float) else None
    return around(defaults, name, *(round(value * share, digits) for share in (0.75, 1.5)))


def shallower_and_deeper(defaults: Options, unit: int) -> Choices:
    """A third fewer and a third more units, where one more in each block adds `unit` layers."""
    step = unit * round(defaults["depth"] // unit / 3)
    return around(defaults, "depth", defaults["depth"] - step, defaults["depth"] + step)

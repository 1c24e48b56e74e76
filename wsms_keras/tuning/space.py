"""What a search may vary, and over which values."""

import json
import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import keras
import keras_tuner as kt
import numpy as np

from wsms_keras import pretrained, zoo
from wsms_keras.errors import InputError, check_choice
from wsms_keras.files import PathLike
from wsms_keras.models.parts import Classes, Shape
from wsms_keras.training.recipes import SETTINGS

Values = dict[str, Any]

BLOCK_CHANNELS = ("channels1", "channels2", "channels3")
# The settings whose one value is a list, and how deeply it is nested.
LIST_DEPTHS = {"sparse_blocks": 1, "zooms": 1, "zoom": 1, "cuts": 1, "schedule": 2}


class Space:
    """A model's usual choices, with the user's in their place. A setting's first is its default.

    Args:
        model: One of `list_models()`.
        given: For any option of the model or value of the recipe, a list of choices or one value.
        only: The usual choices to keep. By default all.
        weights: As for `create_model`.
    """

    def __init__(
        self,
        model: str,
        given: Mapping[str, Any] | None = None,
        only: Collection[str] | None = None,
        weights: PathLike | None = None,
    ) -> None:
        self.model, self.weights = model, weights
        given, options = dict(given or {}), zoo.options_of(model)
        known = {*options, *SETTINGS, *(BLOCK_CHANNELS if "channels" in options else ())}
        if unknown := sorted(given.keys() - (known - {"epochs"})):
            raise InputError(
                f"A search of {model} cannot vary {unknown[0]!r}. It can vary "
                f"{', '.join(sorted(known - {'epochs'}))}."
            )
        usual = usual_choices(model, weights)
        only = usual.keys() - {"channels"} if only is None else only
        only = [only] if isinstance(only, str) else only
        for name in only:
            check_choice("only", name, usual | given)
        if "channels" in given:  # It stands for all three blocks.
            only = set(only) - set(BLOCK_CHANNELS)
        chosen = {name: values for name, values in usual.items() if name in only} | given
        self.choices = {name: _listed(name, values) for name, values in chosen.items()}
        self.varied = [name for name, values in self.choices.items() if len(values) > 1]
        self.size = math.prod(map(len, self.choices.values()))

    def declare(self, hp: kt.HyperParameters) -> Values:
        """Enter the choices in `hp`, and return the values that it holds for them."""
        for name in self.varied:
            hp.Choice(name, _codes(self.choices[name]))
        return self.decode(hp.values)

    def decode(self, codes: Values) -> Values:
        """Every setting's value, from what keras-tuner holds for those that vary."""
        values = {name: choices[0] for name, choices in self.choices.items()}
        for name in self.varied:
            meanings = dict(zip(_codes(self.choices[name]), self.choices[name], strict=True))
            values[name] = meanings.get(codes[name], codes[name])  # A tuner may override a choice.
        return values

    def divide(self, values: Values) -> tuple[Values, Values]:
        """(the model's options, the changes to the recipe)"""
        options = {name: value for name, value in values.items() if name not in SETTINGS}
        if options.keys() & BLOCK_CHANNELS:
            whole = options.get("channels", zoo.options_of(self.model)["channels"])
            blocks = zip(BLOCK_CHANNELS, np.broadcast_to(whole, 3).tolist(), strict=True)
            options["channels"] = [options.pop(name, count) for name, count in blocks]
        return options, {name: value for name, value in values.items() if name in SETTINGS}

    def build(self, values: Values, classes: Classes | None, shape: Shape | None) -> keras.Model:
        return zoo.create_model(self.model, classes, shape, self.weights, **self.divide(values)[0])


def usual_choices(model: str, weights: PathLike | None) -> Values:
    """In the order that a greedy search takes them, which for CiC begins as the paper's does."""
    own, large = zoo.options_of(model), zoo.is_for_imagenet(model)

    def around(name: str, *others: Any) -> Values:
        return {name: [own[name], *others]} if name in own else {}

    transform = around("stages", 2, *([4] if large else [])) | around("integration", "3x3", None)
    if transform:
        transform["integration_channels"] = [1024, 256, 512] if large else [128, 64, 256]
    transform |= around("zooms", (0.5, 1.0), (0.71, 1.0), (0.35, 0.5, 0.71))
    if weights is not None:  # They fix the backbone, and an earlier run's fix the rest too.
        rates = {"learning_rate": [3e-3, 1e-3, 1e-2]}
        return rates | transform if pretrained.is_imagenet(weights) else rates

    if "channels" in own:
        counts = around("channels", 160, 192, 224, 256)
        backbone = around("kernel_length", 6, 12, 18) | counts
        backbone |= dict.fromkeys(BLOCK_CHANNELS, counts["channels"])
        backbone |= around("sparse_blocks", [2], [1, 2]) | around("kernel_size", 1, 3, 5)
        return backbone | around("pattern", "011", "100", "110", "111") | transform
    breadth = "growth" if "growth" in own else "width"
    backbone = around(breadth, round(own[breadth] * 0.75), round(own[breadth] * 1.5))
    if not large:  # A third of the units, in whole ones for each block.
        unit = 3 if "growth" in own else 9
        step = unit * round(own["depth"] // unit / 3)
        backbone |= around("depth", own["depth"] - step, own["depth"] + step)
    return transform | backbone


def _listed(name: str, given: Any) -> list[Any]:
    """The distinct choices, as JSON would give them back."""
    try:
        given = json.loads(json.dumps(given, default=_as_list))
    except TypeError as error:
        raise InputError(f"{name}={given!r} must be a plain value, or a list of them.") from error
    choices = given if _depth(given) > LIST_DEPTHS.get(name, 0) else [given]
    if not choices:
        raise InputError(f"{name}=[] leaves nothing to choose.")
    if name == "pattern":  # On the command line, 110 arrives as a number.
        choices = [str(choice) for choice in choices]
    return [choice for i, choice in enumerate(choices) if choice not in choices[:i]]


def _as_list(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else list(value)


def _depth(value: Any) -> int:
    return 1 + max(map(_depth, value), default=0) if isinstance(value, list) else 0


def _codes(choices: Sequence[Any]) -> list[Any]:
    """A keras-tuner `Choice` holds whole numbers, fractions or texts, and only one of the three."""
    kinds = set(map(type, choices))
    if kinds <= {int, float}:
        return [float(choice) if float in kinds else choice for choice in choices]
    return [as_text(choice) for choice in choices]


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else as_json(value)


def as_json(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)

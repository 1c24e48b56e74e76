"""What a search may vary, and over which values."""

import json
import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import keras
import keras_tuner as kt
import numpy as np

from wsms_keras import zoo
from wsms_keras.card import Card
from wsms_keras.errors import InputError, check_choice
from wsms_keras.models.family import around
from wsms_keras.models.parts import Classes, Shape
from wsms_keras.training.recipes import SETTINGS, rate_of, recipe_for
from wsms_keras.zoo import registry
from wsms_keras.zoo.creation import DEFAULT, Weights, is_from_hub, settled_weights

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
        weights: Weights = DEFAULT,
    ) -> None:
        self.model, self.entry = model, registry.entry_for(model)
        self.weights = settled_weights(self.entry, weights)
        given, own = dict(given or {}), self.entry.family.space(self.entry.backbone_options)
        known = {*zoo.options_of(model), *own, *SETTINGS} - {"custom"}
        if unknown := sorted(given.keys() - (known - {"epochs"})):
            raise InputError(
                f"A search of {model} cannot vary {unknown[0]!r}. It can vary "
                f"{', '.join(sorted(known - {'epochs'}))}."
            )
        usual = usual_choices(self.entry, self.weights)
        if only is None:  # Each block's channels stand for those of all three together.
            only = usual.keys() - ({"channels"} if BLOCK_CHANNELS[0] in usual else set())
        only = [only] if isinstance(only, str) else only
        for name in only:
            check_choice("only", name, usual | given)
        if "channels" in given:  # It stands for all three blocks.
            only = set(only) - set(BLOCK_CHANNELS)
        chosen = {name: values for name, values in usual.items() if name in only} | given
        self.choices = {name: _listed(name, values) for name, values in chosen.items()}
        self.varied = [name for name, values in self.choices.items() if len(values) > 1]
        self.size = math.prod(map(len, self.choices.values()))

    def __setstate__(self, state: dict[str, Any]) -> None:
        """In a worker, which has not run the code that registered a user's model."""
        vars(self).update(state)
        registry.FAMILIES.setdefault(self.entry.family.name, self.entry.family)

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


def usual_choices(entry: registry.Entry, weights: Weights) -> Values:
    """In the order that a greedy search takes them."""
    own, family, transform = entry.transform_options, entry.family, {}
    if entry.transform == "wsms":
        transform = around(own, "stages", 2) | around(own, "integration", "3x3", None)
        transform |= {"integration_channels": [128, 64, 256]} | family.wsms_space
    transform |= around(own, "zooms", (0.5, 1.0), (0.71, 1.0), (0.35, 0.5, 0.71))
    if weights is not None:  # They fix the backbone, and an earlier run's fix the rest too.
        card = Card(family=family.name, trained=True)
        rate = rate_of(recipe_for(card, None), card)
        rates = {"learning_rate": [rate, *(float(f"{rate * k:.0e}") for k in (1 / 3, 10 / 3))]}
        return rates | transform if is_from_hub(weights) else rates
    backbone = family.space(entry.backbone_options)
    return backbone | transform if family.searches_first else transform | backbone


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

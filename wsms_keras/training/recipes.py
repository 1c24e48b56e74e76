"""How to train, as plain data."""

import math
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields, replace
from typing import Any

import keras
import numpy as np

from wsms_keras.data import Augmentation
from wsms_keras.errors import InputError, check_choice, check_count, check_number
from wsms_keras.multistage.backbone import is_trained

GENTLE = Augmentation(shift=1 / 16, zoom=(0.9, 1.1))


@dataclass(frozen=True)
class Recipe:
    epochs: int | None = None  # None gives small data more of them: see `for_images`.
    batch_size: int | None = None  # over all devices; None likewise
    optimizer: str = "muon"  # or "adamw", or "sgd", whose weight decay is true L2
    learning_rate: float = 0.03
    # Points of (share of the run, share of the rate), joined by straight lines.
    schedule: tuple[tuple[float, float], ...] = ((0, 0.1), (0.1, 1), (1, 0))
    momentum: float = 0.9
    weight_decay: float = 0.05
    label_smoothing: float = 0.1
    augmentation: Augmentation = GENTLE
    standardize: bool = True  # Normalise an untrained model's input by the data's statistics.
    freeze_norms: bool = False  # Hold still each BatchNormalization that is trained already.
    relative_steps: bool = False  # With "muon", small weights take steps as much smaller.
    class_weights: str | Mapping[str, float] | None = None  # "balanced", or by class name
    precision: str | None = None  # a Keras policy; None is mixed on a GPU and float32 on a CPU

    def __post_init__(self) -> None:
        for name in "epochs", "batch_size":
            if getattr(self, name) is not None:
                check_count(name, getattr(self, name))
        if not isinstance(self.augmentation, Augmentation):
            raise InputError("augmentation must be an Augmentation. For none: shift=0 zoom=[1,1].")
        check_choice("optimizer", self.optimizer, ("muon", "adamw", "sgd"))
        check_choice("precision", self.precision, (None, *PRECISIONS))
        if not isinstance(self.class_weights, Mapping):
            check_choice("class_weights", self.class_weights, (None, "balanced"))
        check_number("learning_rate", self.learning_rate, least=1e-12)
        check_number("weight_decay", self.weight_decay)
        for name in "momentum", "label_smoothing":
            check_number(name, getattr(self, name), most=1)
        if not _is_schedule(self.schedule):
            raise InputError(
                f"schedule={self.schedule} must list (time, rate) pairs in order of time."
            )

    def but(self, **changes: Any) -> "Recipe":
        """A copy with other values for any of its fields, or of its augmentation's."""
        inner = {field.name for field in fields(Augmentation)}
        known = {*SETTINGS, "augmentation"}
        if unknown := sorted(changes.keys() - known):
            raise InputError(f"A recipe has no {unknown[0]!r}. It has {', '.join(sorted(known))}.")
        if "zoom" in changes:  # A range that the user names is for every image.
            changes = {"zoom_share": 1.0} | changes
        recipe = replace(self, **{key: changes[key] for key in changes.keys() - inner})
        changed = replace(recipe.augmentation, **{k: changes[k] for k in changes.keys() & inner})
        return replace(recipe, augmentation=changed)

    def settings(self) -> dict[str, Any]:
        """Its values and its augmentation's, by the names that `but` takes."""
        values = asdict(self)
        augmentation = values.pop("augmentation")
        return values | augmentation

    def for_images(self, count: int) -> "Recipe":
        """With what was left open settled for `count` training images."""
        return replace(
            self,
            epochs=self.epochs or min(max(round(1000 / math.sqrt(count)), 10), 40),
            batch_size=self.batch_size or (16 if count < 500 else 32 if count < 5000 else 64),
        )


def _is_schedule(points: Any) -> bool:
    try:
        times, _ = np.array(points, float).T
        return np.ndim(times) == 1 and bool((np.diff(times) >= 0).all())
    except (TypeError, ValueError):
        return False


def tenfold_drops(*epochs: int, of: int) -> tuple[tuple[float, float], ...]:
    """A schedule that divides the rate by ten at each of `epochs`."""
    return tuple((at / of, 10.0**-drops) for i, at in enumerate(epochs) for drops in (i, i + 1))


PRECISIONS = ("float32", "mixed_bfloat16", "mixed_float16")
SETTINGS = frozenset(Recipe().settings())
CROP_AND_FLIP = Augmentation(pad=4, flip=True)
WSMS_PAPER = Recipe(
    optimizer="sgd",
    learning_rate=0.1,
    weight_decay=1e-4,
    label_smoothing=0,
    augmentation=CROP_AND_FLIP,
)
CIC_PAPER = WSMS_PAPER.but(
    epochs=230,
    batch_size=100,
    learning_rate=0.5,
    schedule=((80 / 230, 1), (180 / 230, 1e-2), (1, 1e-4)),
    weight_decay=5e-4,
)

RECIPES = {
    "default": Recipe(),
    "finetune": Recipe(learning_rate=3e-3, freeze_norms=True, relative_steps=True).but(
        zoom=(0.3, 1.4), zoom_share=0.6
    ),
    "cifar": Recipe().but(flip=True),
    "densenet": WSMS_PAPER.but(epochs=300, batch_size=32, schedule=tenfold_drops(150, 225, of=300)),
    "preresnet": WSMS_PAPER.but(epochs=200, batch_size=64, schedule=tenfold_drops(82, 123, of=200)),
    "resnet": WSMS_PAPER.but(
        epochs=90,
        batch_size=256,
        schedule=tenfold_drops(30, 60, of=90),
        augmentation=Augmentation(min_area=0.08, flip=True, colour=0.4, lighting=0.1),
    ),
    "cic": CIC_PAPER,
    "cic_flip": CIC_PAPER.but(pad=0),
    "cic_plain": CIC_PAPER.but(pad=0, flip=False),
}


def usual_recipe(model: keras.Model) -> str:
    return "finetune" if is_trained(model) else "default"


def recipe_for(model: keras.Model, recipe: str | Recipe | None) -> Recipe:
    if isinstance(recipe, Recipe):
        return recipe
    recipe = recipe or usual_recipe(model)
    check_choice("recipe", recipe, ("paper", *RECIPES))
    if recipe == "paper":
        if not (family := re.search("densenet|preresnet|resnet|cic|(?<![a-z])nin", model.name)):
            raise InputError(f"Neither paper trains {model.name}. Name one of {list(RECIPES)}.")
        recipe = family[0].replace("nin", "cic")
    return RECIPES[recipe]

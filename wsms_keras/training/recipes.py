"""How to train, as plain data."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

import keras
import numpy as np

from wsms_keras.card import Card
from wsms_keras.data import Augmentation
from wsms_keras.errors import InputError, check_choice, check_count, check_number
from wsms_keras.graph.intake import read_card
from wsms_keras.models.family import Family
from wsms_keras.zoo.registry import FAMILIES

GENTLE = Augmentation(shift=1 / 16, zoom=(0.9, 1.1))
SMALL_SHARES = (1 / 2, 3 / 4)  # of the side, in each half of a recipe's `small_start`


@dataclass(frozen=True)
class Recipe:
    """How to train. `RECIPES` has the named ones, and `but` makes a changed copy.

    Attributes:
        epochs: None gives small data more of them, from 10 to 40.
        batch_size: Over all devices. None gives 16 to 64, by the data's size.
        optimizer: "muon", "adamw", or "sgd", whose weight decay is true L2.
        learning_rate: At its peak. None is the one for fine-tuning the model's family by AdamW.
        schedule: Points of (share of the run, share of the rate), joined by straight lines.
        momentum: SGD's and Muon's, and AdamW's first beta.
        weight_decay: Muon and AdamW spare biases and normalisations.
        label_smoothing: The share of each label that is spread over all classes.
        augmentation: An `Augmentation`.
        small_start: The share of the epochs that come first and see smaller pictures, which is
            quicker. A model that takes only one size sees that throughout.
        alternate_flips: With `flip`, mirror each image in every other epoch and not at random, so
            that a short run sees both sides equally often (Jordan, 2024).
        standardize: Normalise an untrained model's input by the data's statistics.
        freeze_norms: Freeze each BatchNormalization that is trained already.
        relative_steps: With "muon", shrink the steps of a layer in proportion to its weights, where
            their root mean square is under 0.2. The last layer keeps the full step.
        class_weights: "balanced", or a weight for each class by its name.
        precision: A Keras policy. None is "mixed_float16" on a GPU, "mixed_bfloat16" where the CPU
            and the model gain by it, and otherwise "float32".
        probe: First fit the last layer alone, on frozen features. The whole network is then
            fine-tuned only if `epochs` is given or it is likely to pay, and is kept only if it
            validates better.

    Example:
        >>> wk.Recipe(epochs=5).but(flip=True).augmentation.flip
        True
    """

    epochs: int | None = None
    batch_size: int | None = None
    optimizer: str = "muon"
    learning_rate: float | None = 0.03
    schedule: tuple[tuple[float, float], ...] = ((0, 0.1), (0.1, 1), (1, 0))
    momentum: float = 0.9
    weight_decay: float = 0.05
    label_smoothing: float = 0.1
    augmentation: Augmentation = GENTLE
    standardize: bool = True
    freeze_norms: bool = False
    relative_steps: bool = False
    class_weights: str | Mapping[str, float] | None = None
    precision: str | None = None
    probe: bool = False
    small_start: float = 0.0
    alternate_flips: bool = False

    def __post_init__(self) -> None:
        for name in "epochs", "batch_size":
            if getattr(self, name) is not None:
                check_count(name, getattr(self, name))
        if not isinstance(self.augmentation, Augmentation):
            object.__setattr__(self, "augmentation", replace(GENTLE, custom=self.augmentation))
        check_choice("optimizer", self.optimizer, ("muon", "adamw", "sgd"))
        check_choice("precision", self.precision, (None, *PRECISIONS))
        if not isinstance(self.class_weights, Mapping):
            check_choice("class_weights", self.class_weights, (None, "balanced"))
        if self.learning_rate is not None:
            check_number("learning_rate", self.learning_rate, least=1e-12)
        check_number("weight_decay", self.weight_decay)
        for name in "momentum", "label_smoothing", "small_start":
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
        if not isinstance(changes.get("augmentation", GENTLE), Augmentation):
            changes["custom"] = changes.pop("augmentation")  # It runs after the recipe's own.
        if "zoom" in changes:  # A range that the user names is for every image.
            changes = {"zoom_share": 1.0} | changes
        recipe = replace(self, **{key: changes[key] for key in changes.keys() - inner})
        changed = replace(recipe.augmentation, **{k: changes[k] for k in changes.keys() & inner})
        return replace(recipe, augmentation=changed)

    def settings(self) -> dict[str, Any]:
        """Its values and its augmentation's, by the names that `but` takes."""
        parts = self, self.augmentation
        values = {f.name: getattr(part, f.name) for part in parts for f in fields(part)}
        return {name: value for name, value in values.items() if name != "augmentation"}

    def for_images(self, count: int) -> "Recipe":
        """With what was left open settled for `count` training images."""
        return replace(
            self,
            epochs=self.epochs or min(max(round(1000 / math.sqrt(count)), 10), 40),
            batch_size=self.batch_size or (16 if count < 500 else 32 if count < 5000 else 64),
        )

    def size_in(self, epoch: int, full: tuple[int, int]) -> tuple[int, int]:
        """The pictures' height and width in an epoch, counted from 0."""
        assert self.epochs
        small = min(round(self.small_start * self.epochs), self.epochs - 1)
        share = SMALL_SHARES[len(SMALL_SHARES) * epoch // small] if epoch < small else 1
        return math.ceil(share * full[0]), math.ceil(share * full[1])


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
    "transfer": Recipe(
        batch_size=32,
        optimizer="adamw",
        learning_rate=None,
        weight_decay=0.01,
        augmentation=Augmentation(shift=1 / 16, zoom=(0.8, 1.2), colour=0.3),
        freeze_norms=True,
        probe=True,
    ),
    "cifar": Recipe(small_start=0.75, alternate_flips=True).but(flip=True, zoom=(1, 1)),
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


def recipe_for(model: keras.Model | Card, recipe: str | Recipe | None) -> Recipe:
    card = model if isinstance(model, Card) else read_card(model)
    family = _family_of(card)
    if recipe == "paper" and (recipe := family.paper_recipe) is None:
        raise InputError(f"Neither paper trains this model. Name one of {list(RECIPES)}.")
    if recipe is None and card.trained:
        usual = recipe_for(card, family.trained_recipe)
        # The features of a transform's added layers have yet to be learnt.
        return usual.but(probe=False) if card.transforms else usual
    if isinstance(recipe := recipe or family.recipe, Recipe):
        return recipe
    check_choice("recipe", recipe, ("paper", *RECIPES))
    return RECIPES[recipe]


def changes_to_transfer(recipe: Recipe) -> dict[str, Any]:
    """What the user has set, so that it can be applied to another recipe."""
    usual = RECIPES["transfer"].settings()
    return {name: value for name, value in recipe.settings().items() if value != usual[name]}


def rate_of(recipe: Recipe, card: Card) -> float:
    return recipe.learning_rate or _family_of(card).finetune_rate


def _family_of(card: Card) -> Family:
    return FAMILIES.get(card.family or "", Family("from elsewhere", keras.Model, {}))


def for_fine_tuning(recipe: Recipe, images: int, has_head: bool = True) -> Recipe:
    """A pretrained network needs few epochs, and half as many once its last layer is fitted."""
    epochs = min(round(250 / math.sqrt(images)), 15) // (2 if has_head else 1)
    return recipe.but(epochs=recipe.epochs or max(epochs, 3))

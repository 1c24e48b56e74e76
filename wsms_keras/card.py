"""What a model says of itself. Jobs get it from `graph.intake.card_of`, and guess nothing."""

import functools
import json
import zipfile
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import keras
import numpy as np

from wsms_keras.errors import InputError
from wsms_keras.layers import Preprocess, Vote
from wsms_keras.view import ImageShape

FORMAT_VERSION = 3
OUTPUTS = ("softmax", "sigmoid", "logits")
ASSET = "wsms_keras_card.json"


@dataclass(frozen=True)
class Pixels:
    """What a model takes in place of raw 0–255 pixels: (raw − mean) / std, as BGR if reversed."""

    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    reverse_channels: bool = False

    @classmethod
    def between(cls, black: float, white: float) -> "Pixels":
        step = 255 / (white - black)
        return cls((-black * step,), (step,))

    def __call__(self, raw: Any) -> Any:
        if self == RAW:
            return raw
        ordered = raw[..., ::-1] if self.reverse_channels else raw
        return (ordered - np.array(self.mean, "float32")) / np.array(self.std, "float32")


RAW = Pixels()


@dataclass(frozen=True)
class Pictures:
    """A model's training pictures, as base64 text. `data.record` writes and reads it."""

    fingerprints: str = ""
    # From format 1: a shape, and a digest of each picture's pixels at that shape.
    digests: tuple[tuple[ImageShape, str], ...] = ()


@dataclass(frozen=True)
class Familiar:
    """The out-of-distribution test. `train` fits it, and `with_known` changes its threshold."""

    prototypes: str  # base64 of int8 rows. A focus model has them in its last layer instead.
    percentiles: tuple[float, ...]  # of the validation pictures' likeness, from 0 to 100
    keep: float = 0.95  # the share of those that pass

    @property
    def threshold(self) -> float:
        places = np.linspace(1, 0, len(self.percentiles))
        return float(np.interp(-self.keep, -places, self.percentiles))


@dataclass(frozen=True, repr=False)
class Card:
    """All that a job needs to know of a model. `wsms_keras.card_of(model)` gives it.

    Attributes:
        classes: A name for each class, or None if the model has only output numbers.
        output: "softmax", "sigmoid" or "logits". A single output is the second of two classes.
        pixels: What the model takes in place of raw 0–255 pixels.
        size: The (height, width) that pictures are brought to, or a focus model's windows.
        crop: None stretches the whole picture to `size`. A number keeps that share of its
            shorter side, from the middle, as the ImageNet models were scored.
        white: The value that is white in pictures of more than 8 bits, such as 4095.
        multi_label: Whether a picture may have any number of the classes.
        thresholds: With `multi_label`, the probability from which each class is reported.
        trained: Whether the model has learnt anything.
        pictures: What `train` trained it on. These are left out of every score.
        fitted: A digest of the last layer as `train` left it. None means that the model has
            changed since, and so may have seen pictures that `pictures` lacks.
        familiar: The out-of-distribution test behind `known`. None whenever `fitted` is None.
        numbered: Whether integer labels in data are indices of `classes`, as with CIFAR-10.
        renamable: Whether another list of as many names renames the outputs in order and keeps
            their weights, as with ImageNet's.
        family, backbone, transforms: Where in the zoo the model comes from, such as "resnet",
            "resnet18" and ("wsms",).
        ends: The names of the last layer with weights and of the very last. They show whether
            `classes` and `output` still hold for a model that reuses this one's layers.

    Example:
        >>> card = wk.card_of(wk.load_model("cic3d"))
        >>> card.size, card.trained
        ((32, 32), True)
    """

    classes: tuple[str, ...] | None = None
    output: str | None = "softmax"
    pixels: Pixels | None = RAW
    size: tuple[int, int] | None = None
    crop: float | None = None
    white: int | None = None
    multi_label: bool = False
    thresholds: tuple[float, ...] | None = None
    trained: bool = False
    pictures: Pictures | None = None
    fitted: str | None = None
    familiar: Familiar | None = None
    numbered: bool = False
    renamable: bool = False
    family: str | None = None
    backbone: str | None = None
    transforms: tuple[str, ...] = ()
    ends: tuple[str, ...] = ()

    def but(self, **changes: Any) -> "Card":
        """A copy with other values."""
        return replace(self, **{name: _as_tuples(value) for name, value in changes.items()})

    def without_classes(self) -> "Card":
        """For a model with a new last layer."""
        return self.but(
            classes=None, thresholds=None, fitted=None, numbered=False, renamable=False, crop=None
        )

    def to_json(self) -> str:
        return json.dumps({"format": FORMAT_VERSION} | asdict(self))

    @staticmethod
    @functools.lru_cache(4)
    def from_json(text: str) -> "Card":
        values = json.loads(text)
        if values.pop("format") > FORMAT_VERSION:
            raise InputError("This model is from a later wsms-keras. Upgrade to open it.")
        for name, kind in ("pixels", Pixels), ("pictures", Pictures), ("familiar", Familiar):
            if values.get(name) is not None:
                values[name] = kind(**{key: _as_tuples(part) for key, part in values[name].items()})
        return Card().but(**values)

    def __repr__(self) -> str:
        shown = ("classes", "output", "pixels", "size", "crop", "white", "multi_label", "trained")
        return f"Card({', '.join(f'{name}={getattr(self, name)!r}' for name in shown)})"


def attach(model: keras.Model, card: Card) -> keras.Model:
    """Give `model` its card, so that `model.save` stores it. Returns `model`."""
    card = card.but(ends=ends_of(model))
    if first := Preprocess.of(model):
        first.class_names, first.image_size = card.classes and list(card.classes), card.size
        first.card, first.trained_on = card.but(classes=None, size=None).to_json(), None
        return model

    # A user's own model gains no layer. Keras stores the files that `save_assets` writes.
    model.wsms_keras_card = text = card.to_json()
    model.save_assets = lambda folder: Path(folder, ASSET).write_text(text, encoding="utf-8")
    return model


def attach_from_file(model: keras.Model, path: Path) -> keras.Model:
    """Restore the card that a model with no `Preprocess` layer was saved with."""
    with zipfile.ZipFile(path) as archive:
        if f"assets/{ASSET}" not in archive.namelist():
            return model
        card = Card.from_json(archive.read(f"assets/{ASSET}").decode())
    return attach(model, card) if card.ends == ends_of(model) else model


def stored_card(model: keras.Model) -> Card | None:
    """The card as it was attached. The model may have changed since."""
    if (first := Preprocess.of(model)) is None:
        text = getattr(model, "wsms_keras_card", None)
        return Card.from_json(text) if text else None
    card = Card.from_json(first.card) if first.card else None
    return card and card.but(classes=first.class_names, size=first.image_size)


def layers_in(model: keras.Model) -> Iterator[keras.Layer]:
    """`model`'s layers in order, with nested models opened."""
    for layer in model.layers:
        yield from layers_in(layer) if isinstance(layer, keras.Model) else [layer]


def head_of(model: keras.Model) -> keras.Layer:
    """The last layer that has weights, short of a focus model's vote."""
    layers = [layer for layer in layers_in(model) if not isinstance(layer, Vote)]
    return next((layer for layer in reversed(layers) if layer.weights), layers[-1])


def ends_of(model: keras.Model) -> tuple[str, str]:
    return head_of(model).name, model.layers[-1].name


def class_count(model: keras.Model) -> int:
    return max(model.outputs[0].shape[-1], 2)


def _as_tuples(value: Any) -> Any:
    return tuple(map(_as_tuples, value)) if isinstance(value, list | tuple) else value

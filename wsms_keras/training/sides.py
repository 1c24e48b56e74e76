"""Which pictures a run trains on, and which it may be scored on."""

from dataclasses import dataclass

import numpy as np

from wsms_keras.card import Card, Pictures
from wsms_keras.data import Data, Split, record
from wsms_keras.data.dividing import divide
from wsms_keras.errors import InputError
from wsms_keras.evaluation.classifier import Classifier
from wsms_keras.evaluation.held_out import HeldOut


@dataclass(frozen=True, eq=False)
class Sides:
    """Labelled in the model's class order."""

    train: Split
    validation: HeldOut
    test: Split | None
    pictures: Pictures  # all that the model will have been trained on
    spare: Split | None  # validation pictures to refit the head on, given a test split
    are_windows: bool = False  # of a focus model, among which one with no label is background

    @classmethod
    def of(cls, data: Data, classifier: Classifier) -> "Sides":
        earlier = classifier.card.pictures
        train, validation = data.splits["train"], data.splits["validation"]
        if data.pool is not None and record.seen_in(earlier, validation).any():
            seen = record.seen_in(earlier, data.pool)
            others = divide(data.pool, data.validation_fraction, data.seed, barred=seen)
            train, validation = others if len(others[1]) else (train, validation)

        pictures = record.including(earlier, train)
        seen = record.seen_in(pictures, validation)
        if data.pool is not None:
            assert train.groups is not None and validation.groups is not None
            seen |= np.isin(validation.groups, train.groups)
        train, validation = classifier.in_order(train), classifier.in_order(validation)
        test = classifier.in_order(data.splits["test"]) if "test" in data.splits else None
        spare = validation if test is not None and data.pool is not None else None
        held = HeldOut.without(seen, validation, "the validation split")
        return cls(train, held, test, pictures, spare)

    def last(self, card: Card) -> HeldOut:
        """What the finished model is scored on."""
        if self.test is None:
            return self.validation
        return HeldOut.without(
            record.seen_in(card.pictures, self.test), self.test, "the test split"
        )


def check_trainable(data: Data, least_classes: int = 2) -> None:
    if not {"train", "validation"} <= data.splits.keys():
        raise InputError(
            "Training needs a train split, and a class of two images or more to validate on. "
            f"The data has {', '.join(f'{len(s)} {name}' for name, s in data.splits.items())}."
        )
    present = set(data.splits["train"].present)
    if len(present) < least_classes:
        raise InputError(f"Training needs two classes or more, and the data has only {present}.")
    for name, split in data.splits.items():
        if missing := set(split.present) - present:
            raise InputError(f"The {name} split has classes that train lacks: {sorted(missing)}.")

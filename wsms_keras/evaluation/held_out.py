"""Choose the images that a model can fairly be scored on."""

import base64
from collections.abc import Sequence
from dataclasses import replace

import keras
import numpy as np

from wsms_keras.classifier import class_names_of, input_shape_of, stored_class_names
from wsms_keras.data import Data, Source, Split, open_data
from wsms_keras.errors import InputError, check_choice
from wsms_keras.layers import Preprocess
from wsms_keras.pretrained import CIFAR10_CLASSES


def held_out(
    models: Sequence[keras.Model], source: Data | Source, split: str | None = None
) -> tuple[Split, str]:
    """Images that none of `models` was trained on, and words that say which they are."""
    data = open_data(source)
    records = [first.trained_on if (first := Preprocess.of(m)) else None for m in models]
    # A model with no record, given with a `Data`, was most likely `fit` on its training split.
    if data.undivided is None or (None in records and isinstance(source, Data)):
        split = split or list(data.splits)[-1]
    if split:
        check_choice("split", split, data.splits)
    chosen = data.splits[split] if split else data.undivided
    assert chosen is not None
    words = f"the {split} split" if split else "all the images"
    if split == "train" or data.undivided is None:
        return chosen, words

    seen = np.zeros(len(chosen), bool)
    for model, record in zip(models, records, strict=True):
        if record:
            seen |= np.isin(chosen.digests(input_shape_of(model)), digests_in(record))
    if seen.all():
        return chosen, f"{words}, though every one was used in training"
    if seen.any():
        return chosen.subset(~seen), f"held out: {words} but the {seen.sum():,} used in training"
    return chosen, words


def for_scoring(split: Split, model: keras.Model) -> Split:
    """`in_model_order`, but CIFAR-10 may come as bare numbers, which everyone assigns alike."""
    numbers = [str(i) for i in range(len(CIFAR10_CLASSES))]
    if list(split.class_names) == numbers and class_names_of(model) == CIFAR10_CLASSES:
        return replace(split, class_names=CIFAR10_CLASSES)
    return in_model_order(split, model)


def in_model_order(split: Split, model: keras.Model) -> Split:
    """With labels that are positions among the model's outputs."""
    names = class_names_of(model)
    if stored_class_names(model) is None and len(split.class_names) == len(names):
        return split  # With no names to match, the order of `Data.class_names` is all there is.
    if stored_class_names(model) is None and not set(split.class_names) <= set(names):
        raise InputError(
            f"The model has {len(names)} unnamed classes and the data has "
            f"{len(split.class_names)}, so they cannot be matched. Build the model with "
            "classes=data.class_names."
        )
    return split.relabelled(names)


def record_of(digests: np.ndarray) -> str:
    """The form in which a model remembers its training images."""
    return base64.b64encode(np.unique(digests).tobytes()).decode()


def digests_in(record: str | None) -> np.ndarray:
    return np.frombuffer(base64.b64decode(record or ""), "<u8")

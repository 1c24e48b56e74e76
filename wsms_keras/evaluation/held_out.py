"""Choose the images that a model can fairly be scored on."""

import base64

import keras
import numpy as np

from wsms_keras.classifier import class_names_of, input_shape_of, stored_class_names
from wsms_keras.data import Data, Source, Split, open_data
from wsms_keras.errors import InputError, check_choice
from wsms_keras.layers import Preprocess


def held_out(model: keras.Model, source: Data | Source, split: str | None) -> tuple[Split, str]:
    """The images, labelled in the model's class order, and words that say which they are."""
    data = open_data(source)
    first = Preprocess.of(model)
    record = first.trained_on if first else None
    if split is not None:
        check_choice("split", split, data.splits)
    # Whoever holds a `Data` has most likely called `model.fit` on its training split.
    elif data.undivided is None or (record is None and isinstance(source, Data)):
        split = list(data.splits)[-1]
    if split is not None:
        chosen, words = data.splits[split], f"the {split} split"
    else:
        assert data.undivided is not None
        chosen, words = _unseen(data.undivided, model, record, data)
    return in_model_order(chosen, model), words


def in_model_order(split: Split, model: keras.Model) -> Split:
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


def _unseen(whole: Split, model: keras.Model, record: str | None, data: Data) -> tuple[Split, str]:
    if not record:
        return whole, "all the images"
    seen = np.isin(whole.digests(input_shape_of(model, data.input_shape)), digests_in(record))
    if seen.all():
        return whole, "all the images, though the model was trained on every one"
    if seen.any():
        return whole.subset(~seen), f"held out: all but the {seen.sum():,} used in training"
    return whole, "all the images"

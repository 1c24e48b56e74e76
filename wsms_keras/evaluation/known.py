"""The test of whether a picture is like a model's training data."""

import base64
import functools
from dataclasses import replace

import keras
import numpy as np

from wsms_keras.card import attach
from wsms_keras.errors import InputError, check_number
from wsms_keras.graph.copying import clone
from wsms_keras.graph.intake import card_of
from wsms_keras.zoo import ModelLike, load_model


def with_known(model: ModelLike, keep: float) -> keras.Model:
    """Return a copy of a trained model with another threshold for `known`.

    Args:
        model: One that `train` gave, its `.keras` file or its run's folder.
        keep: The share of the validation pictures that should pass. It is 0.95 after training.
            A lower one refuses more unrelated pictures, and more real ones.

    Returns:
        A model with the same answers, whose predictions and exports use the new threshold.

    Example:
        >>> result = wk.train("nin", "digits", options={"width": 0.1}, epochs=1, verbose=False)
        >>> wk.card_of(wk.with_known(result.model, keep=0.99)).familiar.keep
        0.99
    """
    check_number("keep", keep, 0, 1)
    card = card_of(model := load_model(model))
    if card.familiar is None:
        raise InputError(
            f"{model.name} has no test for `known`. `train` fits one, which lapses if the model "
            "is then changed."
        )
    return attach(clone(model), card.but(familiar=replace(card.familiar, keep=float(keep))))


def encoded(prototypes: np.ndarray) -> str:
    steps = np.abs(prototypes).max(axis=1, keepdims=True) / 127 + 1e-12
    return base64.b64encode(np.rint(prototypes / steps).astype("int8").tobytes()).decode()


@functools.lru_cache(2)
def decoded(text: str, width: int) -> np.ndarray:
    rows = np.frombuffer(base64.b64decode(text), "int8").reshape(-1, width).astype("float32")
    return rows / (np.linalg.norm(rows, axis=1, keepdims=True) + 1e-12)

"""A search space for keras-tuner's own tuners."""

from collections.abc import Collection
from typing import Any

import keras
import keras_tuner as kt

from wsms_keras.errors import InputError
from wsms_keras.graph.intake import card_of
from wsms_keras.models.parts import Classes, Shape
from wsms_keras.training.recipes import SETTINGS
from wsms_keras.tuning.space import Space
from wsms_keras.zoo.creation import DEFAULT, Weights, settled_weights
from wsms_keras.zoo.registry import entry_for


class HyperModel(kt.HyperModel):
    """Builds variants of a named model, compiled with Adam for whole-number labels.

    Args:
        model, classes, input_shape, weights: As for `create_model`.
        only: Which of the model's usual choices to search. By default all.
        **space: For any of the model's options, or `learning_rate`: a list to search, or a value.

    Example:
        >>> import keras_tuner as kt
        >>> hypermodel = wk.tuning.HyperModel("nin", classes=5, only=[], width=[0.1, 0.2])
        >>> hypermodel.build(kt.HyperParameters()).output_shape
        (None, 5)
    """

    def __init__(
        self,
        model: str,
        classes: Classes | None = None,
        input_shape: Shape | None = None,
        weights: Weights = DEFAULT,
        *,
        only: Collection[str] | None = None,
        **space: Any,
    ) -> None:
        super().__init__(name=model)
        if unused := sorted(space.keys() & SETTINGS - {"learning_rate"}):
            raise InputError(f"{unused[0]} is part of a recipe, which only wsms_keras.tune uses.")
        if settled_weights(entry_for(model), weights):  # Adam needs less than the usual rates.
            space = {"learning_rate": [1e-4, 3e-5, 3e-4]} | space
        self.space = Space(model, space, only, weights)
        self.classes, self.input_shape = classes, input_shape

    def build(self, hp: kt.HyperParameters) -> keras.Model:
        values = self.space.declare(hp)
        try:
            model = self.space.build(values, self.classes, self.input_shape)
        except InputError as error:
            raise kt.errors.FailedTrialError(str(error)) from error
        optimizer = keras.optimizers.Adam(float(values.get("learning_rate", 1e-3)))
        loss = keras.losses.SparseCategoricalCrossentropy(card_of(model).output == "logits")
        model.compile(optimizer, loss, metrics=["accuracy"])
        return model

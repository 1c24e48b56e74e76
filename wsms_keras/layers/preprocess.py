"""The layer that makes a saved model self-describing."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops


@keras.saving.register_keras_serializable("wsms_keras")
class Preprocess(keras.layers.Layer):
    """Normalise raw 0–255 pixels, and carry what else a client of the model must know.

    Args:
        mean, std: On the 0–255 scale; one number, or one for each channel that comes out.
            They become frozen weights, so that a recipe can set them from the data.
        reverse_channels: Whether the layers that follow expect BGR.
        class_names: One for each of the model's outputs.
        image_size: The (height, width) that pictures are resized to, where the model's input
            leaves it open.
        card: The rest of the model's card, as JSON. `wsms_keras.card_of` reads all of it.
        trained_on: What a model of format 1 has in place of `card`.

    Example:
        >>> float(wk.layers.Preprocess(mean=128, std=64)(np.zeros((1, 1, 1, 1)))[0, 0, 0, 0])
        -2.0
    """

    def __init__(
        self,
        mean: float | Sequence[float] = 0.0,
        std: float | Sequence[float] = 1.0,
        reverse_channels: bool = False,
        class_names: Sequence[str] | None = None,
        image_size: Sequence[int] | None = None,
        card: str | None = None,
        trained_on: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._initial = {"mean": np.asarray(mean, float), "std": np.asarray(std, float)}
        self.reverse_channels = reverse_channels
        self.class_names = class_names
        self.image_size = image_size
        self.card = card
        self.trained_on = trained_on

    @classmethod
    def of(cls, model: keras.Model) -> "Preprocess | None":
        """`model`'s own, which a model from elsewhere does not have."""
        return next((layer for layer in model.layers if isinstance(layer, cls)), None)

    @property
    def normalises(self) -> bool:
        """False for a neutral layer, before a model that does its own rescaling."""
        return bool((self._initial["std"] != 1).any() or self._initial["mean"].any())

    @property
    def mean_colour(self) -> np.ndarray:
        """The raw pixel that becomes zero, in the input's order of channels."""
        return self.mean.numpy()[:: -1 if self.reverse_channels else 1]

    def build(self, input_shape: tuple[Any, ...]) -> None:
        self.mean, self.std = (
            self.add_weight(
                name=name,
                shape=input_shape[-1:],
                initializer=lambda shape, dtype, value=value: np.full(shape, value, dtype),
                trainable=False,
            )
            for name, value in self._initial.items()
        )

    def call(self, inputs: Any) -> Any:
        x = ops.cast(inputs, self.compute_dtype)
        if self.reverse_channels:
            x = ops.flip(x, axis=-1)
        return (x - self.mean) * (1 / self.std)

    def compute_output_shape(self, input_shape: tuple[Any, ...]) -> tuple[Any, ...]:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {
            "mean": self._initial["mean"].tolist(),
            "std": self._initial["std"].tolist(),
            "reverse_channels": self.reverse_channels,
            "class_names": self.class_names and list(self.class_names),
            "image_size": self.image_size and list(self.image_size),
            "card": self.card,
            "trained_on": self.trained_on,
        }

"""How like the training pictures a picture is."""

from typing import Any

import keras
import numpy as np
from keras import ops

NEAREST = 3


def likeness(features: Any, prototypes: Any) -> Any:
    """Each vector's mean cosine to its nearest prototypes, which have unit length."""
    features = ops.convert_to_tensor(features, "float32")
    length = ops.sqrt(ops.sum(features * features, axis=-1, keepdims=True) + 1e-12)
    cosines = (features / length) @ ops.transpose(prototypes)
    return ops.mean(ops.top_k(cosines, min(NEAREST, prototypes.shape[0]))[0], axis=-1)


@keras.saving.register_keras_serializable("wsms_keras")
class Likeness(keras.layers.Layer):
    """`likeness` as a standard score, which is 0 for a typical held-out picture of the subject.

    Args:
        count: The most prototypes that it can hold.

    Example:
        >>> wk.layers.Likeness(count=16)(keras.Input((8,))).shape
        (None,)
    """

    def __init__(self, count: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.count = count

    def build(self, input_shape: tuple[Any, ...]) -> None:
        self.prototypes, self.centre, self.spread = (
            self.add_weight(shape, start, name=name, trainable=False)
            for name, shape, start in (
                ("prototypes", (self.count, input_shape[-1]), "zeros"),
                ("centre", (), "zeros"),
                ("spread", (), "ones"),
            )
        )

    def hold(self, prototypes: np.ndarray, centre: float, spread: float) -> None:
        """Set the weights. Rows of zeros make up the count, and are like nothing."""
        count = np.clip(len(prototypes), NEAREST, self.count)  # Too few are repeated.
        kept = np.resize(prototypes, (count, prototypes.shape[1]))
        padded = np.pad(kept, [(0, self.count - len(kept)), (0, 0)])
        self.set_weights([padded, np.array(centre), np.array(spread)])

    def call(self, features: Any) -> Any:
        return (likeness(features, self.prototypes) - self.centre) / self.spread

    def compute_output_shape(self, input_shape: tuple[Any, ...]) -> tuple[Any, ...]:
        return input_shape[:-1]

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"count": self.count}

"""Where the answers for a picture's windows become one."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from wsms_keras.layers.likeness import Likeness
from wsms_keras.layers.windows import best_of, chosen

WHOLE = (0, 0, 1, 1)
WHOLE_ALONE = (0.0, 0.0, 30.0)  # initial `Vote.factors`: only the whole picture counts
PRESENT_FROM = -6.0  # a window's merit, from which it more likely holds a subject than not


def activation_for(outputs: int, multi_label: bool) -> str:
    """The one that turns so many logits into probabilities."""
    return "sigmoid" if multi_label or outputs == 1 else "softmax"


@keras.saving.register_keras_serializable("wsms_keras")
class Vote(keras.layers.Layer):
    """Pool [outputs, features] of the whole picture and each window, given [boxes, scores].

    A window's merit comes from its likeness to the training pictures and from the scout's score.
    With one label the windows share the vote by a softmax of their merits. With several, each
    label takes its best window.

    Args:
        output_kind: What the backbone gives: "softmax", "sigmoid" or "logits".
        multi_label: Whether a picture may have several labels.
        prototypes: The most that its `Likeness` holds.

    Example:
        >>> model = wk.create_model("focus_nin", width=0.1, windows=2)
        >>> model.get_layer("focus_vote").has_learnt
        False
    """

    def __init__(self, output_kind: str, multi_label: bool, prototypes: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.output_kind, self.multi_label = output_kind, multi_label
        self.likeness = Likeness(prototypes, name="likeness", dtype="float32")

    def build(self, input_shape: Sequence[tuple[Any, ...]]) -> None:
        self.likeness.build(input_shape[1])
        # merit = factors[0] * likeness + factors[1] * score (+ factors[2] for the whole picture)
        self.factors = self.add_weight(
            (3,), lambda shape, dtype: np.array(WHOLE_ALONE, dtype), name="factors", trainable=False
        )

    @property
    def has_learnt(self) -> bool:
        """Whether `train` has taught the scout."""
        return not np.array_equal(self.factors.numpy(), WHOLE_ALONE)

    def call(self, inputs: Sequence[Any]) -> dict[str, Any]:
        outputs, features, boxes, scores = inputs
        views = boxes.shape[1] + 1
        if self.output_kind == "logits":
            outputs = getattr(ops, activation_for(outputs.shape[-1], self.multi_label))(outputs)
        features = ops.stop_gradient(ops.mean(features, tuple(range(1, len(features.shape) - 1))))
        likeness = ops.reshape(self.likeness(features), (-1, views))
        outputs, features = (ops.reshape(x, (-1, views, x.shape[-1])) for x in (outputs, features))

        is_whole = np.eye(views, 1, dtype="float32")
        boxes = ops.pad(boxes, [(0, 0), (1, 0), (0, 0)]) + is_whole * np.array(WHOLE, "float32")
        merits = self.factors[0] * likeness + self.factors[1] * ops.pad(scores, [(0, 0), (1, 0)])
        merits = merits + self.factors[2] * is_whole[:, 0]
        shares = ops.softmax(merits)[:, None]
        if self.multi_label:
            # Until the scout has learnt, its windows do not count.
            counts = ops.maximum(ops.sign(self.factors[0]), is_whole[:, 0])
            votes = outputs * (counts * ops.sigmoid(merits - PRESENT_FROM))[..., None]
            probabilities, best = ops.max(votes, axis=1), best_of(ops.swapaxes(votes, 1, 2))
        else:
            probabilities, best = (shares @ outputs)[:, 0], best_of(shares)
        return {
            "probabilities": probabilities,
            "boxes": chosen(boxes, best),
            "likeness": ops.max(likeness, axis=1),
            "features": (shares @ features)[:, 0],
        }

    def compute_output_shape(self, input_shape: Sequence[tuple[Any, ...]]) -> dict[str, Any]:
        count, classes = input_shape[2][0], input_shape[0][-1]
        return {
            "probabilities": (count, classes),
            "boxes": (count, classes if self.multi_label else 1, 4),
            "likeness": (count,),
            "features": (count, input_shape[1][-1]),
        }

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {
            "output_kind": self.output_kind,
            "multi_label": self.multi_label,
            "prototypes": self.likeness.count,
        }

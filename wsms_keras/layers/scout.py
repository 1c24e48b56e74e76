"""The cheap network that looks everywhere and at every size, and says where to look closely."""

from typing import Any

import keras
import numpy as np
from keras import ops

from wsms_keras.layers.likeness import Likeness
from wsms_keras.layers.windows import chosen, cut, overlap, shrink

COARSEST = 224  # The side of the pyramid's top, for a square picture. Each level doubles it.
STRIDE = 16  # pixels from one cell of a level to the next
ANCHOR = 64  # pixels, in units of which a cell gives its box
GLANCE = (128, 128)
CANDIDATES = (3, 4, 9, 12)  # from each level, the coarsest first
HIDDEN_UNITS = 256
PROTOTYPES = 128
CELL_WEIGHT = 0.3  # of a cell's logit, beside the likeness of the glance at its box
SAME_OBJECT = 0.35  # the IoU threshold of non-maximum suppression


@keras.saving.register_keras_serializable("wsms_keras")
class Scout(keras.layers.Layer):
    """From raw pictures of any size to their best few `boxes`, with a score for each.

    One frozen trunk runs on each level of a pyramid, and a small head says of each cell whether a
    subject is centred there and what its box is. The best cells' boxes are then cut out and run
    through the same trunk, and ranked by how like the training pictures they look on their own.

    Args:
        trunk: From raw pixels to a "fine" and a "coarse" map, and to pooled "features".
        windows: How many boxes to give.
        levels: Of the pyramid.

    Example:
        >>> model = wk.create_model("focus_nin", width=0.1, windows=2)
        >>> model.get_layer("focus_scout")(keras.Input((None, None, 3)))["boxes"].shape
        (None, 2, 4)
    """

    def __init__(self, trunk: keras.Model, windows: int, levels: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.trunk, self.windows, self.levels = trunk, windows, levels
        frozen: dict[str, Any] = {"trainable": False, "dtype": "float32"}
        self.hidden = keras.layers.Dense(HIDDEN_UNITS, "relu", name="hidden", **frozen)
        self.verdict = keras.layers.Dense(5, kernel_initializer="zeros", name="verdict", **frozen)
        self.likeness = Likeness(PROTOTYPES, name="likeness", **frozen)
        self.supports_jit = False  # XLA would compile anew for every size of picture.

    def build(self, input_shape: tuple[Any, ...]) -> None:
        widths = {name: x.shape[-1] for name, x in self.trunk.output.items()}
        self.hidden.build((None, widths["fine"] + widths["coarse"]))
        self.verdict.build((None, HIDDEN_UNITS))
        self.likeness.build((None, widths["features"]))
        self.trainable = False  # Only `train` changes its weights, and not by gradients.

    def call(self, images: Any) -> dict[str, Any]:
        pyramid, found = self.pyramid(images), []
        for level, count in zip(pyramid, CANDIDATES, strict=False):
            boxes, logits = self._peaks(level, count)
            glances = ops.reshape(cut(level, boxes, GLANCE), (-1, count, *GLANCE, level.shape[-1]))
            found.append((boxes, logits, glances))
        boxes, logits, glances = (ops.concatenate(x, axis=1) for x in zip(*found, strict=True))
        best = self._best(boxes, logits, ops.reshape(glances, (-1, *glances.shape[2:])))
        return best | {"shrunk": pyramid[-1]}

    def pyramid(self, images: Any) -> list[Any]:
        """The coarsest level first. Each has the picture's shape, and a square's area."""
        _, height, width, _ = ops.shape(images)
        unit = 2 * STRIDE * 2 ** (self.levels - 1)
        levels = [shrink(images, (unit * _cells(height, width), unit * _cells(width, height)))]
        while len(levels) < self.levels:
            levels.insert(0, ops.average_pool(levels[0], 2, 2, data_format="channels_last"))
        return levels

    def cells(self, images: Any) -> Any:
        """A map of features, with a cell for every `STRIDE` pixels."""
        maps = self.trunk(_in_colour(images))
        coarse = ops.image.resize(maps["coarse"], ops.shape(maps["fine"])[1:3])
        return ops.concatenate([maps["fine"], coarse], axis=-1)

    def glance(self, windows: Any) -> Any:
        """A vector of features for each window."""
        return self.trunk(_in_colour(windows))["features"]

    def compute_output_shape(self, input_shape: tuple[Any, ...]) -> dict[str, tuple[Any, ...]]:
        count = input_shape[0]
        return {
            "boxes": (count, self.windows, 4),
            "scores": (count, self.windows),
            "shrunk": (count, None, None, input_shape[-1]),
        }

    def get_config(self) -> dict[str, Any]:
        trunk = keras.saving.serialize_keras_object(self.trunk)
        own = {"trunk": trunk, "windows": self.windows, "levels": self.levels}
        return super().get_config() | own

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "Scout":
        return cls(**config | {"trunk": keras.saving.deserialize_keras_object(config["trunk"])})

    def _peaks(self, level: Any, count: int) -> tuple[Any, Any]:
        """The boxes and logits of the best local maxima of objectness."""
        cells = self.cells(level)
        _, height, width, channels = ops.shape(cells)
        verdicts = self.verdict(self.hidden(ops.reshape(cells, (-1, channels))))
        verdicts = ops.reshape(verdicts, (-1, height, width, 5))
        logits, size = verdicts[..., :1], ops.cast(ops.stack([width, height]), "float32") * STRIDE
        across, down = ((ops.arange(n, dtype="float32") + 0.5) * STRIDE for n in (width, height))
        centres = ops.reshape(across, (1, 1, -1, 1)) * np.array([1, 0], "float32")
        centres = centres + ops.reshape(down, (1, -1, 1, 1)) * np.array([0, 1], "float32")
        centres = (centres + verdicts[..., 1:3] * ANCHOR) / size
        half = ops.exp(ops.clip(verdicts[..., 3:], -2, 2)) * (ANCHOR / 2) / size
        # Box voting: average each box with its neighbours', weighted by objectness.
        sure = ops.sigmoid(logits) + 1e-6
        votes = ops.concatenate([(centres - half) * sure, (centres + half) * sure, sure], axis=-1)
        votes = ops.average_pool(votes, 3, 1, "same", "channels_last")
        boxes = ops.clip(votes[..., :4] / votes[..., 4:], 0, 1)
        is_lower = logits < ops.max_pool(logits, 3, 1, "same", "channels_last")
        peaks = ops.reshape(logits - 20 * ops.cast(is_lower, "float32"), (-1, height * width))
        best, positions = ops.top_k(peaks, count)
        return chosen(ops.reshape(boxes, (-1, height * width, 4)), positions), best

    def _best(self, boxes: Any, logits: Any, windows: Any) -> dict[str, Any]:
        """Score the candidates, and pick the best by non-maximum suppression."""
        features = self.glance(windows)
        scores = ops.reshape(self.likeness(features), (-1, logits.shape[1])) + CELL_WEIGHT * logits
        picks, values = [], []
        for _ in range(self.windows):
            value, position = ops.top_k(scores, 1)
            picks.append(chosen(boxes, position))
            values.append(value)
            scores = scores - 100 * ops.cast(overlap(boxes, picks[-1]) > SAME_OBJECT, "float32")
        return {"boxes": ops.concatenate(picks, axis=1), "scores": ops.concatenate(values, axis=1)}


def _cells(side: Any, other: Any) -> Any:
    """How many of the trunk's coarse cells lie along `side`, at the pyramid's top."""
    usual = COARSEST // (2 * STRIDE)
    if isinstance(side, int) and isinstance(other, int):
        ratio = np.float32(side) / np.float32(other)
        return int(np.clip(np.floor(usual * np.sqrt(ratio) + 0.5), 1, usual**2))
    ratio = ops.cast(side, "float32") / ops.cast(other, "float32")
    return ops.cast(ops.clip(ops.floor(usual * ops.sqrt(ratio) + 0.5), 1, usual**2), "int32")


def _in_colour(images: Any) -> Any:
    return ops.concatenate([images] * 3, axis=-1) if images.shape[-1] == 1 else images

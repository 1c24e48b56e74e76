"""What `wsms` and `scale_pool` share: the start of the new model, its classifier and its card."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any, Literal

import keras
import numpy as np
from keras import KerasTensor, layers

from wsms_keras.card import RAW, attach
from wsms_keras.errors import InputError
from wsms_keras.graph.backbone import Backbone, classes_of, has_top
from wsms_keras.graph.conventions import augments_raw_pixels, measured_pixels
from wsms_keras.graph.copying import Copies
from wsms_keras.graph.intake import pixels_for_copy, read_card
from wsms_keras.layers import Preprocess
from wsms_keras.models import parts
from wsms_keras.transforms.focusing import check_unfocused
from wsms_keras.transforms.head import NEW, by_class, card_for, set_multi_label, sources_of

Preprocessing = Literal["auto"] | Callable[[Any], Any] | None


class Rebuild:
    """A new model in the making, from copies of the layers of `model`."""

    def __init__(
        self,
        model: keras.Model,
        classes: parts.Classes | None,
        preprocess: Preprocessing,
        input_shape: parts.Shape | None,
        cuts: Sequence[str] | None = None,
    ) -> None:
        check_unfocused(model)
        self.backbone = Backbone.of(model, input_shape, cuts)
        self.model, self.card, self.copies = model, read_card(model), Copies()
        self.classes = classes_of(model, self.card) if classes is None else classes
        self.sources = np.full(parts.count_of(self.classes), NEW)
        if self.backbone.classifier is not None:
            self.sources = sources_of(model, self.card, self.classes)
        self._first = Preprocess(**self._normalisation(preprocess), name="preprocess")

    def start(self, shape: parts.Shape) -> tuple[KerasTensor, KerasTensor]:
        """The new model's raw input, and what the trunk expects in its place."""
        images = keras.Input(shape, name="images")
        prelude = self.backbone.prelude
        if not self.backbone.preprocess and self._first.normalises and augments_raw_pixels(prelude):
            return images, self._first(prelude.replay(images, self.copies.of))
        return images, prelude.replay(self._first(images), self.copies.of)

    def finish(self, result: keras.Model, dense: layers.Dense, transform: str) -> keras.Model:
        """Give `result` its weights and its card. `dense` is its classifier."""
        self.copies.take_weights()
        old, kept = self.card, self.sources != NEW
        if old.trained:  # The added features start at zero weight, so the answers stay the same.
            kernel, bias = (np.zeros(weight.shape) for weight in dense.weights)
            if kept.any():
                own, *own_bias = (
                    by_class(weight)[..., self.sources[kept]]
                    for weight in self.backbone.classifier.get_weights()
                )
                kernel[: len(own), kept], bias[kept] = own, sum(own_bias)
            dense.set_weights([kernel, bias])

        if has_top(self.model):
            card = card_for(self.model, old, self.classes, self.sources)
        else:
            card = old.without_classes().but(classes=parts.names_of(self.classes), pixels=RAW)
        if kept.all() and old.output == "sigmoid" and self.model.outputs[0].shape[-1] > 1:
            result.layers[-1].activation = keras.activations.sigmoid
        else:
            card = card.but(output="softmax", multi_label=False)
        attach(result, card.but(transforms=(*old.transforms, transform)))
        if old.multi_label and not card.multi_label:
            set_multi_label(result, True)
        return result

    def _normalisation(self, preprocess: Preprocessing) -> dict[str, Any]:
        if callable(preprocess):
            return asdict(measured_pixels(preprocess, self.backbone.input_shape[-1]))
        if preprocess not in ("auto", None):
            raise InputError(f"preprocess={preprocess!r} must be 'auto', None or a function.")
        if own := self.backbone.preprocess:
            mean, std = own.mean.numpy(), own.std.numpy()
            return {"mean": mean, "std": std, "reverse_channels": own.reverse_channels}
        if preprocess is None:
            return {}
        keeps_answers = bool((self.sources != NEW).any())
        return asdict(pixels_for_copy(self.model, self.card, keeps_answers, True))

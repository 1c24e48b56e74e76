"""A model as a TensorFlow function of constants."""

from typing import Any

import keras

from wsms_keras.errors import InputError
from wsms_keras.evaluation.classifier import Classifier
from wsms_keras.graph.folding import fold
from wsms_keras.graph.inference import without_variables
from wsms_keras.graph.intake import behind_preprocess
from wsms_keras.graph.taps import as_vectors, taps_of
from wsms_keras.layers.windows import best_of, chosen
from wsms_keras.litert import Network


def frozen(classifier: Classifier, keep_shared: bool = False) -> Network:
    """From a batch of raw pixels to its answers, with no variable.

    They are the "probabilities", and where the model has them "known", and the "box" of the
    likeliest class or with several labels the "boxes" of all, in pixels of the input.
    """
    if keras.backend.backend() != "tensorflow":
        raise InputError(
            "Exports need KERAS_BACKEND=tensorflow. Save the model, and load it there."
        )
    import tensorflow as tf

    model = behind_preprocess(classifier.model, classifier.card)
    folded = without_variables(fold(model, classifier.input_shape, keep_shared, taps_of))

    def answers(images: Any) -> dict[str, Any]:
        taps = folded(images)
        found = classifier.from_taps(taps | {"features": as_vectors(taps["features"])})
        outputs = {name: x for name, x in found.items() if name in ("probabilities", "known")}
        if "boxes" not in found:
            return outputs
        _, height, width, _ = keras.ops.shape(images)
        boxes = found["boxes"] * tf.cast(tf.stack([width, height] * 2), tf.float32)
        if not classifier.card.multi_label:
            return outputs | {"box": boxes[:, 0]}
        best = best_of(found["probabilities"])[:, None]
        return outputs | {"box": chosen(boxes, best)[:, 0], "boxes": boxes}

    return answers

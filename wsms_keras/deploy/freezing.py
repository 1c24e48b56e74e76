"""A model as a TensorFlow function of constants."""

from typing import Any

import keras

from wsms_keras.errors import InputError
from wsms_keras.evaluation.classifier import Classifier
from wsms_keras.graph.folding import fold
from wsms_keras.graph.intake import behind_preprocess


def frozen(classifier: Classifier, keep_shared: bool = False) -> Any:
    """A `tf.function` from a batch of raw pixels to probabilities, which holds no variable."""
    if keras.backend.backend() != "tensorflow":
        raise InputError(
            "Exports need KERAS_BACKEND=tensorflow. Save the model, and load it there."
        )
    import tensorflow as tf

    shape = classifier.view.shape
    folded = fold(behind_preprocess(classifier.model, classifier.card), shape, keep_shared)
    state = [
        [variable.numpy() for variable in variables]
        for variables in (folded.trainable_variables, folded.non_trainable_variables)
    ]

    @tf.function(input_signature=[tf.TensorSpec((None, *shape), name="images")], autograph=False)
    def probabilities(images: Any) -> Any:
        constants = keras.tree.map_structure(tf.constant, state)
        scores, _ = folded.stateless_call(*constants, images, training=False)
        return classifier.from_scores(scores)

    return probabilities

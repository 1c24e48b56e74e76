"""A model as a TensorFlow function of constants."""

from typing import Any

import keras

from wsms_keras import classifier
from wsms_keras.classifier import ImageShape
from wsms_keras.errors import InputError
from wsms_keras.multistage.folding import fold


def frozen(model: keras.Model, shape: ImageShape, keep_shared: bool = False) -> Any:
    """A `tf.function` from a batch of raw pixels to probabilities, which holds no variable."""
    if keras.backend.backend() != "tensorflow":
        raise InputError(
            "Exports need KERAS_BACKEND=tensorflow. Save the model, and load it there."
        )
    import tensorflow as tf

    folded = fold(model, shape, keep_shared)
    needs_softmax = not classifier.gives_probabilities(model)
    state = [
        [variable.numpy() for variable in variables]
        for variables in (folded.trainable_variables, folded.non_trainable_variables)
    ]

    @tf.function(input_signature=[tf.TensorSpec((None, *shape), name="images")], autograph=False)
    def probabilities(images: Any) -> Any:
        constants = keras.tree.map_structure(tf.constant, state)
        scores, _ = folded.stateless_call(*constants, images, training=False)
        return tf.nn.softmax(scores) if needs_softmax else scores

    return probabilities

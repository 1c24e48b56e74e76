"""The precision that a run takes if its recipe names none."""

import keras

from wsms_keras import runtime
from wsms_keras.card import layers_in
from wsms_keras.evaluation.classifier import Classifier
from wsms_keras.graph.copying import is_custom
from wsms_keras.training.distribution import Devices

# oneDNN has no fast bfloat16 gradient for the first two. The last may be written for float32 alone.
NOT_IN_BFLOAT16 = keras.layers.DepthwiseConv2D | keras.layers.SeparableConv2D | keras.layers.Lambda


def default_precision(classifier: Classifier, devices: Devices) -> str:
    if runtime.gpu_count():
        return "mixed_float16"
    # Only on one host, since hosts with different CPUs would choose differently, and only for the
    # zoo's models, on which bfloat16 was measured to be as accurate.
    gains = runtime.has_fast_bfloat16() and devices.workers == 1 and classifier.card.family
    unsuited = (isinstance(x, NOT_IN_BFLOAT16) or is_custom(x) for x in layers_in(classifier.model))
    return "mixed_bfloat16" if gains and not any(unsuited) else "float32"

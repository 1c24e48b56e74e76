"""What a model from elsewhere takes and gives, as far as its graph proves it."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import layers

from wsms_keras.card import RAW, Pixels
from wsms_keras.errors import InputError
from wsms_keras.graph.learning import has_learnt
from wsms_keras.graph.tracing import Graph

# A layer name found in one keras.applications family alone, and the module whose
# `preprocess_input` that family wants when it does no rescaling of its own. A layer's name
# survives a new head and nesting, where the model's does not.
APPLICATIONS = {
    "conv2_block1_0_bn": "resnet",
    "conv2_block1_concat": "densenet",  # It has ResNet's name too, so it must come after.
    "conv2_block1_preact_bn": "resnet_v2",
    "block5_conv3": "vgg16",
    "conv_dw_1_bn": "mobilenet",
    "expanded_conv_depthwise_BN": "mobilenet_v2",
    "expanded_conv_depthwise_bn": "mobilenet_v2",  # MobileNetV3
    "block1a_project_conv": "mobilenet_v2",  # EfficientNetV2
    "mixed9_0": "inception_v3",
    "block35_1_mixed": "inception_resnet_v2",
    "block14_sepconv2": "xception",
    "reduction_conv_1_stem_1": "nasnet",
    "_stage_0_block_0_layer_scale": "densenet",  # ConvNeXt
}
# EfficientNetV2 B0 to B3 want ImageNet's mean and deviation, though their docstring says −1 to 1.
# They are told from S, M and L by their blocks: how many the first and the second stage have.
EFFICIENTNET_V2_B = {(1, 2), (2, 3)}
PASS_THROUGH = layers.Identity | layers.Dropout | layers.Flatten | layers.Reshape


def proven_pixels(graph: Graph) -> Pixels | None:
    """RAW, if the model's first layers or its first batch statistics fit only 0–255 pixels."""
    black, white = (np.full((1, *graph.input.shape[1:]), value, "float32") for value in (0, 255))
    prelude = graph.prelude()
    if prelude.calls:
        # A ramp, since a layer may standardise each picture and leave nothing of a flat one.
        ramp = np.linspace(0, 255, black.size, dtype="float32").reshape(black.shape)
        values = prelude.run(ramp)
        if np.abs(values).max() <= 16 or values.min() < -50:  # scaled down, or less a mean colour
            return RAW

    norms = (c for c in graph.calls if isinstance(c.operation, layers.BatchNormalization))
    if (norm := next(norms, None)) and has_learnt(norm.operation):
        before = graph.between(graph.input, norm.inputs[0])
        dark, grey, light = (
            before.run(x).reshape(-1, norm.inputs[0].shape[-1]).mean(axis=0)
            for x in (black, white / 2, white)
        )
        span, seen = light - dark, norm.operation.moving_mean.numpy() - dark
        # After a tanh, say, any brightness looks like any other.
        is_linear = np.linalg.norm(grey - dark - span / 2) < 0.05 * np.linalg.norm(span)
        # The mean brightness of its training pictures, where 1 is 255. On 0–1 pixels it is 0.002.
        if is_linear and 0.08 < seen @ span / (span @ span) < 1:
            return RAW
    return None


def augments_raw_pixels(prelude: Graph) -> bool:
    """Whether a layer such as `RandomContrast` would clip pixels that were normalised already."""
    return any(max(getattr(c.operation, "value_range", None) or [0]) > 16 for c in prelude.calls)


def application_pixels(graph: Graph) -> Pixels | None:
    """What the model takes if it is built on one of `keras.applications`, used as documented."""
    names = [call.operation.name for call in graph.calls]
    found = [
        module for mark, module in APPLICATIONS.items() if any(n.endswith(mark) for n in names)
    ]
    if not found:
        return None
    blocks = tuple(
        sum(name.startswith(f"block{stage}") and name.endswith("_project_conv") for name in names)
        for stage in (1, 2)
    )
    is_v2_b = "block1a_dwconv" not in names and blocks in EFFICIENTNET_V2_B
    module = getattr(keras.applications, "densenet" if is_v2_b else found[-1])
    pixels = measured_pixels(module.preprocess_input, channels=3)
    if graph.input.shape[-1] == 3:
        return pixels
    # keras.applications has conventions for three channels only. Others take their average.
    return Pixels((float(np.mean(pixels.mean)),), (float(np.mean(pixels.std)),))


def measured_pixels(function: Callable[[Any], Any], channels: int) -> Pixels:
    """Recover a scale, a shift and a channel order from what `function` does to a few pixels."""
    probe = np.random.default_rng(0).uniform(0, 255, (1, 4, 4, channels)).astype("float32")
    probe[0, 0, 0], probe[0, 0, 1] = 0, 255
    result = keras.ops.convert_to_numpy(function(probe.copy()))
    if result.shape == probe.shape:
        std = 255 / (result[0, 0, 1] - result[0, 0, 0])
        mean = -result[0, 0, 0] * std
        for reverse in False, True:
            if np.allclose(result * std + mean, probe[..., ::-1] if reverse else probe, atol=0.01):
                return Pixels(tuple(mean.tolist()), tuple(std.tolist()), reverse)
    raise InputError(
        "A preprocessing function must only scale, shift or reverse the channels. Put anything "
        "else into the model as layers."
    )


def ignores_range(graph: Graph) -> bool:
    """Whether the answers are the same for 0–255 and 0–1 pixels, so that it does not matter."""
    probe = _noise(graph)
    return bool(np.allclose(graph.run(probe), graph.run(probe / 255), rtol=1e-4, atol=1e-7))


def proven_output(graph: Graph) -> str | None:
    """The kind of output, from the last operation or else from its values."""
    calls = [call for call in graph.calls if not isinstance(call.operation, PASS_THROUGH)]
    last = calls[-1].operation if calls else None
    activation = getattr(getattr(last, "activation", None), "__name__", type(last).__name__.lower())
    if activation in ("softmax", "sigmoid"):
        return activation
    if graph.output.shape[-1] == 1:  # Without a sigmoid it may as well be a regression.
        return None
    if activation == "linear" and isinstance(last, layers.Dense | layers.Conv2D):
        return "logits"
    probe = _noise(graph)
    scores = graph.run(np.concatenate([probe, probe / 255]))
    if scores.min() < 0 or scores.max() > 1.001:
        return "logits"
    return "softmax" if np.allclose(scores.sum(axis=-1), 1, atol=0.02) else None


def _noise(graph: Graph) -> np.ndarray:
    return np.random.default_rng(0).uniform(0, 255, (2, *graph.input.shape[1:])).astype("float32")

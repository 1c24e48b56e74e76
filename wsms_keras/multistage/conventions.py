"""Work out what a backbone expects as input, so that the finished model can take raw pixels."""

from collections.abc import Callable
from typing import Any, Literal

import keras
import numpy as np

from wsms_keras.errors import InputError
from wsms_keras.layers import Preprocess
from wsms_keras.multistage.graph import Graph

Preprocessing = Literal["auto"] | Callable[[Any], Any] | None

# A layer name found in one keras.applications family alone, and the module whose
# `preprocess_input` that family wants when it does no rescaling of its own. A layer's name
# survives a new head and nesting, where the model's does not.
FAMILIES = {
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
KEEPS_PIXEL_RANGE = ("Random", "Resizing", "CenterCrop", "Cropping", "Identity", "Dropout")


def settings_for(graph: Graph, prelude: Graph, preprocess: Preprocessing) -> dict[str, Any]:
    """The arguments of the `Preprocess` layer that goes before `prelude`."""
    if callable(preprocess):
        return _measure(preprocess, graph.input.shape[-1])
    if preprocess not in ("auto", None):
        raise InputError(f"preprocess={preprocess!r} must be 'auto', None or a function.")

    operations = [call.operation for call in prelude.calls]
    if operations and isinstance(own := operations[0], Preprocess):
        return {
            "mean": own.mean.numpy(),
            "std": own.std.numpy(),
            "reverse_channels": own.reverse_channels,
            "image_size": own.image_size,
        }
    rescales = not all(type(op).__name__.startswith(KEEPS_PIXEL_RANGE) for op in operations)
    if preprocess is None or rescales:
        return {}
    names = [call.operation.name for call in graph.calls]
    found = [module for mark, module in FAMILIES.items() if any(n.endswith(mark) for n in names)]
    if not found:
        return {}
    # keras.applications has conventions for three channels only. Others take their average.
    settings = _measure(getattr(keras.applications, found[-1]).preprocess_input, channels=3)
    if graph.input.shape[-1] == 3:
        return settings
    return {"mean": settings["mean"].mean(), "std": settings["std"].mean()}


def _measure(function: Callable[[Any], Any], channels: int) -> dict[str, Any]:
    """Recover a scale, a shift and a channel order from what `function` does to a few pixels."""
    probe = np.random.default_rng(0).uniform(0, 255, (1, 4, 4, channels)).astype("float32")
    probe[0, 0, 0], probe[0, 0, 1] = 0, 255
    result = keras.ops.convert_to_numpy(function(probe.copy()))
    if result.shape == probe.shape:
        std = 255 / (result[0, 0, 1] - result[0, 0, 0])
        mean = -result[0, 0, 0] * std
        for reverse in False, True:
            if np.allclose(result * std + mean, probe[..., ::-1] if reverse else probe, atol=0.01):
                return {"mean": mean, "std": std, "reverse_channels": reverse}
    raise InputError(
        "preprocess must only scale, shift or reverse the channels. Put anything else into the "
        "backbone as layers, and pass preprocess=None."
    )

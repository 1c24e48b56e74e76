"""MobileNetV4-Conv-Small (Qin et al., 2024)."""

import keras
from keras import KerasTensor
from keras.layers import Dense

from wsms_keras.errors import check_number
from wsms_keras.models import family, parts
from wsms_keras.models.mobile import depthwise, norm_act, scaled, with_shortcut
from wsms_keras.models.parts import Classes, Shape, conv

CONV_STAGES = ((32, 32), (96, 64))  # the outputs of a halving 3×3, and of the 1×1 after it
# A stage's outputs, and each block's (first depthwise kernel, middle one, expansion). 0 is none.
UNIVERSAL_STAGES = (
    (96, ((5, 5, 3), (0, 3, 2), (0, 3, 2), (0, 3, 2), (0, 3, 2), (3, 0, 4))),
    (128, ((3, 3, 6), (5, 5, 4), (0, 5, 4), (0, 5, 3), (0, 3, 4), (0, 3, 4))),
)


def mobilenetv4(
    width: float = 1.0,
    *,
    classes: Classes = 1000,
    input_shape: Shape = (224, 224, 3),
    name: str = "mobilenetv4_small",
) -> keras.Model:
    """Plain convolutions and then universal inverted bottlenecks, with ReLU alone.

    Args:
        width: Multiplies the channels of every layer.
        classes, input_shape, name: As for `create_model`.

    Returns:
        An untrained, flat model that takes raw 0–255 pixels and gives probabilities.

    Example:
        >>> wk.models.mobilenetv4(width=0.25, classes=5).output_shape
        (None, 5)
    """
    check_number("width", width, least=0.001)
    images, x = parts.image_input(input_shape)
    x = norm_act(conv(x, scaled(32, width), 3, "conv_stem", stride=2), "relu", "bn1")
    for stage, (first, second) in enumerate(CONV_STAGES):
        x = conv_block(x, scaled(first, width), 3, 2, f"blocks.{stage}.0")
        x = conv_block(x, scaled(second, width), 1, 1, f"blocks.{stage}.1")
        x = parts.end_block(x, stage + 1)
    for stage, (outputs, blocks) in enumerate(UNIVERSAL_STAGES, start=2):
        for i, block in enumerate(blocks):
            x = universal(x, *block, scaled(outputs, width), 1 if i else 2, f"blocks.{stage}.{i}")
        if stage == 3:
            x = conv_block(x, scaled(960, width), 1, 1, "blocks.4.0")
        x = parts.end_block(x, stage + 1)
    x = Dense(scaled(1280, width), use_bias=False, name="conv_head")(parts.pool(x))
    x = parts.classify(parts.end_features(norm_act(x, "relu", "norm_head")), classes)
    return parts.model(images, x, classes, name, family="mobilenetv4")


def conv_block(x: KerasTensor, outputs: int, size: int, stride: int, name: str) -> KerasTensor:
    return norm_act(conv(x, outputs, size, f"{name}.conv", stride), "relu", f"{name}.bn1")


def universal(
    x: KerasTensor, first: int, middle: int, expansion: int, outputs: int, stride: int, name: str
) -> KerasTensor:
    y = x
    if first:
        y = parts.norm(depthwise(y, first, 1, f"{name}.dw_start.conv"), f"{name}.dw_start.bn")
    y = conv(y, expansion * x.shape[-1], 1, f"{name}.pw_exp.conv")
    y = norm_act(y, "relu", f"{name}.pw_exp.bn")
    if middle:
        y = depthwise(y, middle, stride, f"{name}.dw_mid.conv")
        y = norm_act(y, "relu", f"{name}.dw_mid.bn")
    y = parts.norm(conv(y, outputs, 1, f"{name}.pw_proj.conv"), f"{name}.pw_proj.bn")
    return with_shortcut(x, y, stride, name)


FAMILIES = [
    family.Family(
        name="mobilenetv4",
        build=mobilenetv4,
        sizes={"mobilenetv4_small": {}},
        sides=(128, 224),
        weights={
            "mobilenetv4_small": family.HubWeights(
                "timm/mobilenetv4_conv_small.e2400_r224_in1k",
                "331fb803779522b685cf942e15f914fb6741c1eb",
                crop=0.875,
            )
        },
        pretrained=True,
        trained_recipe="transfer",
        space=family.narrower_and_wider,
        wsms_space=family.IMAGENET_WSMS_SPACE,
        use="for the slowest devices",
    )
]

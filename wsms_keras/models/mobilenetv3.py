"""MobileNetV3-Large (Howard et al., 2019)."""

import keras
from keras.layers import Dense

from wsms_keras.errors import check_number
from wsms_keras.models import family, parts
from wsms_keras.models.mobile import inverted_residual, norm_act, scaled
from wsms_keras.models.parts import Classes, Shape

# For each stage: (kernel, first stride, outputs, each block's inner width, squeeze, activation)
STAGES = (
    (3, 1, 16, (16,), False, "relu"),
    (3, 2, 24, (64, 72), False, "relu"),
    (5, 2, 40, (72, 120, 120), True, "relu"),
    (3, 2, 80, (240, 200, 184, 184), False, "hard_silu"),
    (3, 1, 112, (480, 672), True, "hard_silu"),
    (5, 2, 160, (672, 960, 960), True, "hard_silu"),
)
LEVEL_ENDS = {1: 1, 2: 2, 4: 3}  # the stages that end a resolution level, and its number


def mobilenetv3(
    width: float = 1.0,
    *,
    classes: Classes = 1000,
    input_shape: Shape = (224, 224, 3),
    name: str = "mobilenetv3_large",
) -> keras.Model:
    """Inverted residual blocks with squeeze-and-excite, made for phones.

    Args:
        width: Multiplies the channels of every layer.
        classes, input_shape, name: As for `create_model`.

    Returns:
        An untrained, flat model that takes raw 0–255 pixels and gives probabilities.

    Example:
        >>> wk.models.mobilenetv3(width=0.25, classes=5).output_shape
        (None, 5)
    """
    check_number("width", width, least=0.001)
    images, x = parts.image_input(input_shape)
    x = norm_act(parts.conv(x, scaled(16, width), 3, "conv_stem", stride=2), "hard_silu", "bn1")
    for stage, (size, stride, outputs, inners, squeeze, activation) in enumerate(STAGES):
        for i, inner in enumerate(scaled(n, width) for n in inners):
            excite = (scaled(inner / 4, 1), "relu", "hard_sigmoid") if squeeze else None
            shape = inner, scaled(outputs, width), size, 1 if i else stride
            x = inverted_residual(x, *shape, activation, excite, name=f"blocks.{stage}.{i}")
        if stage in LEVEL_ENDS:
            x = parts.end_block(x, LEVEL_ENDS[stage])
    x = parts.conv(x, scaled(960, width), 1, "blocks.6.0.conv")
    x = parts.end_block(norm_act(x, "hard_silu", "blocks.6.0.bn1"), 4)
    x = Dense(scaled(1280, width), activation="hard_silu", name="conv_head")(parts.pool(x))
    x = parts.classify(parts.end_features(x), classes)
    return parts.model(images, x, classes, name, family="mobilenetv3")


FAMILIES = [
    family.Family(
        name="mobilenetv3",
        build=mobilenetv3,
        sizes={"mobilenetv3_large": {}},
        sides=(128, 288),
        weights={
            "mobilenetv3_large": family.HubWeights(
                "timm/mobilenetv3_large_100.ra_in1k",
                "96f46a1c52932f27492dff66c72378eb99b443a7",
                crop=0.875,
            )
        },
        pretrained=True,
        trained_recipe="transfer",
        space=family.narrower_and_wider,
        wsms_space=family.IMAGENET_WSMS_SPACE,
        use="for phones",
    )
]

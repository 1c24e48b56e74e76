"""EfficientNet-B0 (Tan and Le, 2019), padded on both sides as in timm."""

import keras

from wsms_keras.errors import check_number
from wsms_keras.models import family, parts
from wsms_keras.models.mobile import inverted_residual, norm_act, scaled
from wsms_keras.models.parts import Classes, Shape

# For each stage: (kernel, first stride, outputs, blocks)
STAGES = (
    (3, 1, 16, 1),
    (3, 2, 24, 2),
    (5, 2, 40, 2),
    (3, 2, 80, 3),
    (5, 1, 112, 3),
    (5, 2, 192, 4),
    (3, 1, 320, 1),
)
LEVEL_ENDS = {1: 1, 2: 2, 4: 3}  # the stages that end a resolution level, and its number
EXPANSION = 6


def efficientnet(
    width: float = 1.0,
    *,
    classes: Classes = 1000,
    input_shape: Shape = (224, 224, 3),
    name: str = "efficientnet_b0",
) -> keras.Model:
    """Inverted residual blocks, all with squeeze-and-excite and SiLU.

    Args:
        width: Multiplies the channels of every layer.
        classes, input_shape, name: As for `create_model`.

    Returns:
        An untrained, flat model that takes raw 0–255 pixels and gives probabilities.

    Example:
        >>> wk.models.efficientnet(width=0.25, classes=5).output_shape
        (None, 5)
    """
    check_number("width", width, least=0.001)
    images, x = parts.image_input(input_shape)
    x = norm_act(parts.conv(x, scaled(32, width), 3, "conv_stem", stride=2), "silu", "bn1")
    for stage, (size, stride, outputs, blocks) in enumerate(STAGES):
        for i in range(blocks):
            excite = x.shape[-1] // 4, "silu", "sigmoid"
            shape = EXPANSION * x.shape[-1], scaled(outputs, width), size, 1 if i else stride
            x = inverted_residual(x, *shape, "silu", excite, name=f"blocks.{stage}.{i}")
        if stage in LEVEL_ENDS:
            x = parts.end_block(x, LEVEL_ENDS[stage])
    x = norm_act(parts.conv(x, scaled(1280, width), 1, "conv_head"), "silu", "bn2")
    x = parts.classify(parts.end_block(x, 4), classes)
    return parts.model(images, x, classes, name, family="efficientnet")


FAMILIES = [
    family.Family(
        name="efficientnet",
        build=efficientnet,
        sizes={"efficientnet_b0": {}},
        sides=(128, 224),
        weights={
            "efficientnet_b0": family.HubWeights(
                "timm/efficientnet_b0.ra_in1k",
                "1b5383e5f79cc0f7fc067e372f8f26a5fa73f26a",
                crop=0.875,
            )
        },
        pretrained=True,
        trained_recipe="transfer",
        space=family.narrower_and_wider,
        wsms_space=family.IMAGENET_WSMS_SPACE,
        use="for phones, with time to spare",
    )
]

"""ConvNeXt-Tiny (Liu et al., 2022). Layers have the names of timm's modules."""

import keras
from keras import KerasTensor
from keras.layers import Add, Conv2D, DepthwiseConv2D

from wsms_keras.errors import check_number
from wsms_keras.layers import LayerScale, PositionwiseDense
from wsms_keras.models import family, parts
from wsms_keras.models.parts import Classes, Shape, layer_norm

STAGES = ((96, 3), (192, 3), (384, 9), (768, 3))  # (channels, blocks)


def convnext(
    width: float = 1.0,
    *,
    classes: Classes = 1000,
    input_shape: Shape = (224, 224, 3),
    name: str = "convnext_tiny",
) -> keras.Model:
    """Four stages of blocks that are each a 7×7 depthwise convolution and an MLP.

    Args:
        width: Multiplies the channels of every layer.
        classes, input_shape, name: As for `create_model`.

    Returns:
        An untrained, flat model that takes raw 0–255 pixels and gives probabilities.

    Example:
        >>> wk.models.convnext(width=0.25, classes=5).output_shape
        (None, 5)
    """
    check_number("width", width, least=0.001)
    images, x = parts.image_input(input_shape)
    for stage, (full, blocks) in enumerate(STAGES):
        channels, part = max(2, round(full * width)), f"stages.{stage}"
        if stage == 0:
            x = layer_norm(Conv2D(channels, 4, 4, "same", name="stem.0")(x), "stem.1")
        else:
            x = layer_norm(x, f"{part}.downsample.0")
            x = Conv2D(channels, 2, 2, "same", name=f"{part}.downsample.1")(x)
        for i in range(blocks):
            x = block(x, f"{part}.blocks.{i}")
        x = parts.end_block(x, stage + 1)
    x = parts.classify(parts.end_features(layer_norm(parts.pool(x), "head.norm")), classes)
    return parts.model(images, x, classes, name, family="convnext")


def block(x: KerasTensor, name: str) -> KerasTensor:
    y = layer_norm(DepthwiseConv2D(7, padding="same", name=f"{name}.conv_dw")(x), f"{name}.norm")
    y = PositionwiseDense(4 * x.shape[-1], activation="gelu", name=f"{name}.mlp.fc1")(y)
    y = PositionwiseDense(x.shape[-1], name=f"{name}.mlp.fc2")(y)
    return Add(name=f"{name}_add")([x, LayerScale(1e-6, name=f"{name}.gamma")(y)])


def key(layer: str, weight: str) -> str:
    return layer if layer.endswith(".gamma") else family.torch_key(layer, weight)


FAMILIES = [
    family.Family(
        name="convnext",
        build=convnext,
        sizes={"convnext_tiny": {}},
        sides=(128, 224),
        weights={
            "convnext_tiny": family.HubWeights(
                "timm/convnext_tiny.in12k_ft_in1k",
                "aa096f03029c7f0ec052013f64c819b34f8ad790",
                key,
                classifier="head.fc",
                crop=0.95,
            )
        },
        pretrained=True,
        trained_recipe="transfer",
        finetune_rate=1e-4,
        space=family.narrower_and_wider,
        wsms_space=family.IMAGENET_WSMS_SPACE,
        use="for ImageNet's own classes",
    )
]

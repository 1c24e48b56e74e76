"""DenseNet (Huang et al., 2017) as used on CIFAR: no bottlenecks and no compression."""

import keras
from keras import KerasTensor
from keras.layers import AveragePooling2D, Concatenate

from wsms_keras.errors import check_count
from wsms_keras.models import family, parts
from wsms_keras.models.parts import Classes, Shape, conv, norm_relu


def densenet(
    depth: int = 40,
    growth: int = 12,
    *,
    classes: Classes = 10,
    input_shape: Shape = (32, 32, 3),
    name: str | None = None,
) -> keras.Model:
    """Three dense blocks, with a 1×1 convolution and an average pooling between them.

    Args:
        depth: 3n+4, for n layers in each block.
        growth: The channels that each layer adds.
        classes, input_shape, name: As for `create_model`.

    Returns:
        An untrained, flat model that takes raw 0–255 pixels and gives probabilities.

    Example:
        >>> wk.models.densenet(depth=13, growth=8).name
        'densenet13_k8'
    """
    layers = parts.units_for(depth, per_unit=3, fixed=4, family="DenseNet")
    check_count("growth", growth)

    images, x = parts.image_input(input_shape)
    x = conv(x, 16, size=3, name="stem")
    for block in 1, 2, 3:
        if block > 1:
            x = transition(x, name=f"block{block}_transition")
        x = dense_block(x, layers, growth, name=f"block{block}")
        x = parts.end_block(x, block)
    x = parts.classify(norm_relu(x, name="head"), classes)
    return parts.model(images, x, classes, name or f"densenet{depth}_k{growth}", family="densenet")


def dense_block(x: KerasTensor, layers: int, growth: int, name: str) -> KerasTensor:
    for i in range(layers):
        y = norm_relu(x, name=f"{name}_{i}")
        y = conv(y, growth, size=3, name=f"{name}_{i}")
        x = Concatenate(name=f"{name}_{i}_concat")([x, y])
    return x


def transition(x: KerasTensor, name: str) -> KerasTensor:
    x = conv(norm_relu(x, name), x.shape[-1], size=1, name=name)
    return AveragePooling2D(2, padding="same", name=f"{name}_pool")(x)


def space(defaults: family.Options) -> family.Choices:
    return family.narrower_and_wider(defaults, "growth") | family.shallower_and_deeper(defaults, 3)


FAMILIES = [
    family.Family(
        name="densenet",
        build=densenet,
        sizes={
            f"densenet{depth}_k{growth}": {"depth": depth, "growth": growth}
            for depth, growth in ((40, 12), (100, 24), (100, 26))
        },
        paper_recipe="densenet",
        space=space,
        use="the WSMS-Net paper's",
    )
]

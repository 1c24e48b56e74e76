"""Pre-activation ResNet (He et al., 2016) as used on CIFAR, with shortcuts that have no weights."""

import keras
from keras import KerasTensor
from keras.layers import Add, AveragePooling2D

from wsms_keras.errors import check_choice, check_count
from wsms_keras.models import family, parts
from wsms_keras.models.parts import Classes, Shape, conv, norm_relu


def preresnet(
    depth: int = 29,
    width: int = 16,
    *,
    downsample: str = "stride",
    classes: Classes = 10,
    input_shape: Shape = (32, 32, 3),
    name: str | None = None,
) -> keras.Model:
    """Three blocks of pre-activation bottlenecks.

    Args:
        depth: 9n+2, for n bottlenecks in each block.
        width: The blocks give 4, 8 and 16 times this many channels.
        downsample: "stride", or "pool" for a convolution of stride 1 and an average pooling.
        classes, input_shape, name: As for `create_model`.

    Returns:
        An untrained, flat model that takes raw 0–255 pixels and gives probabilities.

    Example:
        >>> wk.cost_of(wk.models.preresnet(depth=29)).parameters
        270234
    """
    units = parts.units_for(depth, per_unit=9, fixed=2, family="Pre-ResNet")
    check_count("width", width)
    check_choice("downsample", downsample, ("stride", "pool"))

    images, x = parts.image_input(input_shape)
    x = conv(x, width, size=3, name="stem")
    for block in 1, 2, 3:
        for i in range(units):
            halve = downsample if block > 1 and i == 0 else None
            x = bottleneck(x, width * 2 ** (block - 1), halve, name=f"block{block}_{i}")
        x = parts.end_block(x, block)
    x = parts.classify(norm_relu(x, name="head"), classes)
    return parts.model(images, x, classes, name or f"preresnet{depth}", family="preresnet")


def bottleneck(x: KerasTensor, width: int, halve: str | None, name: str) -> KerasTensor:
    y = parts.halving_conv(norm_relu(x, f"{name}_a"), width, 1, f"{name}_a", halve)
    y = conv(norm_relu(y, f"{name}_b"), width, size=3, name=f"{name}_b")
    y = conv(norm_relu(y, f"{name}_c"), 4 * width, size=1, name=f"{name}_c")
    if halve:
        x = AveragePooling2D(2, padding="same", name=f"{name}_shortcut_pool")(x)
    if missing := y.shape[-1] - x.shape[-1]:
        x = keras.ops.pad(x, [(0, 0), (0, 0), (0, 0), (0, missing)])
    return Add(name=f"{name}_add")([x, y])


def space(defaults: family.Options) -> family.Choices:
    return family.narrower_and_wider(defaults) | family.shallower_and_deeper(defaults, 9)


FAMILIES = [
    family.Family(
        name="preresnet",
        build=preresnet,
        sizes={f"preresnet{depth}": {"depth": depth} for depth in (29, 164, 1001, 1019)},
        cifar10=("wsms_preresnet29",),
        paper_recipe="preresnet",
        space=space,
        use="for small pictures, with no download",
    )
]

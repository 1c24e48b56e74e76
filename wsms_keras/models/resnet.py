"""ResNet (He et al., 2016) as in fb.resnet.torch: the stride on the 3×3, projection shortcuts."""

import re

import keras
from keras import KerasTensor
from keras.layers import Add, MaxPooling2D, ZeroPadding2D

from wsms_keras.errors import check_choice, check_count
from wsms_keras.models import family, parts
from wsms_keras.models.parts import Classes, Shape, halving_conv, norm, norm_relu, relu

BOTTLENECKS_FROM_DEPTH = 50
UNEVEN_UNITS = {34: (3, 4, 6, 3), 152: (3, 8, 36, 3), 200: (3, 24, 36, 3)}


def resnet(
    depth: int = 50,
    width: int = 64,
    *,
    downsample: str = "stride",
    classes: Classes = 1000,
    input_shape: Shape = (224, 224, 3),
    name: str | None = None,
) -> keras.Model:
    """Four blocks of residual units.

    Args:
        depth: Units have two 3×3 convolutions below 50, and are bottlenecks from there.
        width: The channels of the stem and of the first block.
        downsample: "stride", or "pool" for a convolution of stride 1 and an average pooling.
        classes, input_shape, name: As for `create_model`.

    Returns:
        An untrained, flat model that takes raw 0–255 pixels and gives probabilities.

    Example:
        >>> wk.cost_of(wk.models.resnet(depth=18)).parameters
        11689512
    """
    check_count("depth", depth)
    check_count("width", width)
    check_choice("downsample", downsample, ("stride", "pool"))

    images, x = parts.image_input(input_shape)
    x = norm_relu(parts.conv(x, width, size=7, stride=2, name="stem"), name="stem")
    x = MaxPooling2D(3, strides=2, name="stem_pool")(ZeroPadding2D(1, name="stem_pool_pad")(x))
    for block, units in enumerate(units_per_block(depth), start=1):
        inner = width * 2 ** (block - 1)
        convs = [(inner, 3), (inner, 3)]
        if depth >= BOTTLENECKS_FROM_DEPTH:
            convs = [(inner, 1), (inner, 3), (4 * inner, 1)]
        for i in range(units):
            halve = downsample if block > 1 and i == 0 else None
            x = residual_unit(x, convs, halve, name=f"block{block}_{i}")
        x = parts.end_block(x, block)
    x = parts.classify(x, classes)
    return parts.model(images, x, classes, name or f"resnet{depth}", family="resnet")


def residual_unit(
    x: KerasTensor, convs: list[tuple[int, int]], halve: str | None, name: str
) -> KerasTensor:
    """`convs` holds each convolution's (filters, size). The first 3×3 does the halving."""
    first_3x3 = [size for _, size in convs].index(3)
    y = x
    for i, (filters, size) in enumerate(convs):
        part = f"{name}_{'abc'[i]}"
        y = norm(halving_conv(y, filters, size, part, halve if i == first_3x3 else None), part)
        if i < len(convs) - 1:
            y = relu(y, part)
    if halve or x.shape[-1] != y.shape[-1]:
        x = norm(halving_conv(x, y.shape[-1], 1, f"{name}_shortcut", halve), f"{name}_shortcut")
    return relu(Add(name=f"{name}_add")([x, y]), name)


def units_per_block(depth: int) -> tuple[int, ...]:
    """The published layouts. At other depths the third block takes up the difference."""
    if depth in UNEVEN_UNITS:
        return UNEVEN_UNITS[depth]
    if depth >= BOTTLENECKS_FROM_DEPTH:
        return 3, 4, parts.units_for(depth, 3, 2, "bottleneck ResNet", least=16) - 10, 3
    each, extra = divmod(parts.units_for(depth, 2, 2, "ResNet", least=4), 4)
    return each, each, each + extra, each


def key(layer: str, weight: str) -> str:
    """A weight's name in timm's files."""
    if unit := re.fullmatch(r"block(\d)_(\d+)_(a|b|c|shortcut)_(conv|bn)", layer):
        block, number, part, kind = unit.groups()
        if part == "shortcut":
            layer = f"layer{block}.{number}.downsample.{int(kind == 'bn')}"
        else:
            layer = f"layer{block}.{number}.{kind}{'abc'.index(part) + 1}"
    return family.torch_key({"stem_conv": "conv1", "stem_bn": "bn1"}.get(layer, layer), weight)


# From Wightman et al., "ResNet strikes back".
REVISIONS = {
    "resnet18": "491b427b45c94c7fb0e78b5474cc919aff584bbf",
    "resnet50": "767268603ca0cb0bfe326fa87277f19c419566ef",
}
FAMILIES = [
    family.Family(
        name="resnet",
        build=resnet,
        sizes={f"resnet{depth}": {"depth": depth} for depth in (18, 50, 101, 152)},
        sides=(96, 224),  # The stem shrinks the image four times.
        weights={
            name: family.HubWeights(f"timm/{name}.a1_in1k", revision, key, "fc", crop=0.95)
            for name, revision in REVISIONS.items()
        },
        paper_recipe="resnet",
        finetune_rate=2e-3,
        space=family.narrower_and_wider,
        wsms_space=family.IMAGENET_WSMS_SPACE,
        use="to fine-tune on what is unlike photographs",
    )
]

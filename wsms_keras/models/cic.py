"""Convolution in Convolution (Pang et al., 2016), and the Network in Network that it thins."""

import re
from collections.abc import Collection, Sequence

import keras
from keras.layers import Activation, Dropout, GlobalMaxPooling2D, MaxPooling2D

from wsms_keras.errors import InputError, check_choice, check_count, check_number
from wsms_keras.layers import ChannelConv
from wsms_keras.models import family, parts
from wsms_keras.models.parts import Classes, Shape, conv, norm_relu

FIRST_SIZES = (5, 5, 3)
MIDDLE_WIDTHS = (160, 192, 192)
LAST_WIDTHS = (96, 192)


def cic(
    kernel_size: int = 5,
    kernel_length: int = 3,
    *,
    channels: int | Sequence[int] = 224,
    pattern: str = "010",
    sparse_blocks: Collection[int] = (1, 2, 3),
    shared: bool = False,
    width: float = 1.0,
    dropout: float = 0.5,
    classes: Classes = 10,
    input_shape: Shape = (32, 32, 3),
    name: str | None = None,
) -> keras.Model:
    """Three blocks, each a three-layer MLP slid over the image, with some layers sparse.

    Args:
        kernel_size: The spatial size of a sparse middle layer: 1 in CiC-1D, 5 in CiC-3D.
        kernel_length: How many neighbouring channels a sparse layer's unit sees.
        channels: The first layer's width, for all blocks or for each.
        pattern: A 1 for each sparse layer of the MLP. The layer that reads the image and the
            one that gives the classes stay dense.
        sparse_blocks: The blocks that follow `pattern`. The others are dense.
        shared: Whether a sparse layer's units share their weights.
        width: Multiplies the width of every dense layer but the last.
        dropout: The rate, between blocks.
        classes, input_shape, name: As for `create_model`.

    Returns:
        An untrained, flat model that takes raw 0–255 pixels and gives probabilities.

    Example:
        >>> wk.cost_of(wk.models.cic(kernel_size=1)).parameters
        1012898
    """
    per_block = tuple(channels) if isinstance(channels, Sequence) else (channels,) * 3
    pattern = str(pattern)  # On the command line, 110 arrives as a number.
    check_options(per_block, pattern, sparse_blocks)
    check_number("width", width, least=0.001)
    check_number("dropout", dropout, most=0.99)
    last_widths = [*(scaled(n, width) for n in LAST_WIDTHS), parts.count_of(classes)]

    images, x = parts.image_input(input_shape)
    for i, block in enumerate((1, 2, 3)):
        if block > 1:
            x = MaxPooling2D(3, strides=2, padding="same", name=f"block{block}_pool")(x)
            x = Dropout(dropout, name=f"block{block}_dropout")(x)
        mlp = {  # layer: (dense width, dense size, sparse size)
            "a": (scaled(per_block[i], width), FIRST_SIZES[i], FIRST_SIZES[i]),
            "b": (scaled(MIDDLE_WIDTHS[i], width), 1, kernel_size),
            "c": (last_widths[i], 1, 1),
        }
        for flag, (layer, (filters, dense_size, sparse_size)) in zip(
            pattern, mlp.items(), strict=True
        ):
            part = f"block{block}_{layer}"
            if flag == "1" and block in sparse_blocks and part not in ("block1_a", "block3_c"):
                x = ChannelConv(kernel_length, sparse_size, shared, name=f"{part}_sparse")(x)
            else:
                x = conv(x, filters, dense_size, name=part)
            x = norm_relu(x, name=part)
            if part in ("block1_c", "block2_c", "block3_b"):  # block3_c is the classifier.
                x = parts.end_block(x, block)
    x = GlobalMaxPooling2D(name="head_pool")(x)
    x = Activation("softmax", dtype="float32", name="probabilities")(x)
    name = name or ("cic1d" if kernel_size == 1 else "cic3d")
    return parts.model(images, x, classes, name, family="cic" if sparse_blocks else "nin")


def nin(
    *,
    channels: int | Sequence[int] = 192,
    width: float = 1.0,
    dropout: float = 0.5,
    classes: Classes = 10,
    input_shape: Shape = (32, 32, 3),
    name: str = "nin",
) -> keras.Model:
    """Network in Network (Lin et al., 2014): `cic` with no sparse block.

    Args:
        channels, width, dropout: As for `cic`.
        classes, input_shape, name: As for `create_model`.

    Returns:
        An untrained, flat model that takes raw 0–255 pixels and gives probabilities.

    Example:
        >>> wk.cost_of(wk.models.nin()).parameters
        968404
    """
    return cic(
        channels=channels,
        sparse_blocks=(),
        width=width,
        dropout=dropout,
        classes=classes,
        input_shape=input_shape,
        name=name,
    )


def scaled(filters: int, width: float) -> int:
    return max(1, round(filters * width))


def check_options(channels: Sequence[int], pattern: str, sparse_blocks: Collection[int]) -> None:
    if len(channels) != 3:
        raise InputError(f"channels={channels} must be one number, or one for each of 3 blocks.")
    for count in channels:
        check_count("channels", count)
    if not re.fullmatch("[01]{3}", pattern):
        raise InputError(
            f"pattern={pattern!r} must be a string with a 0 or 1 for each of the three layers. "
            "The paper has '010', '011', '100', '110' and '111'."
        )
    if not isinstance(sparse_blocks, Collection):
        raise InputError(f"sparse_blocks={sparse_blocks!r} must be a list, such as [2] or [1, 2].")
    for block in sparse_blocks:
        check_choice("sparse_blocks", block, (1, 2, 3))


def space(defaults: family.Options) -> family.Choices:
    """In the order that a greedy search takes them, which begins as the paper's does."""
    counts = family.around(defaults, "channels", 160, 192, 224, 256)
    return (
        family.around(defaults, "kernel_length", 6, 12, 18)
        | counts
        | dict.fromkeys(("channels1", "channels2", "channels3"), counts["channels"])
        | family.around(defaults, "sparse_blocks", [2], [1, 2])
        | family.around(defaults, "kernel_size", 1, 3, 5)
        | family.around(defaults, "pattern", "011", "100", "110", "111")
    )


FAMILIES = [
    family.Family(
        name="nin",
        build=nin,
        sizes={"nin": {}},
        paper_recipe="cic",
        space=space,
        searches_first=True,
        use="the CiC paper's baseline",
    ),
    family.Family(
        name="cic",
        build=cic,
        sizes={"cic1d": {"kernel_size": 1}, "cic3d": {"kernel_size": 5}},
        cifar10=("cic3d",),
        paper_recipe="cic",
        space=space,
        searches_first=True,
        use="the CiC paper's",
    ),
]

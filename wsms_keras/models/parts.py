"""What the families have in common."""

import re
from collections.abc import Sequence
from numbers import Integral

import keras
import numpy as np
from keras import KerasTensor

from wsms_keras.card import Card, attach
from wsms_keras.errors import InputError, check_count
from wsms_keras.layers import BatchNormalization, Preprocess

Classes = int | Sequence[str]
Shape = Sequence[int | None]

IMAGENET_MEAN = (123.675, 116.28, 103.53)
IMAGENET_STD = (58.395, 57.12, 57.375)

# Torch's values, as in the papers. At Keras's momentum of 0.99 the moving statistics lag so far
# behind that a short run validates at chance.
NORM_MOMENTUM = 0.9
NORM_EPSILON = 1e-5

# Keeps every graph within `runtime.RECURSION_LIMIT`.
MAX_DEPTH = 4000

BLOCK_END = re.compile(r"block\d+_end")
FEATURES = "features"


def image_input(shape: Shape) -> tuple[KerasTensor, KerasTensor]:
    """Return a model's raw input, and that input normalised."""
    check_input_shape(shape)
    images = keras.Input(tuple(shape), name="images")
    # For any other number of channels, the average over the colours.
    mean, std = (IMAGENET_MEAN, IMAGENET_STD) if shape[-1] == 3 else (114.5, 57.6)
    return images, Preprocess(mean, std, name="preprocess")(images)


def model(
    images: KerasTensor, probabilities: KerasTensor, classes: Classes, name: str, family: str
) -> keras.Model:
    """The finished model, with its card."""
    card = Card(family=family).but(classes=names_of(classes))
    return attach(keras.Model(images, probabilities, name=name), card)


def padded(x: KerasTensor, size: int, stride: int, name: str) -> tuple[KerasTensor, str]:
    """A convolution's input and its `padding`. With a stride, "same" would pad one side only."""
    if stride > 1 and size > 1:
        return keras.layers.ZeroPadding2D(size // 2, name=f"{name}_pad")(x), "valid"
    return x, "same"


def conv(x: KerasTensor, filters: int, size: int, name: str, stride: int = 1) -> KerasTensor:
    """A convolution with no bias, whose output is its input's size over `stride`, rounded up."""
    x, padding = padded(x, size, stride, name)
    return keras.layers.Conv2D(
        filters,
        size,
        strides=stride,
        padding=padding,
        use_bias=False,
        kernel_initializer="he_normal",
        name=f"{name}_conv",
    )(x)


def halving_conv(x: KerasTensor, filters: int, size: int, name: str, by: str | None) -> KerasTensor:
    """A convolution that halves the map by its "stride", by a "pool" after it, or not at all."""
    x = conv(x, filters, size, name, stride=2 if by == "stride" else 1)
    if by == "pool":
        x = keras.layers.AveragePooling2D(2, padding="same", name=f"{name}_pool")(x)
    return x


def norm(x: KerasTensor, name: str) -> KerasTensor:
    return BatchNormalization(momentum=NORM_MOMENTUM, epsilon=NORM_EPSILON, name=f"{name}_bn")(x)


def layer_norm(x: KerasTensor, name: str) -> KerasTensor:
    return keras.layers.LayerNormalization(epsilon=1e-6, name=name)(x)


def relu(x: KerasTensor, name: str) -> KerasTensor:
    return keras.layers.ReLU(name=f"{name}_relu")(x)


def norm_relu(x: KerasTensor, name: str) -> KerasTensor:
    return relu(norm(x, name), name)


def end_block(x: KerasTensor, block: int) -> KerasTensor:
    """Name the place where a resolution level ends."""
    return keras.layers.Identity(name=f"block{block}_end")(x)


def end_features(x: KerasTensor) -> KerasTensor:
    """Name what the classifier reads, so that a transform keeps the layers that lead to it."""
    return keras.layers.Identity(name=FEATURES)(x)


def pool(x: KerasTensor) -> KerasTensor:
    return keras.layers.GlobalAveragePooling2D(name="head_pool")(x)


def classify(x: KerasTensor, classes: Classes) -> KerasTensor:
    x = pool(x) if len(x.shape) == 4 else x
    return keras.layers.Dense(
        count_of(classes), activation="softmax", dtype="float32", name="probabilities"
    )(x)


def count_of(classes: Classes) -> int:
    count = len(names) if (names := names_of(classes)) is not None else classes
    check_count("classes", count, least=2)
    return int(count)  # type: ignore[arg-type]


def names_of(classes: Classes) -> list[str] | None:
    if not isinstance(classes, list | tuple | np.ndarray):
        return None
    names = [str(name) for name in classes]
    if len(set(names)) < len(names):
        raise InputError(f"Class names must differ from each other, but got {names}.")
    return names


def check_input_shape(shape: Shape) -> None:
    if not (
        isinstance(shape, list | tuple)
        and len(shape) == 3
        and shape[-1] is not None
        and all(side is None or (isinstance(side, Integral) and int(side) > 0) for side in shape)
    ):
        raise InputError(
            f"input_shape={shape!r} must be (height, width, channels), such as (32, 32, 3)."
        )


def units_for(depth: int, per_unit: int, fixed: int, family: str, least: int = 1) -> int:
    """Solve depth = per_unit·n + fixed for n."""
    check_count("depth", depth)
    if depth > MAX_DEPTH:
        raise InputError(f"depth={depth} is past the limit. Use depth <= {MAX_DEPTH}.")
    units, left_over = divmod(depth - fixed, per_unit)
    if left_over or units < least:
        below = per_unit * max(units, least) + fixed
        raise InputError(
            f"depth={depth} does not fit a {family}, whose depth is {per_unit}n+{fixed} with "
            f"n >= {least}. Use {below} or {below + per_unit}."
        )
    return units

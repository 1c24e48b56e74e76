"""DINOv2-Small (Oquab et al., 2023), a vision transformer. Layers have the original's names."""

import keras
from keras import KerasTensor
from keras.layers import Add, Conv2D, Flatten

from wsms_keras.errors import InputError, check_count, check_number
from wsms_keras.layers import Attention, LayerScale, PositionwiseDense, Tokens
from wsms_keras.models import family, parts
from wsms_keras.models.parts import Classes, Shape, layer_norm

PATCH = 14
GRID = 37  # It was last trained at 518 pixels.
HEADS = 6
HEAD_SIZE = 64


def dinov2(
    depth: int = 12,
    width: float = 1.0,
    *,
    classes: Classes = 1000,
    input_shape: Shape = (224, 224, 3),
    name: str = "dinov2_small",
) -> keras.Model:
    """Attention among patches of 14 pixels, read out from the class token.

    Args:
        depth: The number of transformer blocks.
        width: Multiplies the channels of every layer.
        classes, input_shape, name: As for `create_model`. The size cannot be left open.

    Returns:
        An untrained, flat model that takes raw 0–255 pixels and gives probabilities.

    Example:
        >>> wk.models.dinov2(depth=2, classes=5).output_shape
        (None, 5)
    """
    check_count("depth", depth)
    check_number("width", width, least=0.001)
    images, x = parts.image_input(input_shape)
    if None in images.shape[1:]:
        raise InputError(f"{name} needs a fixed size. Use input_shape=(224, 224, 3), say.")
    channels = HEADS * max(1, round(HEAD_SIZE * width))
    x = Conv2D(channels, PATCH, PATCH, "same", name="embeddings.patch_embeddings.projection")(x)
    x = Tokens(GRID, name="embeddings")(x)
    for i in range(depth):
        x = block(x, name=f"encoder.layer.{i}", is_last=i == depth - 1)
    x = Flatten(name="class_token")(layer_norm(x, "layernorm"))
    x = parts.classify(parts.end_features(x), classes)
    return parts.model(images, x, classes, name, family="dinov2")


def block(x: KerasTensor, name: str, is_last: bool) -> KerasTensor:
    channels, attention = x.shape[-1], f"{name}.attention.attention"
    y = asking = layer_norm(x, f"{name}.norm1")
    if is_last:  # Only the class token is read from here on.
        x, asking = x[:, :1], y[:, :1]
    queries = PositionwiseDense(channels, name=f"{attention}.query")(asking)
    keys, values = (
        PositionwiseDense(channels, name=f"{attention}.{part}")(y) for part in ("key", "value")
    )
    y = Attention(HEADS, name=attention)([queries, keys, values])
    y = PositionwiseDense(channels, name=f"{name}.attention.output.dense")(y)
    x = Add(name=f"{name}_add1")([x, LayerScale(name=f"{name}.layer_scale1")(y)])

    y = PositionwiseDense(4 * channels, "gelu", name=f"{name}.mlp.fc1")(
        layer_norm(x, f"{name}.norm2")
    )
    y = PositionwiseDense(channels, name=f"{name}.mlp.fc2")(y)
    return Add(name=f"{name}_add2")([x, LayerScale(name=f"{name}.layer_scale2")(y)])


def key(layer: str, weight: str) -> str:
    return f"{layer}.lambda1" if "layer_scale" in layer else family.torch_key(layer, weight)


FAMILIES = [
    family.Family(
        name="dinov2",
        build=dinov2,
        sizes={"dinov2_small": {}},
        sides=(224, 224),
        transforms=(),  # It has one resolution level, and its attention spans the picture.
        weights={
            "dinov2_small": family.HubWeights(
                "facebook/dinov2-small",
                "ed25f3a31f01632728cabb09d1542f84ab7b0056",
                key,
                classifier=None,
                unused=("embeddings.mask_token",),
            )
        },
        pretrained=True,
        trained_recipe="transfer",
        finetune_rate=1e-5,
        space=family.narrower_and_wider,
        use="the most accurate on photographs",
    )
]

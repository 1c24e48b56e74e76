"""The blocks of the MobileNets and EfficientNet. Layers have the names of timm's modules."""

from keras import KerasTensor, layers

from wsms_keras.models import parts


def scaled(channels: float, width: float) -> int:
    """A multiple of eight, which is never a tenth under `channels` times `width`."""
    rounded = max(8, int(channels * width + 4) // 8 * 8)
    return rounded + 8 * (rounded < 0.9 * channels * width)


def norm_act(x: KerasTensor, activation: str | None, name: str) -> KerasTensor:
    x = parts.norm(x, name)
    return layers.Activation(activation, name=f"{name}_act")(x) if activation else x


def depthwise(x: KerasTensor, size: int, stride: int, name: str) -> KerasTensor:
    x, padding = parts.padded(x, size, stride, name)
    return layers.DepthwiseConv2D(
        size, stride, padding, use_bias=False, depthwise_initializer="he_normal", name=name
    )(x)


def squeeze_excite(
    x: KerasTensor, width: int, activation: str, gate: str, name: str
) -> KerasTensor:
    y = layers.GlobalAveragePooling2D(keepdims=True, name=f"{name}_pool")(x)
    y = layers.Conv2D(width, 1, activation=activation, name=f"{name}.conv_reduce")(y)
    y = layers.Conv2D(x.shape[-1], 1, activation=gate, name=f"{name}.conv_expand")(y)
    return layers.Multiply(name=f"{name}_scale")([x, y])


def inverted_residual(
    x: KerasTensor,
    inner: int,
    outputs: int,
    size: int,
    stride: int,
    activation: str,
    excite: tuple[int, str, str] | None,
    name: str,
) -> KerasTensor:
    """Widen to `inner`, convolve each channel, perhaps weigh the channels, and narrow again."""
    y, norms, last = x, (f"{name}.bn{i}" for i in (1, 2, 3)), "conv_pw"
    if name != "blocks.0.0":  # The first block does not widen.
        y = norm_act(parts.conv(y, inner, 1, f"{name}.conv_pw"), activation, next(norms))
        last = "conv_pwl"
    y = norm_act(depthwise(y, size, stride, f"{name}.conv_dw"), activation, next(norms))
    if excite:
        y = squeeze_excite(y, *excite, name=f"{name}.se")
    y = parts.norm(parts.conv(y, outputs, 1, f"{name}.{last}"), next(norms))
    return with_shortcut(x, y, stride, name)


def with_shortcut(x: KerasTensor, y: KerasTensor, stride: int, name: str) -> KerasTensor:
    fits = stride == 1 and x.shape[-1] == y.shape[-1]
    return layers.Add(name=f"{name}_add")([x, y]) if fits else y

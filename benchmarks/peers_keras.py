"""The zoo's networks from Keras's own layers alone."""

from typing import Any

import keras
import numpy as np
from keras import layers


def stock_config(config: Any) -> Any:
    """A model's config with Keras's layers for ours, so that it loads without `wsms_keras`."""
    config = {**config, "layers": [dict(layer) for layer in config["layers"]]}
    for layer in config["layers"]:
        own = layer["config"]
        if layer["class_name"] == "BatchNormalization":
            layer.update(module="keras.layers", registered_name=None)
        elif layer["class_name"] == "Preprocess":
            mean, std = np.array(own["mean"]), np.array(own["std"])
            stock = layers.Rescaling((1 / std).tolist(), (-mean / std).tolist(), name=own["name"])
            layer.update(keras.saving.serialize_keras_object(stock))
        elif layer["class_name"] == "ChannelConv":
            stock = ThreeDepthwise(own["kernel_size"], name=own["name"])
            layer.update(keras.saving.serialize_keras_object(stock))
    return config


@keras.saving.register_keras_serializable("peers")
class ThreeDepthwise(layers.Layer):
    """The channel convolution of length 3, as a sum of three depthwise ones."""

    def __init__(self, size: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.taps = [layers.DepthwiseConv2D(size, padding="same", use_bias=False) for _ in range(3)]

    def build(self, shape: tuple[Any, ...]) -> None:
        for tap in self.taps:
            tap.build((*shape[:3], shape[3] - 2))

    def call(self, x: Any) -> Any:
        outputs = x.shape[3] - 2
        first, second, third = (tap(x[..., i : i + outputs]) for i, tap in enumerate(self.taps))
        return first + second + third

"""What identifies a run, so that a folder is never taken up with another model or other data."""

import hashlib
import re
from typing import Any

import keras
import numpy as np

from wsms_keras import classifier
from wsms_keras.data import Split
from wsms_keras.multistage.backbone import is_trained
from wsms_keras.training.recipes import usual_recipe


def describe_start(model: keras.Model) -> dict[str, str]:
    """The first kernel tells trained weights apart. A new head is different each time."""
    kernels = (weight.numpy() for weight in model.weights if weight.name == "kernel")
    digest = hashlib.sha256(next(kernels, b"")).hexdigest()[:16] if is_trained(model) else "random"
    return {"weights": digest, "usual_recipe": usual_recipe(model)}


def describe_model(model: keras.Model) -> dict[str, Any]:
    """Enough to tell two models apart. It leaves out the numbers that Keras puts on names."""
    options = ("rate", "strides", "pool_size", "padding", "activation", "trainable")
    layers = [
        (type(layer).__name__, [config[key] for key in options if key in config])
        for layer in model.layers
        for config in [layer.get_config()]
    ]
    shapes = [tuple(weight.shape) for weight in model.weights]
    return {
        "name": re.sub(r"_\d+$", "", model.name),
        "input_shape": classifier.input_shape_of(model),
        "parameters": model.count_params(),
        "architecture": hashlib.sha256(repr((layers, shapes)).encode()).hexdigest()[:16],
    }


def describe_data(splits: dict[str, Split], digests: dict[str, np.ndarray]) -> dict[str, Any]:
    description: dict[str, Any] = {"classes": list(splits["train"].class_names)}
    for name, split in splits.items():
        content = hashlib.sha256(digests[name].tobytes() + split.labels.tobytes())
        description[name] = {"images": len(split), "content": content.hexdigest()[:16]}
    return description

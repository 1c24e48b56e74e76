"""Pretrained weights: from huggingface.co, and ours for CIFAR-10."""

import csv
from pathlib import Path
from typing import Any

import keras
import numpy as np

from wsms_keras.card import Pictures, attach, head_of, stored_card
from wsms_keras.errors import InputError, JobError
from wsms_keras.graph.intake import read_card
from wsms_keras.layers import Preprocess
from wsms_keras.models.family import HubWeights
from wsms_keras.zoo.registry import BUILT_IN, Entry, entry_for

CIFAR10 = Path(__file__).parent / "cifar10"
FILE = "model.safetensors"


def cifar10_files() -> dict[str, Path]:
    names = (name for family in BUILT_IN.values() for name in family.cifar10)
    return {name: CIFAR10 / f"{name}.keras" for name in names}


def hub_names() -> list[str]:
    return [name for family in BUILT_IN.values() for name in family.weights]


def cifar10_model(name: str) -> keras.Model:
    model = keras.saving.load_model(cifar10_files()[name], compile=False)
    origin = {"backbone": entry_for(name).backbone, "white": None}
    return attach(model, read_card(model).but(numbered=True, pictures=Pictures(), **origin))


def imagenet_classes() -> list[str]:
    with (Path(__file__).parent / "imagenet.csv").open(newline="", encoding="utf-8") as file:
        return [row["name"] for row in csv.DictReader(file)]


def hub_model(entry: Entry, file: Path | None = None, **arguments: Any) -> keras.Model:
    """The plain form of `entry` with the weights in `file`, which is fetched if it is None.

    `arguments` go to the builder. With `classes` among them, the last layer starts at zero.
    """
    from safetensors import SafetensorError
    from safetensors.numpy import load_file

    if (source := entry.family.weights.get(entry.backbone)) is None:
        raise InputError(f"{entry.backbone} has no ImageNet weights. {', '.join(hub_names())} do.")
    file, model = file or _download(source), entry.build(**arguments)
    has_head = source.classifier is not None and "classes" not in arguments
    try:
        _assign(model, load_file(file), source, has_head)
    except (KeyError, SafetensorError, ValueError) as error:
        raise InputError(
            f"{file} does not hold the weights of {source.repository}: {error}"
        ) from error

    card = (stored_card(model) or read_card(model)).but(backbone=entry.backbone)
    if has_head:
        card = card.but(classes=imagenet_classes(), crop=source.crop, numbered=True, renamable=True)
    return attach(model, card)


def _assign(
    model: keras.Model, tensors: dict[str, np.ndarray], source: HubWeights, has_head: bool
) -> None:
    head = head_of(model)
    for layer in model.layers:
        for weight in () if isinstance(layer, Preprocess) else layer.weights:
            if layer is head and not has_head:
                weight.assign(np.zeros(weight.shape))
                continue
            module = str(source.classifier) if layer is head else layer.name
            weight.assign(_channels_last(tensors.pop(source.key(module, weight.name)), layer))
    spare = (*source.unused, f"{source.classifier}.")
    for key in tensors:
        if not (key.endswith("num_batches_tracked") or key.startswith(spare)):
            raise ValueError(f"it also has {key}")


def _channels_last(tensor: np.ndarray, layer: keras.Layer) -> np.ndarray:
    if isinstance(layer, keras.layers.Dense) and tensor.ndim > 1:  # Torch's may be a 1×1 kernel.
        return tensor.reshape(tensor.shape[:2]).T
    if tensor.ndim != 4:
        return tensor
    is_depthwise = isinstance(layer, keras.layers.DepthwiseConv2D)
    return tensor.transpose((2, 3, 0, 1) if is_depthwise else (2, 3, 1, 0))


def _download(source: HubWeights) -> Path:
    import huggingface_hub

    try:
        return Path(
            huggingface_hub.hf_hub_download(source.repository, FILE, revision=source.revision)
        )
    except Exception as error:  # The hub's client lets its HTTP library's own errors through.
        raise JobError(
            f"Could not fetch {FILE} of {source.repository} from huggingface.co "
            f"({type(error).__name__}). Download it on another machine, and give its path as "
            f"weights='{FILE}' or --weights {FILE}. --weights none trains from nothing."
        ) from error

"""Trained weights: ours for CIFAR-10, and timm's for ImageNet.

The latter are from Wightman et al., "ResNet strikes back", under Apache 2.0.
"""

import re
from collections.abc import Callable
from pathlib import Path

import keras
import numpy as np

from wsms_keras.errors import InputError, JobError
from wsms_keras.files import PathLike

CIFAR10 = Path(__file__).parent / "cifar10"
CIFAR10_CLASSES = [
    *("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")
]
REPOSITORIES = {"resnet18": "timm/resnet18.a1_in1k", "resnet50": "timm/resnet50.a1_in1k"}
FILE = "model.safetensors"
TORCH_NAMES = {
    **{"kernel": "weight", "bias": "bias", "gamma": "weight", "beta": "bias"},
    **{"moving_mean": "running_mean", "moving_variance": "running_var"},
}


def cifar10_files() -> dict[str, Path]:
    return {path.stem: path for path in sorted(CIFAR10.glob("*.keras"))}


def is_imagenet(weights: PathLike) -> bool:
    return weights == "imagenet" or Path(weights).suffix == ".safetensors"


def imagenet_model(name: str, build: Callable[[], keras.Model], file: Path | None) -> keras.Model:
    """Build the plain ResNet `name` with the weights in `file`, which is fetched if it is None."""
    from safetensors import SafetensorError
    from safetensors.numpy import load_file

    if name not in REPOSITORIES:
        raise InputError(f"{name} has no ImageNet weights. {' and '.join(REPOSITORIES)} have.")
    file, model = file or Path(_download(REPOSITORIES[name])), build()
    try:
        tensors = load_file(file)
        for layer in model.layers:
            if layer.trainable_weights:
                keys = [f"{_torch_name(layer.name)}.{TORCH_NAMES[w.name]}" for w in layer.weights]
                layer.set_weights([_channels_last(tensors.pop(key)) for key in keys])
        if unused := [key for key in tensors if not key.endswith("num_batches_tracked")]:
            raise ValueError(f"it also has {unused[0]}")
    except (KeyError, SafetensorError, ValueError) as error:
        raise InputError(f"{file} does not hold the weights of timm's {name}: {error}") from error
    return model


def _download(repository: str) -> str:
    import huggingface_hub

    try:
        return huggingface_hub.hf_hub_download(repository, FILE)
    except Exception as error:  # The hub's client lets its HTTP library's own errors through.
        raise JobError(
            f"Could not fetch {FILE} of {repository} from huggingface.co ({type(error).__name__}). "
            f"Download it on another machine, and give its path as weights='{FILE}' or "
            f"--weights {FILE}."
        ) from error


def _torch_name(layer: str) -> str:
    if unit := re.fullmatch(r"block(\d)_(\d+)_(a|b|c|shortcut)_(conv|bn)", layer):
        block, number, part, kind = unit.groups()
        if part == "shortcut":
            return f"layer{block}.{number}.downsample.{int(kind == 'bn')}"
        return f"layer{block}.{number}.{kind}{'abc'.index(part) + 1}"
    return {"stem_conv": "conv1", "stem_bn": "bn1", "probabilities": "fc"}[layer]


def _channels_last(tensor: np.ndarray) -> np.ndarray:
    return tensor.transpose(2, 3, 1, 0) if tensor.ndim == 4 else tensor.T

"""What every job needs to know of a model, whether it is ours or any Keras classifier."""

import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import TypeAlias

import keras
import numpy as np

from wsms_keras import pretrained
from wsms_keras.errors import InputError, JobError
from wsms_keras.files import PathLike
from wsms_keras.layers import Preprocess
from wsms_keras.multistage.backbone import DEFAULT_SIZE

ModelLike: TypeAlias = keras.Model | PathLike
ImageShape = tuple[int, int, int]


def load_model(source: ModelLike) -> keras.Model:
    """Open a `.keras` file, a finished run's folder, or by its name a model trained on CIFAR-10.

    A model is returned as it is.
    """
    if isinstance(source, keras.Model):
        return source
    path = Path(source).expanduser()
    if not path.exists():
        path = pretrained.cifar10_files().get(str(source), path)
    if path.is_dir():
        path /= "model.keras"
    if not path.is_file():
        raise InputError(
            f"There is no model at {path}. Give a .keras file, a finished run, or a trained "
            f"model's name: {' or '.join(pretrained.cifar10_files())}."
        )
    if path.suffix != ".keras" or not zipfile.is_zipfile(path):
        raise InputError(f"{path} is not a .keras model file, or is damaged.")
    try:
        return keras.saving.load_model(path, compile=False)
    except (KeyError, OSError, TypeError, ValueError, zipfile.BadZipFile) as error:
        raise InputError(f"Keras cannot load {path}: {str(error)[:400]}") from error


def input_shape_of(model: keras.Model, fallback: ImageShape | None = None) -> ImageShape:
    """The shape that pictures are resized to. `fallback` is for a model that names no size."""
    inputs, outputs = getattr(model, "inputs", []), getattr(model, "outputs", [])
    if [len(x.shape) for x in (*inputs, *outputs)] != [4, 2] or outputs[0].shape[1] < 2:
        raise InputError(
            f"{model.name} is not an image classifier. It must be built, take one batch of images "
            "and give one score for each of two or more classes."
        )
    _, height, width, channels = inputs[0].shape
    first = Preprocess.of(model)
    size = (first and first.image_size) or fallback or (DEFAULT_SIZE, DEFAULT_SIZE)
    return height or size[0], width or size[1], channels


def stored_class_names(model: keras.Model) -> list[str] | None:
    first = Preprocess.of(model)
    return list(first.class_names) if first and first.class_names else None


def class_names_of(model: keras.Model) -> list[str]:
    """The model's own names, or else "0", "1" and so on."""
    return stored_class_names(model) or [str(i) for i in range(model.outputs[0].shape[1])]


def probabilities_of(model: keras.Model, batches: Iterable[np.ndarray]) -> np.ndarray:
    scores = np.concatenate([model.predict_on_batch(x.astype("float32")) for x in batches])
    scores = scores.astype("float32")
    if not np.isfinite(scores).all():
        raise JobError(f"{model.name} answers with NaN or infinity. Its training has diverged.")
    return scores if are_probabilities(scores) else np.array(keras.ops.softmax(scores))


def gives_probabilities(model: keras.Model) -> bool:
    """Whether the model ends in a softmax. If it does not, its outputs count as logits."""
    if Preprocess.of(model) and model.layers[-1].name == "probabilities":
        return True
    noise = np.random.default_rng(0).uniform(0, 255, (2, *input_shape_of(model)))
    return are_probabilities(model.predict_on_batch(noise.astype("float32")))


def are_probabilities(scores: np.ndarray) -> bool:
    return bool(scores.min() >= 0 and np.allclose(scores.sum(axis=1), 1, atol=0.02))

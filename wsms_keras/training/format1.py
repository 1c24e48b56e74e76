"""Resuming a run or a search of format 1, which split and described its work in other ways."""

import contextlib
import hashlib
from dataclasses import replace
from pathlib import Path
from typing import Any

import keras
import numpy as np

from wsms_keras import job_folder, runtime
from wsms_keras.data import Data, depth
from wsms_keras.errors import InputError
from wsms_keras.graph.identity import architecture_of
from wsms_keras.training.recipes import Recipe
from wsms_keras.zoo import load_model


def is_in(folder: Path) -> bool:
    record = job_folder.record_in(folder)
    return bool(record and record["format"] == 1)


def data_for(data: Data) -> Data:
    """Split by the files' names, and with deep pictures at their full range."""
    splits = data.splits
    if data.pool is not None:
        train, validation = data.pool.hold_out(data.validation_fraction, data.seed)
        splits = splits | {"train": train, "validation": validation}
    return replace(data, splits=splits, pool=None, white=data.white and depth.FULL_RANGE)


def recipe_called(recipe: str | Recipe | None) -> str | Recipe | None:
    """A name stands for the values that it had then."""
    return Recipe().but(flip=True) if recipe == "cifar" else recipe


def precision() -> str | None:
    """A search's new trials must be trained as its old ones were, which was never in bfloat16."""
    return None if runtime.gpu_count() else "float32"


def describe_weights(model: keras.Model) -> str:
    """By the first kernel alone."""
    moved = (np.ptp(w.numpy()) > 0 for w in model.weights if w.name in ("moving_mean", "bias"))
    kernels = (weight.numpy() for weight in model.weights if weight.name == "kernel")
    return hashlib.sha256(next(kernels, b"")).hexdigest()[:16] if any(moved) else "random"


def describe_model(description: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Its digest missed most edits, so the model is compared with the one that the run saved."""
    record = job_folder.record_in(folder)
    assert record
    for name in "model.keras", "best.keras":
        with contextlib.suppress(InputError):  # It is absent, or has a Lambda layer.
            if architecture_of(load_model(folder / name)) != description["architecture"]:
                return description
    return description | {"architecture": record["settings"]["model"].get("architecture")}

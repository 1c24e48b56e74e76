"""Keras image classifiers for objects that change size."""

# ruff: noqa: E402
import importlib
from typing import TYPE_CHECKING, Any

from wsms_keras import runtime

runtime.prepare()  # before anything below loads TensorFlow

from wsms_keras import layers, models
from wsms_keras.card import Card
from wsms_keras.data import Augmentation, Data, load_data
from wsms_keras.deploy import export_onnx, export_saved_model, export_tflite
from wsms_keras.errors import InputError, JobError
from wsms_keras.evaluation import embed, evaluate, find_wrong_labels, predict, with_known
from wsms_keras.graph.cost import cost_of
from wsms_keras.graph.intake import as_classifier, card_of
from wsms_keras.report import explain, make_report, scale_report
from wsms_keras.training import RECIPES, Recipe, train
from wsms_keras.transforms import focus, scale_pool, with_classes, with_zooms, wsms
from wsms_keras.zoo import create_model, list_models, load_model, register_model

if TYPE_CHECKING:
    from wsms_keras import tuning
    from wsms_keras.tuning import tune

__all__ = [
    "RECIPES",
    "Augmentation",
    "Card",
    "Data",
    "InputError",
    "JobError",
    "Recipe",
    "as_classifier",
    "card_of",
    "cost_of",
    "create_model",
    "embed",
    "evaluate",
    "explain",
    "export_onnx",
    "export_saved_model",
    "export_tflite",
    "find_wrong_labels",
    "focus",
    "layers",
    "list_models",
    "load_data",
    "load_model",
    "make_report",
    "models",
    "predict",
    "register_model",
    "scale_pool",
    "scale_report",
    "train",
    "tune",
    "tuning",
    "with_classes",
    "with_known",
    "with_zooms",
    "wsms",
]


def __getattr__(name: str) -> Any:
    """keras-tuner is slow to load, and a machine that only trains may not have it."""
    if name not in ("tune", "tuning"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    package = importlib.import_module("wsms_keras.tuning")
    return package.tune if name == "tune" else package

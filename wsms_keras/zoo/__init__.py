"""The registry of families, and trained weights."""

from wsms_keras.zoo.creation import create_model
from wsms_keras.zoo.loading import ModelLike, load_model
from wsms_keras.zoo.registry import list_models, options_of, register_model

__all__ = [
    "ModelLike",
    "create_model",
    "list_models",
    "load_model",
    "options_of",
    "register_model",
]

"""What identifies a run, so that a folder is never resumed with another model or other data."""

import hashlib
import re
from dataclasses import fields
from pathlib import Path
from typing import Any

import keras

from wsms_keras import job_folder
from wsms_keras.card import Card
from wsms_keras.data import Split
from wsms_keras.graph.identity import architecture_of, describe_value
from wsms_keras.graph.learning import digest_of, learnt_layers
from wsms_keras.layers import Preprocess
from wsms_keras.training.recipes import Recipe
from wsms_keras.view import View


def describe_weights(model: keras.Model, card: Card) -> str:
    """What the model has learnt. Fresh layers are left out, as they differ each time."""
    if not card.trained:
        return "random"
    first = Preprocess.of(model)
    return digest_of([*([first] if first else []), *learnt_layers(model)])


def describe_model(model: keras.Model, view: View) -> dict[str, Any]:
    return {
        "name": re.sub(r"_\d+$", "", model.name),  # without the number that Keras puts on it
        "input_shape": view.shape,
        "parameters": model.count_params(),
        "architecture": architecture_of(model),
    }


def describe_data(splits: dict[str, Split], view: View) -> dict[str, Any]:
    description: dict[str, Any] = {"classes": list(splits["train"].class_names)}
    for name, split in splits.items():
        content = hashlib.sha256(split.digests(view).tobytes() + split.labels.tobytes())
        description[name] = {"images": len(split), "content": content.hexdigest()[:16]}
    return description


def describe_recipe(recipe: Recipe) -> dict[str, Any]:
    own, augmentation = (
        {field.name: getattr(each, field.name) for field in fields(each)}
        for each in (recipe, recipe.augmentation)
    )
    augmentation["custom"] = describe_value(augmentation["custom"])
    weights = own["class_weights"]
    own["class_weights"] = weights if isinstance(weights, str | None) else dict(weights)
    return own | {"augmentation": augmentation}


def precision_in(folder: Path) -> str | None:
    """The precision that a run started with, so that it resumes with it on any machine."""
    record = job_folder.record_in(folder)
    return record["settings"].get("recipe", {}).get("precision") if record else None


# A folder from before a field existed was trained as that field's default trains.
DEFAULTS = {"recipe": describe_recipe(Recipe())}

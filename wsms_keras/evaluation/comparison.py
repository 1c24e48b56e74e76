"""Putting several models on an equal footing, and saying how their settings differ."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import keras
import numpy as np

from wsms_keras import job_folder
from wsms_keras.data import Data, Source
from wsms_keras.data.splits import some
from wsms_keras.errors import InputError
from wsms_keras.evaluation.classifier import Classifier
from wsms_keras.evaluation.held_out import HeldOut
from wsms_keras.zoo import ModelLike

# A digest says only that two things differ, which the settings beside it show better.
DIGESTS = ("content", "architecture", "initial_weights")


def named_classifiers(models: Any, data: Data | Source) -> dict[str, Classifier]:
    """From one model, a list, or a mapping from names."""
    if isinstance(models, Mapping):
        named = {str(name): Classifier.of(model, data) for name, model in models.items()}
    else:
        given = models if isinstance(models, list | tuple) else [models]
        loaded = [Classifier.of(model, data) for model in given]
        named = dict(zip(distinct([each.model.name for each in loaded]), loaded, strict=True))
    if not named:
        raise InputError("Give at least one model.")
    return named


def distinct(names: list[str]) -> list[str]:
    if len(set(names)) == len(names):
        return names
    return [f"{name} ({i})" for i, name in enumerate(names, start=1)]


def on_shared_classes(
    named: dict[str, Classifier], held: HeldOut
) -> tuple[dict[str, Classifier], HeldOut]:
    """Where their classes differ: the pictures of those that all have, and no other answers."""
    lists = [classifier.card.classes for classifier in named.values()]
    known = [set(classes) for classes in lists if classes]
    if len(known) < len(lists) or all(classes == known[0] for classes in known):
        return named, held
    shared, split = set.intersection(*known), held.split
    is_shared = np.array([name in shared for name in split.class_names])
    if split.multi_label:
        split = replace(split, labels=split.labels & is_shared)
    else:
        split = split.subset(is_shared[split.labels])
    if not split.present or len(shared) < (1 if split.multi_label else 2):
        raise InputError(
            f"The models share {some(sorted(shared)) or 'no class'}, and the data has "
            f"{some(held.split.present)}. A comparison needs two classes that all of them have."
        )
    limited = {
        name: replace(each, allowed=np.array([x in shared for x in each.names]))
        for name, each in named.items()
    }
    words = f"{held.words}, of the {len(shared):,} classes that the models share"
    return limited, replace(held, split=split, words=words)


def differing_settings(
    sources: Mapping[str, ModelLike], named: Mapping[str, Classifier]
) -> dict[str, list[Any]]:
    """By the setting's name, each model's value. One that is not in a run's folder has few."""
    found = [_settings(sources[name], classifier) for name, classifier in named.items()]
    keys = dict.fromkeys(key for each in found for key in each if not key.endswith(DIGESTS))
    rows = {key: [each.get(key) for each in found] for key in keys}
    has_run = ["seed" in each for each in found]
    return {
        key: values
        for key, values in rows.items()
        if any(value != values[0] for value in values)
        and (all(has_run) or all(key in each for each in found))
    }


def run_of(source: ModelLike) -> Path | None:
    """The folder of the run that gave this model."""
    if isinstance(source, keras.Model):
        return None
    path = Path(source).expanduser()
    folder = path.parent if path.name == "model.keras" else path
    return folder if (folder / "result.json").is_file() else None


def _settings(source: ModelLike, classifier: Classifier) -> dict[str, Any]:
    record = (run := run_of(source)) and job_folder.record_in(run)
    stored = job_folder.flat(record["settings"]) if record else {}
    height, width = classifier.card.size or classifier.view.shape[:2]
    # "auto" records the model that it began with, which need not be the one that it kept.
    own = {"model": classifier.model.name, "size": f"{width}×{height}"}
    own["classes"] = some(classifier.names)
    return own | {k: v for k, v in stored.items() if not k.startswith(("model.", "data.classes"))}

"""The `train` command that gives a search's winner its full training."""

import os
import shlex
from typing import Any

from wsms_keras.data.sources.tables import Table
from wsms_keras.training.recipes import Recipe
from wsms_keras.tuning.job import Job
from wsms_keras.tuning.space import Values, as_json


def train_command(
    job: Job, values: Values, data: Any, size: int | None, name: str | None, named: Recipe
) -> str:
    """`named` is the recipe that `--recipe name` gives. What differs from it is spelt out."""
    source = os.fspath(data) if isinstance(data, str | os.PathLike) else "DATA"
    columns = data.columns if isinstance(data, Table) else {}
    options, changes = job.space.divide(values)
    wanted, given = job.recipe.but(**changes).settings(), named.settings()
    del wanted["custom"]  # A command cannot hold one.
    changes = {key: value for key, value in wanted.items() if as_json(value) != as_json(given[key])}
    if "zoom" in changes:  # Alone, it would set this to 1.
        changes["zoom_share"] = wanted["zoom_share"]
    flags = {
        "model": job.space.model,
        "data": source,
        "out": job.folder / "full",
        "weights": job.space.weights or ("none" if job.space.entry.family.pretrained else None),
        "size": size,
        "recipe": name,
        "seed": job.seed or None,
    }
    words = ["wsms-keras", "train"]
    for flag, value in flags.items():
        words += [f"--{flag}", str(value)] if value is not None else []
    words += ["--multi-label"] * job.data.multi_label
    for role, column in columns.items():
        words += ["--column", f"{role}={column}"]
    for flag, pairs in ("--option", options), ("--set", changes):
        for key, value in pairs.items():
            words += [flag, f"{key}={as_json(value)}"]
    return shlex.join(words)

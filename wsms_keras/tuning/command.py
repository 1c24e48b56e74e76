"""The `train` command that gives a search's winner its full training."""

import os
import shlex

from wsms_keras.training.recipes import Recipe
from wsms_keras.tuning.job import Job
from wsms_keras.tuning.space import Values, as_json


def train_command(
    job: Job, values: Values, source: str, size: int | None, name: str | None, named: Recipe
) -> str:
    """`named` is the recipe that `--recipe name` gives. What differs from it is spelt out."""
    options, changes = job.space.divide(values)
    wanted, given = job.recipe.but(**changes).settings(), named.settings()
    changes = {key: value for key, value in wanted.items() if as_json(value) != as_json(given[key])}
    if "zoom" in changes:  # Alone, it would set this to 1.
        changes["zoom_share"] = wanted["zoom_share"]
    flags = {
        **{"model": job.space.model, "data": source, "out": job.folder / "full"},
        **{"weights": job.space.weights and os.fspath(job.space.weights), "size": size},
        **{"recipe": name, "seed": job.seed or None},
    }
    words = ["wsms-keras", "train"]
    for flag, value in flags.items():
        words += [f"--{flag}", str(value)] if value is not None else []
    for flag, pairs in ("--option", options), ("--set", changes):
        for key, value in pairs.items():
            words += [flag, f"{key}={as_json(value)}"]
    return shlex.join(words)

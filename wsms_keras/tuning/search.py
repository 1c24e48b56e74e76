"""`tune`: a hyperparameter search as a job that can be stopped and taken up again."""

import contextlib
import os
import shutil
import time
from collections.abc import Collection, Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import keras

from wsms_keras import files, job_folder, zoo
from wsms_keras.data import Data, Source, open_data
from wsms_keras.errors import InputError, JobError, check_choice, check_count
from wsms_keras.files import PathLike
from wsms_keras.training.recipes import Recipe, recipe_for
from wsms_keras.training.settings import describe_data, describe_start
from wsms_keras.training.trainer import check_trainable
from wsms_keras.tuning import parallel, report
from wsms_keras.tuning.algorithms import ALGORITHMS
from wsms_keras.tuning.command import train_command
from wsms_keras.tuning.job import OBJECTIVES, Job
from wsms_keras.tuning.ledger import FAILURES_IN_A_ROW, Ledger, cause_of
from wsms_keras.tuning.space import Space

USUAL_TRIALS = 20
LARGEST_GRID = 1000  # that is searched whole without being asked for by its number of trials
MOST_WORKERS = 256
WAIT_FOR_CHIEF = 120  # seconds


def tune(
    model: str,
    data: Data | Source,
    out: PathLike,
    *,
    space: Mapping[str, Any] | None = None,
    only: Collection[str] | None = None,
    algorithm: str = "greedy",
    trials: int | None = None,
    epochs: int | None = None,
    objective: str = "accuracy",
    max_parameters: int | None = None,
    max_multiplications: int | None = None,
    recipe: str | Recipe | None = None,
    weights: PathLike | None = None,
    size: int | None = None,
    workers: int = 1,
    seed: int = 0,
    verbose: bool = True,
) -> report.Search:
    """Search for the options of `model` that validate best, and write `out/model.keras`.

    Args:
        model: One of `list_models()`.
        data: What `load_data` takes or gives. Its test split is never read.
        out: A folder for the search. The same call takes it up again, and more `trials` extend it.
        space: For any option of the model or value of the recipe, a list to search or one value.
        only: Which of the model's usual choices to search beside those. By default all.
        algorithm: "greedy", "random", "grid", "bayesian" or "hyperband".
        trials: How many distinct candidates to complete. By default one greedy pass, the whole
            grid, or else 20.
        epochs: For each trial. By default a quarter of the recipe's, and three at least.
        objective: Validation "accuracy", or its mean over "scales" from ½ to 2.
        max_parameters, max_multiplications: Caps on `cost_of` a candidate.
        recipe, weights, size, seed: As for the `train` command. Every trial has the same seed.
        workers: How many processes train at once on this machine.
    """
    check_choice("algorithm", algorithm, ALGORITHMS)
    check_choice("objective", objective, OBJECTIVES)
    check_count("seed", seed, least=0)
    caps = {"parameters": max_parameters, "multiplications": max_multiplications}
    limits = {name: cap for name, cap in caps.items() if cap is not None}
    counts = {"trials": trials, "epochs": epochs} | {f"max_{k}": v for k, v in caps.items()}
    for name, count in (counts | {"workers": workers}).items():
        if count is not None:
            check_count(name, count)
    role = parallel.name_in_cluster()
    if workers > (1 if role else MOST_WORKERS):
        raise InputError(f"workers={workers} is over {MOST_WORKERS}, or over 1 within a cluster.")
    choices = Space(model, space, only, weights)
    trials = trials or _usual_trials(algorithm, choices)

    loaded = open_data(data, size, sides=zoo.sides_for(model)).without_test()
    check_trainable(loaded)
    height, width, channels = loaded.input_shape
    if isinstance(data, Data):
        if size is not None:
            raise InputError("A Data has its size already. Give size= to load_data instead.")
        size = height if height == width else None
    plain = keras.Model(name=model)  # With no weights, its name is all that picks a recipe.
    if weights is not None:
        plain = zoo.create_model(model, weights=weights)
        channels = plain.input_shape[-1]
    loaded = replace(loaded, input_shape=(height, width, channels))
    base = recipe_for(plain, recipe)
    epochs = epochs or max(3, round((base.for_images(len(loaded.splits["train"])).epochs or 0) / 4))
    folder = Path(out).expanduser().resolve()
    job = Job(choices, loaded, folder, base, epochs, OBJECTIVES[objective], limits, seed)
    ledger = Ledger(job, algorithm, trials, verbose)
    if ledger.first_allowed() is None:
        reasons = "".join(f"\n  {reason}" for reason in dict.fromkeys(ledger.ruled_out[:2]))
        raise InputError(f"Every candidate that was looked at is ruled out. The first:{reasons}")
    settings = _settings(job, algorithm) | {"initial_weights": describe_start(plain)["weights"]}

    if role and "chief" not in role:  # keras-tuner's rule
        _serve_as_worker(job, role, settings, trials)
        return report.read(folder)
    with job_folder.claim(folder, settings), contextlib.ExitStack() as stack:
        ledger.reload()
        ledger.save()  # From here the settings stand, and a worker can check its own by them.
        stack.enter_context(parallel.alive(job, "chief"))
        _run(ledger, workers, in_cluster=bool(role))
        best = choices.decode(ledger.ranked[0].hyperparameters.values)
        source = os.fspath(data) if isinstance(data, str | os.PathLike) else "DATA"
        named = recipe if isinstance(recipe, str) else None
        command = train_command(job, best, source, size, named, recipe_for(plain, named))
        report.write(ledger, command)
    if ledger.gave_up:
        raise JobError(
            f"The best model so far is in {folder}, and the same command goes on. But the last "
            f"{FAILURES_IN_A_ROW} trials failed. {_last_failure(ledger)}"
        )
    return report.read(folder)


def _usual_trials(algorithm: str, space: Space) -> int | None:
    if algorithm == "grid" and space.size > LARGEST_GRID:
        raise InputError(
            f"The grid has {space.size:,} candidates. Narrow it with only= (--only) to "
            f"{LARGEST_GRID:,} or fewer, or give the number of trials."
        )
    return None if algorithm in ("greedy", "grid") else USUAL_TRIALS


def _settings(job: Job, algorithm: str) -> dict[str, Any]:
    shape, splits = job.data.input_shape, job.data.splits
    job.data.decode(shape)
    return {
        "model": {"name": job.space.model, "input_shape": shape},
        "space": job.space.choices,
        "data": describe_data(splits, {name: s.digests(shape) for name, s in splits.items()}),
        "recipe": asdict(job.recipe.but(epochs=job.epochs)),
        "algorithm": algorithm,
        "objective": job.objective,
        "caps": job.caps,
        "seed": job.seed,
    }


def _run(ledger: Ledger, workers: int, in_cluster: bool) -> None:
    job = ledger.job
    if not ledger.is_over():
        (job.folder / report.RESULT).unlink(missing_ok=True)
        if in_cluster or workers > 1:
            parallel.lead(ledger, workers)
        else:
            job.work(ledger, "tuner0")
        ledger.save()
    if not ledger.completed:
        raise JobError(f"All {len(ledger.trials)} trials failed. {_last_failure(ledger)}")
    files.write_json(job.folder / "tuner0.json", {})  # A stock tuner reloads a folder that has it.
    with files.replacing(job.folder / "model.keras") as partial:
        shutil.copyfile(job.run_of(ledger.ranked[0]) / "model.keras", partial)


def _last_failure(ledger: Ledger) -> str:
    last = ledger.trials[ledger.end_order[-1]]
    return f"{ledger.job.error_of(last)} has the whole of the last error:\n  {cause_of(last)}"


def _serve_as_worker(job: Job, name: str, settings: dict[str, Any], trials: int | None) -> None:
    def is_finished() -> bool:
        result = job.folder / report.RESULT
        return result.exists() and files.read_json(result)["asked"] == trials

    deadline = time.monotonic() + WAIT_FOR_CHIEF
    while not (is_finished() or (parallel.has_chief(job) and parallel.port_answers())):
        if time.monotonic() > deadline:
            raise JobError(
                f"No chief is at work in {job.folder} and answers at {parallel.address()}. "
                "All must share that folder, and reach that port."
            )
        time.sleep(0.5)
    job_folder.check(job.folder, settings)
    if not is_finished():
        parallel.follow(job, name)
    while parallel.has_chief(job) and not is_finished():  # It is writing the report.
        time.sleep(0.5)
    if not is_finished():
        raise JobError("The chief stopped before the search was over. Start all of them again.")

"""`tune`: a hyperparameter search as a job that can be stopped and resumed."""

import contextlib
import shutil
import time
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from wsms_keras import files, job_folder, zoo
from wsms_keras.card import Card
from wsms_keras.data import Data, Source, cache, open_data
from wsms_keras.errors import InputError, JobError, check_choice, check_count
from wsms_keras.files import PathLike
from wsms_keras.graph.identity import describe_value
from wsms_keras.graph.intake import card_of
from wsms_keras.training import format1, settings, start
from wsms_keras.training.recipes import Recipe, for_fine_tuning, recipe_for
from wsms_keras.training.sides import check_trainable
from wsms_keras.tuning import parallel, report
from wsms_keras.tuning.algorithms import ALGORITHMS
from wsms_keras.tuning.command import train_command
from wsms_keras.tuning.job import FOR_SEVERAL_LABELS, OBJECTIVES, Job
from wsms_keras.tuning.ledger import FAILURES_IN_A_ROW, Ledger, cause_of
from wsms_keras.tuning.space import Space
from wsms_keras.view import View
from wsms_keras.zoo.creation import DEFAULT, Weights, is_stored, open_weights
from wsms_keras.zoo.registry import AUTO, BUILT_IN, entry_of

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
    weights: Weights = DEFAULT,
    size: int | None = None,
    multi_label: bool = False,
    workers: int = 1,
    seed: int = 0,
    verbose: bool = True,
) -> report.Search:
    """Search for the options of `model` that validate best, and write `out/model.keras`.

    Args:
        model: One of `list_models()`, or "auto" for that of `weights`, or else `dinov2_small`.
        data: What `load_data` takes or gives. Its test split is never read.
        out: A folder for the search. The same call resumes it, and more `trials` extend it.
        space: For any option of the model or value of the recipe, a list to search or one value.
        only: Which of the model's usual choices to search beside those. By default all.
        algorithm: "greedy", "random", "grid", "bayesian" or "hyperband".
        trials: How many distinct candidates to complete. By default one greedy pass, the whole
            grid, or else 20.
        epochs: For each trial. By default a quarter of the recipe's, and three at least.
        objective: Validation "accuracy", or its mean over "scales" from ½ to 2. With several
            labels, "accuracy" is the mean average precision.
        max_parameters, max_multiplications: Caps on `cost_of` a candidate.
        recipe, weights, size, multi_label, seed: As for `train`. Every trial has the same seed.
        workers: How many processes train at once on this machine.
        verbose: Whether to report each trial on standard error.

    Returns:
        A `Search`, which prints as a ranked table and has `best`, `model` and `plot()`.

    Example:
        >>> space = {"width": 0.1, "dropout": [0, 0.5]}
        >>> search = wk.tune("nin", "digits", "search", space=space, only=[], epochs=1)
        >>> len(search.trials)
        2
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
    if role and workers > 1:
        raise InputError("In a cluster each process is one worker. Leave out workers=.")
    if workers > MOST_WORKERS:
        raise InputError(f"workers={workers} is too many. Use {MOST_WORKERS} or fewer.")
    choices = Space(_name_for(model, weights), space, only, weights)
    trials = trials or _usual_trials(algorithm, choices)
    folder = Path(out).expanduser().resolve()
    is_format1 = format1.is_in(folder)

    card, initial = Card(family=choices.entry.family.name), "random"
    if choices.weights is not None:
        plain = zoo.create_model(choices.model, weights=choices.weights)
        card, initial = card_of(plain), format1.describe_weights(plain)
        initial = initial if is_format1 else settings.describe_weights(plain, card)
    loaded = open_data(data, multi_label=multi_label or card.multi_label).without_test()
    loaded = format1.data_for(loaded) if is_format1 else loaded
    check_trainable(loaded)
    if choices.entry.focused and workers > 1 and not loaded.splits["train"].images.is_portable:
        raise InputError(
            "A focus model reads the original pictures, which workers can do only from files or "
            "arrays. Use workers=1."
        )
    if isinstance(data, Data) and size is not None:
        raise InputError("A Data has its size already. Give size= to load_data instead.")
    shape = start.shape_of(choices.entry, data, loaded, size, choices.weights is not None)
    if choices.weights is not None:
        inherits = is_stored(choices.weights) and size is None and not is_format1
        shape = (*((inherits and card.size) or shape[:2]), plain.input_shape[-1])
    if isinstance(data, Data):
        size = shape[0] if shape[0] == shape[1] else None

    recipe = format1.recipe_called(recipe) if is_format1 else recipe
    base, images = recipe_for(card, recipe), len(loaded.splits["train"])
    full = for_fine_tuning(base, images) if base.probe else base.for_images(images)
    epochs = epochs or max(3, round((full.epochs or 0) / 4))
    metric = OBJECTIVES[objective]
    metric = FOR_SEVERAL_LABELS if loaded.multi_label and objective == "accuracy" else metric
    view = View(shape, white=card.white or loaded.white, full_decoding=is_format1)
    precision = format1.precision() if is_format1 else None
    job = Job(choices, loaded, view, folder, base, epochs, metric, limits, seed, precision)
    ledger = Ledger(job, algorithm, trials, verbose)
    if ledger.first_allowed() is None:
        reasons = "".join(f"\n  {reason}" for reason in dict.fromkeys(ledger.ruled_out[:2]))
        raise InputError(f"Every candidate that was looked at is ruled out. The first:{reasons}")
    identity = _identity(job, algorithm) | {"initial_weights": initial}

    if role and "chief" not in role:  # keras-tuner's rule
        _serve_as_worker(job, role, identity, trials)
        return report.read(folder)
    with job_folder.claim(folder, identity, settings.DEFAULTS), contextlib.ExitStack() as stack:
        ledger.reload()
        ledger.save()  # From here the settings stand, and a worker can check its own by them.
        stack.enter_context(parallel.alive(job, "chief"))
        _run(ledger, workers, in_cluster=bool(role))
        best = choices.decode(ledger.ranked[0].hyperparameters.values)
        named = recipe if isinstance(recipe, str) else None
        if named is None and is_stored(choices.weights):  # or `train` would take that run's
            named = "transfer" if base.probe else "finetune"
        report.write(ledger, train_command(job, best, data, size, named, recipe_for(card, named)))
    if ledger.gave_up:
        raise JobError(
            f"The best model so far is in {folder}, and the same command resumes. But the last "
            f"{FAILURES_IN_A_ROW} trials failed. {_last_failure(ledger)}"
        )
    return report.read(folder)


def _name_for(model: str, weights: Weights) -> str:
    if model != AUTO:
        return model
    if weights is None or not is_stored(weights):
        return start.auto_choice(weights)[0]
    if (entry := entry_of(card_of(open_weights(weights)))) is None:
        raise InputError(f"{weights} holds a model that is not in the zoo. See wk.register_model.")
    return entry.name


def _usual_trials(algorithm: str, space: Space) -> int | None:
    if algorithm == "grid" and space.size > LARGEST_GRID:
        raise InputError(
            f"The grid has {space.size:,} candidates. Narrow it with only= (--only) to "
            f"{LARGEST_GRID:,} or fewer, or give the number of trials."
        )
    return None if algorithm in ("greedy", "grid") else USUAL_TRIALS


def _identity(job: Job, algorithm: str) -> dict[str, Any]:
    job.data.decode(job.view)
    model = {"name": job.space.model, "input_shape": job.view.shape}
    if job.space.entry.family.name not in BUILT_IN:  # Its builder may have been edited.
        model["builder"] = cache.digest(describe_value(job.space.entry.family.build))
    return {
        "model": model,
        "space": job.space.choices,
        "data": settings.describe_data(job.data.splits, job.view),
        "recipe": settings.describe_recipe(job.recipe.but(epochs=job.epochs)),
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
            parallel.run_chief(ledger, workers)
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


def _serve_as_worker(job: Job, name: str, identity: dict[str, Any], trials: int | None) -> None:
    def is_finished() -> bool:
        result = job.folder / report.RESULT
        return result.exists() and files.read_json(result)["asked"] == trials

    deadline = time.monotonic() + WAIT_FOR_CHIEF
    while not (is_finished() or (parallel.has_chief(job) and parallel.port_answers())):
        if time.monotonic() > deadline:
            raise JobError(
                f"No chief is running in {job.folder} and listening at {parallel.address()}. "
                "All must share that folder, and reach that port."
            )
        time.sleep(0.5)
    job_folder.check(job.folder, identity, settings.DEFAULTS)
    if not is_finished():
        parallel.run_worker(job, name)
    while parallel.has_chief(job) and not is_finished():  # It is writing the report.
        time.sleep(0.5)
    if not is_finished():
        raise JobError("The chief stopped before the search was over. Start all of them again.")

"""`train`: from a model and data to a trained model and its accuracy."""

import contextlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import keras
import numpy as np

from wsms_keras import classifier, job_folder
from wsms_keras.classifier import ImageShape
from wsms_keras.data import Data, Source, Split, open_data
from wsms_keras.errors import InputError, check_count
from wsms_keras.evaluation import Evaluation
from wsms_keras.evaluation.held_out import digests_in, in_model_order, record_of
from wsms_keras.evaluation.metrics import score
from wsms_keras.files import PathLike
from wsms_keras.layers import Preprocess
from wsms_keras.multistage.backbone import is_trained
from wsms_keras.multistage.cloning import clone, self_describing
from wsms_keras.training.distribution import default_precision, devices_for
from wsms_keras.training.fitting import Fitting
from wsms_keras.training.recipes import Recipe, recipe_for
from wsms_keras.training.run_folder import History, RunFolder
from wsms_keras.training.settings import describe_data, describe_model, describe_start


@dataclass(frozen=True)
class Result:
    model: keras.Model  # with the weights of its best epoch
    history: History
    best_epoch: int
    evaluation: Evaluation  # on the test split, or else the validation split


def train(
    model: keras.Model,
    data: Data | Source,
    out: PathLike | None = None,
    *,
    recipe: str | Recipe | None = None,
    seed: int = 0,
    callbacks: Sequence[keras.callbacks.Callback] = (),
    strategy: Any = None,
    verbose: bool = True,
    **changes: Any,
) -> Result:
    """Train `model`, and leave it with the weights of the epoch that validated best.

    Args:
        model: Any Keras classifier of raw pixels. It need not be compiled.
        data: What `load_data` takes or gives. Images are resized to suit the model.
        out: A folder for the run. The same call takes an unfinished run up where it stopped, and
            only loads a finished one.
        recipe: A `Recipe`, a name in `RECIPES`, or "paper" for the model's own. By default
            "finetune" for a model that has learnt something already, and otherwise "default".
        seed: Fixes the batches, the augmentation and the dropout.
        callbacks: As for `model.fit`. Their logs have `val_loss` and `val_accuracy`.
        strategy: A `tf.distribute` strategy. By default all GPUs, and the hosts in `TF_CONFIG`.
        **changes: To the recipe, such as `epochs=5` or `zoom=(0.5, 2)`.
    """
    check_count("seed", seed, least=0)
    devices = devices_for(strategy)
    data = open_data(data)
    shape = classifier.input_shape_of(model, data.input_shape)
    check_trainable(data)
    splits = {name: in_model_order(split, model) for name, split in data.splits.items()}
    folder = RunFolder(Path(out).expanduser()) if out is not None else None
    # When a notebook's cell is run again, the model that it passes is this run's result.
    start = (
        folder.result_json()["start"]
        if folder and folder.produced(model)
        else describe_start(model)
    )
    recipe = (
        recipe_for(model, recipe or start["usual_recipe"])
        .but(**changes)
        .for_images(len(splits["train"]))
    )
    recipe = recipe.but(precision=recipe.precision or default_precision())
    data.decode(shape)
    identified = splits if folder else ["train"] if data.undivided else []
    digests = {name: splits[name].digests(shape) for name in identified}

    # The work is done on a copy, so that a failed or interrupted call can simply be made again.
    model = self_describing(model)
    working = clone(model)
    seen = digests["train"] if data.undivided else np.empty(0, "<u8")
    _describe(working, splits["train"], shape, seen, recipe.standardize)
    settings = {
        "model": describe_model(working),
        "data": folder and describe_data(splits, digests),
        "initial_weights": start["weights"],
        "recipe": asdict(recipe),
        "seed": seed,
    }

    with contextlib.ExitStack() as stack:
        if folder and devices.worker == 0:
            stack.enter_context(job_folder.claim(folder.path, settings))
        elif folder:
            job_folder.check(folder.path, settings)

        if folder and folder.result.exists():
            working, summary = classifier.load_model(folder.model), folder.result_json()
        else:
            fitting = Fitting(working, splits, shape, recipe, seed, devices, folder)
            checkpoint = fitting.run(callbacks, verbose and devices.worker == 0)
            working.set_weights(checkpoint.best_weights)
            name = list(splits)[-1]
            summary = {
                "evaluation": score(working, splits[name], shape, f"the {name} split").to_json(),
                "start": start,
                "best_epoch": checkpoint.best_epoch,
                "history": checkpoint.history,
            }
            if folder and devices.worker == 0:
                folder.finish(working, checkpoint.history, summary)

    _adopt(model, working)
    evaluation = Evaluation(**summary["evaluation"])
    return Result(model, summary["history"], summary["best_epoch"], evaluation)


def check_trainable(data: Data) -> None:
    if not {"train", "validation"} <= data.splits.keys():
        raise InputError(
            "Training needs a train split, and a class of two images or more to validate on. "
            f"The data has {', '.join(f'{len(s)} {name}' for name, s in data.splits.items())}."
        )
    train = data.splits["train"]
    present = {train.class_names[label] for label in np.unique(train.labels)}
    if len(present) < 2:
        raise InputError(f"Training needs two classes or more, and the data has only {present}.")
    for name, split in data.splits.items():
        if missing := {split.class_names[label] for label in np.unique(split.labels)} - present:
            raise InputError(f"The {name} split has {sorted(missing)}, which train has not.")


def _describe(
    model: keras.Model, train: Split, shape: ImageShape, seen: np.ndarray, standardize: bool
) -> None:
    """Put into the model what it must carry of its data."""
    first = Preprocess.of(model)
    assert first
    first.class_names, first.image_size = list(train.class_names), shape[:2]
    first.trained_on = record_of(np.concatenate([digests_in(first.trained_on), seen]))
    if standardize:
        standardize_input(model, train, shape)


def standardize_input(model: keras.Model, train: Split, shape: ImageShape) -> None:
    """Set an untrained model's normalisation to the data's own mean and deviation."""
    first = Preprocess.of(model)
    if first and first.normalises and not is_trained(model):
        sample = train.subset(np.arange(0, len(train), max(1, len(train) // 2000)))
        pixels = (x.reshape(-1, shape[2]).astype(float) for x in sample.batches(shape))
        moments = np.sum([[x.sum(axis=0), (x * x).sum(axis=0)] for x in pixels], axis=0)
        mean, square = moments / (len(sample) * shape[0] * shape[1])
        order = slice(None, None, -1 if first.reverse_channels else 1)
        first.mean.assign(mean[order])
        first.std.assign(np.sqrt(np.maximum(square - mean**2, 1))[order])


def _adopt(model: keras.Model, trained: keras.Model) -> None:
    model.set_weights(trained.get_weights())
    for name in "class_names", "image_size", "trained_on":
        setattr(Preprocess.of(model), name, getattr(Preprocess.of(trained), name))

"""`train`: from a model and data to a trained model and its accuracy."""

import contextlib
import functools
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import keras
import numpy as np

from wsms_keras import job_folder, runtime
from wsms_keras.card import RAW, attach
from wsms_keras.data import Data, Source, Split, open_data
from wsms_keras.data.loading import Size
from wsms_keras.errors import InputError, check_count
from wsms_keras.evaluation import Evaluation
from wsms_keras.evaluation.classifier import Classifier
from wsms_keras.evaluation.inputs import warn_of_shrinkage
from wsms_keras.evaluation.suspects import Suspect
from wsms_keras.files import PathLike
from wsms_keras.graph.copying import clone
from wsms_keras.graph.intake import behind_preprocess, card_of, read_card
from wsms_keras.layers import Preprocess
from wsms_keras.report import Report
from wsms_keras.training import format1, settings
from wsms_keras.training.distribution import devices_for
from wsms_keras.training.focused import Focusing
from wsms_keras.training.precision import default_precision
from wsms_keras.training.recipes import Recipe, recipe_for
from wsms_keras.training.run_folder import History, RunFolder
from wsms_keras.training.sides import Sides, check_trainable
from wsms_keras.training.stages import Challenger, Stages
from wsms_keras.training.start import Request, Start, start_from
from wsms_keras.transforms.focusing import is_focused, scout_of, unfocused
from wsms_keras.transforms.head import set_multi_label
from wsms_keras.view import View
from wsms_keras.zoo import load_model
from wsms_keras.zoo.creation import DEFAULT, Weights
from wsms_keras.zoo.loading import check_reloadable

UNUSED_GPU = (
    "This machine has an NVIDIA GPU, but it is not in use, most likely for want of the CUDA "
    'libraries. On Linux or WSL, run pip install ".[gpu]" in your clone.'
)


@dataclass(frozen=True)
class Result:
    """What `train` gives. In a notebook it shows the run's report.

    Attributes:
        model: With the weights that validated best, and its card. It takes raw 0–255 pixels.
        history: The losses and accuracies, a row for each epoch.
        best_epoch: Counted from 1. It is 0 where only the last layer was fitted.
        evaluation: On the test split, or else on the validation split.
        suspects: The likely wrong labels, as `find_wrong_labels` gives them.

    Example:
        >>> result = wk.train("nin", "digits", options={"width": 0.1}, epochs=1, verbose=False)
        >>> len(result.history), result.evaluation.scored
        (1, 'the test split')
    """

    model: keras.Model
    history: History
    best_epoch: int
    evaluation: Evaluation
    suspects: list[Suspect] = field(repr=False)
    _report: Callable[[], Report] | None = field(repr=False, compare=False)

    def __getstate__(self) -> dict[str, Any]:
        """The report needs the pictures, which stay behind."""
        return vars(self) | {"_report": None}

    def _repr_html_(self) -> str:
        return (self._report() if self._report else self.evaluation)._repr_html_()


def train(
    model: keras.Model | str,
    data: Data | Source,
    out: PathLike | None = None,
    *,
    recipe: str | Recipe | None = None,
    seed: int = 0,
    callbacks: Sequence[keras.callbacks.Callback] = (),
    strategy: Any = None,
    verbose: bool = True,
    multi_label: bool = False,
    weights: Weights = DEFAULT,
    size: Size | None = None,
    options: Mapping[str, Any] | None = None,
    **changes: Any,
) -> Result:
    """Train a model, and keep the weights that validated best.

    Args:
        model: "auto", which picks one for the data; a name from `list_models()`; or any Keras
            classifier, which is trained in place and need not be compiled.
        data: What `load_data` takes or gives. Images are resized to suit the model.
        out: A folder for the run. The same call resumes an unfinished run, and only loads a
            finished one.
        recipe: A `Recipe`, a name in `RECIPES`, or "paper" for the model's own. By default its
            family's: "default" from nothing, and "transfer" or "finetune" from trained weights.
        seed: Fixes the batches, the augmentation, the dropout, and a named model's first weights.
        callbacks: As for `model.fit`. Their logs have `val_loss` and `val_accuracy`. A learning
            rate that one of them sets replaces the recipe's schedule.
        strategy: A `tf.distribute` strategy. By default all GPUs, and the hosts in `TF_CONFIG`.
        verbose: Whether to report progress on standard error.
        multi_label: Whether a picture may have several labels, or none.
        weights: With a name, as for `create_model`. An earlier run also gives its size and its
            recipe, and with "auto" its model.
        size: With a name, the side or (height, width) that pictures are resized to.
        options: With a name, its options for `create_model`.
        **changes: To the recipe, such as `epochs=5`, `zoom=(0.5, 2)`, or `augmentation=` a Keras
            layer, which runs after the recipe's own.

    Returns:
        A `Result`, with the model and its held-out accuracy.

    Example:
        >>> result = wk.train("nin", "digits", options={"width": 0.1}, epochs=1, verbose=False)
        >>> result.best_epoch
        1
    """
    check_count("seed", seed, least=0)
    Recipe().but(**changes)  # so that a mistake is refused before the data is read
    devices = devices_for(strategy)
    verbose = verbose and devices.is_chief
    folder = RunFolder(Path(out).expanduser()) if out is not None else None
    is_format1 = folder is not None and format1.is_in(folder.path)

    def say(text: str) -> None:
        if verbose:
            print(text, file=sys.stderr)

    request = Request(weights, size, options or {}, multi_label, seed)
    if isinstance(model, str):
        start = start_from(model, data, request, not is_format1, say)
    elif (weights, size, options) != (DEFAULT, None, None):
        raise InputError("weights=, size= and options= go with a model's name, not with a model.")
    else:
        start = _start_with(model, data, multi_label)
    data = format1.data_for(start.data) if is_format1 else start.data
    check_trainable(data, least_classes=1 if start.features else 2)
    if folder and not is_format1:
        check_reloadable(start.model)

    origin = _origin(start.model if isinstance(model, str) else model, folder, is_format1)
    template = start.model if is_focused(read_card(start.model)) else None
    classifier = _prepared(unfocused(template) if template else start.model, data)
    usual = start.recipe or recipe_for(classifier.card.but(trained=origin["trained"]), None)
    recipe = format1.recipe_called(recipe) if is_format1 else recipe
    chosen = (recipe_for(classifier.card, recipe) if recipe else usual).but(**changes)
    if not chosen.probe:  # Otherwise they are settled only if there are epochs to run.
        chosen = chosen.for_images(len(data.splits["train"]))
        precision = chosen.precision or (folder and settings.precision_in(folder.path))
        chosen = chosen.but(precision=precision or default_precision(classifier, devices))
    data.decode(classifier.view)
    shown = replace(data, input_shape=classifier.view.shape)
    say(f"{start.model.name} on {shown}, using {runtime.device_text()}")
    if runtime.has_unused_gpu():
        say(UNUSED_GPU)
    sides = Sides.of(data, classifier)
    classifier = _with_classes_of(sides.train, classifier, chosen.standardize)

    with contextlib.ExitStack() as stack:
        if folder:
            view = replace(classifier.view, full_decoding=is_format1)
            identity = _identity(
                replace(classifier, view=view), data, chosen, origin["weights"], seed
            )
            if template:
                scout = scout_of(template)
                identity["focus"] = {"windows": scout.windows, "levels": scout.levels}
            if is_format1:
                identity["model"] = format1.describe_model(identity["model"], folder.path)
            job_folder.check(folder.path, identity, settings.DEFAULTS)
            if devices.is_chief:
                stack.enter_context(job_folder.claim(folder.path, identity, settings.DEFAULTS))

        if folder and folder.result.exists():
            best, summary = load_model(folder.model), folder.result_json()
        else:
            stages = Stages(sides, chosen, seed, devices, folder, callbacks, say, verbose)
            # A run of format 1 ends as it would have then.
            stages, challenger = (
                replace(stages, calibrates=not is_format1),
                _challenger_of(start, data),
            )
            if template or challenger:  # Only "auto" has a challenger, and it may pick focus too.
                outcome, scored = Focusing(
                    stages, classifier, challenger, start.features, template
                ).run()
            else:
                outcome, scored = stages.run(classifier, start.features, None)
            best = outcome.classifier.model
            summary = {
                "evaluation": scored.to_json(),
                "start": origin,
                "best_epoch": outcome.best_epoch,
                "history": outcome.history,
                "suspects": outcome.suspects,
            }
            if folder and devices.is_chief:
                folder.finish(best, summary)
        evaluation, suspects = Evaluation(**summary["evaluation"]), summary.get("suspects")
        report = functools.partial(_report, best, evaluation, suspects, sides)
        # A machine that is set up for JAX alone may lack the template engine.
        if folder and devices.is_chief and not folder.report.exists() and find_spec("jinja2"):
            report().save(folder.report)
    if verbose:
        warn_of_shrinkage(best.name, Classifier.of(best).view, sides.train.column("size"))
    best = best if isinstance(model, str) else _adopt(model, best)
    return Result(
        best, summary["history"], summary["best_epoch"], evaluation, suspects or [], report
    )


def _report(
    model: keras.Model, evaluation: Evaluation, suspects: list[Suspect] | None, sides: Sides
) -> Report:
    splits = {"train": sides.train, "validation": sides.validation.split}
    scored = splits["validation"] if sides.test is None else sides.test
    return Report(Classifier.of(model), evaluation, scored, splits, suspects)


def standardize_input(model: keras.Model, train: Split, view: View) -> None:
    """Set a model's normalisation to the data's own mean and deviation."""
    if (first := Preprocess.of(model)) and first.normalises:
        sample = train.subset(np.arange(0, len(train), max(1, len(train) // 2000)))
        pixels = (x.reshape(-1, view.shape[2]).astype(float) for x in sample.batches(view))
        moments = np.sum([[x.sum(axis=0), (x * x).sum(axis=0)] for x in pixels], axis=0)
        mean, square = moments / (len(sample) * view.shape[0] * view.shape[1])
        order = slice(None, None, -1 if first.reverse_channels else 1)
        first.mean.assign(mean[order])
        first.std.assign(np.sqrt(np.maximum(square - mean**2, 1))[order])


def _start_with(model: keras.Model, source: Data | Source, multi_label: bool) -> Start:
    """The work is done on a copy, so that a failed or interrupted call can simply be made again."""
    card = card_of(model)
    data = open_data(source, multi_label=multi_label or card.multi_label)
    return Start(clone(behind_preprocess(model, card)), data)


def _origin(model: keras.Model, folder: RunFolder | None, is_format1: bool) -> dict[str, Any]:
    """The weights that the run starts from."""
    if folder and folder.produced(model):  # A notebook's cell is being run again.
        weights = folder.result_json()["start"]["weights"]
    elif is_format1:
        weights = format1.describe_weights(model)
    else:
        weights = settings.describe_weights(model, read_card(model))
    return {"weights": weights, "trained": weights != "random"}


def _prepared(model: keras.Model, data: Data) -> Classifier:
    """`model`, made to suit the data's kind of labels and its depth."""
    if data.multi_label and not read_card(model).multi_label:
        if model.outputs[0].shape[-1] == 1:
            raise InputError(f"{model.name} has one output, and several labels need one each.")
        set_multi_label(model, True)
    classifier = Classifier.of(model, data)
    card = classifier.card.but(size=classifier.view.shape[:2], white=classifier.view.white)
    return replace(classifier, card=card)


def _with_classes_of(train: Split, classifier: Classifier, standardize: bool) -> Classifier:
    card = classifier.card.but(classes=list(train.class_names))
    if standardize and not card.trained:
        standardize_input(classifier.model, train, classifier.view)
    return replace(classifier, card=card)


def _challenger_of(start: Start, data: Data) -> Challenger | None:
    if (build := start.challenger) is None:
        return None
    return lambda train: _with_classes_of(train, _prepared(build(train), data), standardize=True)


def _identity(
    classifier: Classifier, data: Data, recipe: Recipe, weights: str, seed: int
) -> dict[str, Any]:
    splits = {name: classifier.in_order(split) for name, split in data.splits.items()}
    return {
        "model": settings.describe_model(classifier.model, classifier.view),
        "data": settings.describe_data(splits, classifier.view),
        "initial_weights": weights,
        "recipe": settings.describe_recipe(recipe),
        "seed": seed,
    }


def _adopt(model: keras.Model, trained: keras.Model) -> keras.Model:
    """Give the user's model the weights and the card, and return it in a form for raw pixels."""
    own, card = card_of(model), read_card(trained)
    whole = behind_preprocess(model, own)
    whole.set_weights(trained.get_weights())
    if card.multi_label and not own.multi_label:
        set_multi_label(model, True)
    attach(model, card.but(pixels=own.pixels))
    return attach(whole, card.but(pixels=RAW))

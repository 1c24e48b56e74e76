"""What a search trains: the vetting of a candidate, and the loop that a worker runs."""

import gc
import json
import logging
import time
import traceback
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import quote

import grpc
import keras
from keras_tuner.engine.trial import Trial, TrialStatus

from wsms_keras import training
from wsms_keras.data import Augmentation, Data
from wsms_keras.errors import InputError
from wsms_keras.graph.cost import Cost, cost_of
from wsms_keras.graph.identity import architecture_of
from wsms_keras.report import scale_report
from wsms_keras.training.recipes import Recipe
from wsms_keras.tuning.space import Space, Values
from wsms_keras.view import View

OBJECTIVES = {"accuracy": "val_accuracy", "scales": "val_scale_accuracy"}
FOR_SEVERAL_LABELS = "val_mean_average_precision"  # in place of the accuracy
BY_EPOCH = "val_accuracy_by_epoch"


@dataclass(frozen=True)
class Job:
    """All that a trial needs. It is pickled for the workers on this machine."""

    space: Space
    data: Data  # with no test split
    view: View
    folder: Path
    recipe: Recipe
    epochs: int
    objective: str  # the metric's name
    caps: dict[str, int]  # by the names in `Cost`
    seed: int
    precision: str | None = None  # for a recipe that names none, in place of the default

    def build(self, values: Values) -> tuple[keras.Model, Recipe]:
        """As the `train` command does, so that it can repeat a trial."""
        recipe = self.recipe.but(**self.space.divide(values)[1], epochs=self.epochs)
        keras.utils.set_random_seed(self.seed)
        return self.space.build(values, self.data.class_names, self.view.shape), recipe

    def vet(self, values: Values) -> tuple[str, Cost]:
        """What identifies a candidate, and its cost. An `InputError` says why it is ruled out."""
        model, recipe = self.build(values)
        cost = cost_of(model)
        for name, cap in self.caps.items():
            if (count := getattr(cost, name)) > cap:
                raise InputError(f"It has {count:,} {name}, over the cap of {cap:,}.")
        return json.dumps([architecture_of(model), repr(recipe)]), cost

    def decode_for_others(self) -> None:
        """Pickled images cannot be decoded, so cache them at each size that a trial reads."""
        for area in self.space.choices.get("min_area", [self.recipe.augmentation.min_area]):
            shape = Augmentation(min_area=area).source_shape(self.view.shape)
            self.data.splits["train"].images.reader(replace(self.view, shape=shape))

    def run_of(self, trial: Trial) -> Path:
        return self.folder / f"trial_{trial.trial_id}" / "run"

    def error_of(self, trial: Trial) -> Path:
        """A file, since a trial's message does not travel from a worker to the chief."""
        return self.run_of(trial).with_name("error.txt")

    def lock_of(self, process: str) -> Path:
        """Held for as long as the chief or a worker lives. The system frees it however it dies."""
        return self.folder / ".alive" / f"{quote(process, safe='')}.lock"

    def work(self, oracle: Any, worker: str) -> None:
        """Train what `oracle`, or the client of one, hands out until it has no more."""
        logging.getLogger("tensorflow").addFilter(_is_not_about_retracing)
        while (trial := oracle.create_trial(worker)).status != TrialStatus.STOPPED:
            if trial.status == TrialStatus.IDLE:
                time.sleep(0.3)
                continue
            try:
                oracle.update_trial(trial.trial_id, self._train(trial, oracle))
                trial.status = TrialStatus.COMPLETED
            except Exception as error:
                is_disk = isinstance(error, OSError) or isinstance(error.__cause__, OSError)
                if is_disk or isinstance(error, grpc.RpcError):
                    raise  # A full disk or a lost chief is not the candidate's fault.
                text = f"{type(error).__name__}: {error}\n\n{traceback.format_exc()}"
                self.error_of(trial).write_text(text, encoding="utf-8", errors="backslashreplace")
                trial.status = TrialStatus.FAILED
            oracle.end_trial(trial)
            keras.backend.clear_session()
            gc.collect()

    def _train(self, trial: Trial, oracle: Any) -> dict[str, float]:
        model, recipe = self.build(self.space.decode(trial.hyperparameters.values))
        result = training.train(
            model,
            self.data,
            self.run_of(trial),
            recipe=recipe.but(precision=recipe.precision or self.precision),
            seed=self.seed,
            callbacks=[_Reporter(trial, oracle)],
            verbose=False,
        )
        score = result.evaluation.merit
        if self.objective == OBJECTIVES["scales"]:
            report = scale_report(result.model, self.data, split="validation")
            score = float(report.curves[0].accuracy.mean())
        return {self.objective: score, "epochs": result.history[-1]["epoch"]}


def _is_not_about_retracing(record: logging.LogRecord) -> bool:
    """TensorFlow mistakes one model after another for one model that is traced too often."""
    return "triggered tf.function retracing" not in record.getMessage()


class _Reporter(keras.callbacks.Callback):
    """Tells the oracle of each epoch, and stops if it says so."""

    def __init__(self, trial: Trial, oracle: Any) -> None:
        super().__init__()
        self.trial, self.oracle = trial, oracle

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        metrics = {BY_EPOCH: logs.get(FOR_SEVERAL_LABELS, logs["val_accuracy"])}
        answer = self.oracle.update_trial(self.trial.trial_id, metrics, step=epoch + 1)
        self.model.stop_training = answer.status == TrialStatus.STOPPED

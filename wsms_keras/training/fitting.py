"""The epochs of one run, through `model.fit`."""

import errno
import math
import sys
from collections.abc import Sequence

import keras
import numpy as np

from wsms_keras import runtime
from wsms_keras.card import attach, layers_in
from wsms_keras.data.augmentation import reseed
from wsms_keras.errors import InputError, JobError
from wsms_keras.evaluation import Evaluation
from wsms_keras.evaluation.classifier import Classifier
from wsms_keras.evaluation.scoring import score
from wsms_keras.graph import avx2
from wsms_keras.graph.copying import clone
from wsms_keras.graph.cost import cost_of
from wsms_keras.graph.learning import has_learnt
from wsms_keras.graph.tracing import Graph, uncompiled
from wsms_keras.layers import Preprocess
from wsms_keras.training.batches import Batches, class_weights
from wsms_keras.training.callbacks import Epochs, Progress
from wsms_keras.training.distribution import Devices
from wsms_keras.training.optimizers import optimizer_for, schedule_of
from wsms_keras.training.recipes import Recipe
from wsms_keras.training.run_folder import Checkpoint, RunFolder
from wsms_keras.training.sides import Sides

MERITS = ("val_mean_average_precision", "val_weighted_accuracy", "val_accuracy")


class Fitting:
    """Trains a classifier's model, which stays a plain float32 one that can be scored and saved.

    The steps run on `trainee`, which is a copy where they need other layers or settings.
    """

    def __init__(
        self,
        classifier: Classifier,
        sides: Sides,
        recipe: Recipe,
        seed: int,
        devices: Devices,
        folder: RunFolder | None,
    ) -> None:
        if recipe.small_start and not _takes_small_pictures(classifier, recipe):
            recipe = recipe.but(small_start=0)
        assert recipe.epochs and recipe.batch_size
        if recipe.batch_size % devices.replicas:
            raise InputError(
                f"batch_size={recipe.batch_size} does not divide among {devices.replicas} devices. "
                f"Use {recipe.batch_size + -recipe.batch_size % devices.replicas}."
            )
        self.classifier, self.sides = classifier, sides
        # The best model so far is saved along the way, and must know its pictures by then.
        card = classifier.card.but(pictures=sides.pictures, familiar=None)
        self.model = attach(classifier.model, card)
        self.recipe, self.epochs, self.devices, self.folder = recipe, recipe.epochs, devices, folder
        first = Preprocess.of(self.model)
        assert first
        self.batches = Batches(
            sides.train,
            classifier.view,
            recipe,
            first.mean_colour,
            seed,
            devices.worker,
            devices.workers,
            self.model.outputs[0].shape[-1],
        )
        self.trainee = self._compiled_trainee()
        self.state = [*self.trainee.trainable_variables, *self.trainee.non_trainable_variables]
        self.fixed_rate = schedule_of(self.trainee.optimizer).fixed  # which is saved by its name
        self.state += [v for v in self.trainee.optimizer.variables if v is not self.fixed_rate]
        self.checkpoint = folder.load() if folder else Checkpoint()
        self._set_state(seed)

    def run(self, callbacks: Sequence[keras.callbacks.Callback], verbose: bool) -> Checkpoint:
        done = len(self.checkpoint.history)
        ours: list[keras.callbacks.Callback] = [Epochs(self.batches.start, self._validate)]
        # After the user's callbacks, which may set the learning rate.
        last = keras.callbacks.LambdaCallback(on_epoch_end=lambda epoch, logs: self._save())
        if verbose:
            sizes = (self.recipe.size_in(i, self.batches.shape[:2]) for i in range(self.epochs))
            ours.append(Progress(done, list(map(math.prod, sizes)), len(self.batches)))
            if done:
                print(f"Resuming after epoch {done}.", file=sys.stderr)
        try:
            self.trainee.fit(
                self.batches.for_fit(),
                initial_epoch=done,
                epochs=self.epochs,
                callbacks=[*ours, *callbacks, last],
                shuffle=False,
                verbose=0,
            )
        except JobError as error:
            raise JobError(f"{error}{self._what_is_kept()}") from None
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise
            raise JobError(
                f"The disk is full ({error.strerror}). Free some space, and run the same command "
                f"to resume.{self._what_is_kept()}"
            ) from error
        return self.checkpoint

    def _compiled_trainee(self) -> keras.Model:
        recipe, copy = self.recipe, self.model
        mixed = recipe.precision if recipe.precision != "float32" else None
        if mixed or recipe.freeze_norms or self.devices.replicas > 1 or avx2.is_affected():
            with self.devices.scope():
                copy = clone(self.model, mixed)
        if avx2.is_affected():
            avx2.guard_convolutions(copy)
        for layer in layers_in(copy) if recipe.freeze_norms else ():
            if isinstance(layer, keras.layers.BatchNormalization) and has_learnt(layer):
                layer.trainable = False
        trainee = uncompiled(copy)  # made outside the scope: see `distribution`
        if recipe.small_start:
            trainee.input_spec = None
        card, is_binary = self.classifier.card, self.batches.outputs == 1
        has_sigmoids = is_binary or card.multi_label or card.output == "sigmoid"
        kind = (
            keras.losses.BinaryCrossentropy
            if has_sigmoids
            else keras.losses.CategoricalCrossentropy
        )
        # Each output is smoothed toward a half, so among many rare labels that must be slight.
        smoothing = recipe.label_smoothing / (self.batches.outputs if has_sigmoids else 1)
        loss = kind(from_logits=card.output == "logits", label_smoothing=smoothing)
        with self.devices.scope():
            optimizer = optimizer_for(recipe, self.epochs * len(self.batches), self._step_cost())
            accuracy = keras.metrics.CategoricalAccuracy("accuracy")
            if is_binary or card.multi_label:
                middle = 1e-9 if card.output == "logits" else 0.5
                accuracy = keras.metrics.BinaryAccuracy("accuracy", threshold=middle)
            trainee.compile(optimizer, loss, metrics=[accuracy], auto_scale_loss=False)
            optimizer.build(trainee.trainable_variables)
        trainee.get_compile_config = lambda: None  # so that `ModelCheckpoint` can save it
        self.devices.distribute_steps(trainee)
        return trainee

    def _step_cost(self) -> float:
        """The multiplications in one device's step, where those are what takes the time."""
        if self.recipe.optimizer != "muon" or runtime.gpu_count():
            return math.inf
        forward = cost_of(self.model, self.classifier.view.shape).multiplications
        return 3 * forward * self.batches.batch_size / self.devices.replicas

    def _set_state(self, seed: int) -> None:
        self.devices.check_same(epoch=len(self.checkpoint.history))
        if self.checkpoint.state:
            for variable, value in zip(self.state, self.checkpoint.state, strict=True):
                variable.assign(value)
            self.fixed_rate.assign(self.checkpoint.fixed_rate)
            return
        self.devices.copy_from_chief(self.trainee.weights)
        reseed(self.state, np.random.default_rng(seed))

    def _validate(self, epoch: int, logs: dict[str, float]) -> None:
        # Each replica has moving statistics of its own.
        self.devices.average([w for w in self.trainee.weights if w.name.startswith("moving_")])
        weights = self.trainee.get_weights()
        self.model.set_weights(weights)
        scored = score(self.classifier, self.sides.validation)
        logs.update(validation_logs(scored, self.sides, self.recipe))

        checkpoint = self.checkpoint
        checkpoint.history.append({"epoch": epoch + 1} | {k: float(v) for k, v in logs.items()})
        if max(checkpoint.history, key=_merit) is checkpoint.history[-1]:
            checkpoint.best_weights, checkpoint.best_epoch = weights, epoch + 1

    def _save(self) -> None:
        if self.folder and self.devices.is_chief:
            self.checkpoint.state = [variable.numpy() for variable in self.state]
            self.checkpoint.fixed_rate = float(self.fixed_rate.numpy())
            self.checkpoint.precision = self.recipe.precision
            self.folder.save(self.checkpoint, self.model)

    def _what_is_kept(self) -> str:
        if not (self.folder and self.folder.checkpoint.exists()):
            return ""
        return f" The last good checkpoint is still in {self.folder.path}."


def _takes_small_pictures(classifier: Classifier, recipe: Recipe) -> bool:
    height, width, channels = classifier.view.shape
    is_flat = not any(isinstance(layer, keras.Model) for layer in classifier.model.layers)
    try:
        for size in {recipe.size_in(i, (height, width)) for i in range(recipe.epochs or 0)}:
            Graph.of(classifier.model, (*size, channels))
    except InputError:
        return False
    return is_flat  # A nested model insists on its own size.


def validation_logs(scored: Evaluation, sides: Sides, recipe: Recipe) -> dict[str, float]:
    assert scored.loss is not None and scored.accuracy is not None
    logs = {"val_loss": scored.loss, "val_accuracy": scored.accuracy}
    if scored.mean_average_precision is not None:
        logs["val_mean_average_precision"] = scored.mean_average_precision
    elif recipe.class_weights:  # Without it, the best epoch could be one that ignores a rare class.
        counts = sides.validation.split.counts
        weights = class_weights(sides.train.counts, sides.train.class_names, recipe)
        shares = (counts * weights)[counts > 0]
        logs["val_weighted_accuracy"] = np.average(list(scored.per_class.values()), weights=shares)
    return logs


def _merit(row: dict[str, float]) -> tuple[float, float]:
    """Of two epochs that validate alike, the later has learnt more."""
    return next(row[name] for name in MERITS if name in row), row["epoch"]

"""The epochs of one run, through `model.fit`."""

import errno
import sys
from collections.abc import Sequence

import keras
import numpy as np

from wsms_keras import classifier
from wsms_keras.classifier import ImageShape
from wsms_keras.data import Split
from wsms_keras.errors import InputError, JobError
from wsms_keras.evaluation.metrics import score
from wsms_keras.layers import Preprocess
from wsms_keras.multistage.backbone import is_trained, norms_of
from wsms_keras.multistage.cloning import clone
from wsms_keras.multistage.graph import uncompiled
from wsms_keras.training.batches import Batches
from wsms_keras.training.callbacks import Epochs, Progress
from wsms_keras.training.distribution import Devices
from wsms_keras.training.optimizers import optimizer_for
from wsms_keras.training.recipes import Recipe
from wsms_keras.training.run_folder import Checkpoint, RunFolder


class Fitting:
    """Trains `model`, which stays a plain float32 model that can be scored and saved.

    The steps run on `trainee`, which is a copy where they are distributed or in mixed precision.
    """

    def __init__(
        self,
        model: keras.Model,
        splits: dict[str, Split],
        shape: ImageShape,
        recipe: Recipe,
        seed: int,
        devices: Devices,
        folder: RunFolder | None,
    ) -> None:
        assert recipe.epochs and recipe.batch_size
        if recipe.batch_size % devices.replicas:
            raise InputError(
                f"batch_size={recipe.batch_size} does not divide among {devices.replicas} devices. "
                f"Use {recipe.batch_size + -recipe.batch_size % devices.replicas}."
            )
        self.model, self.validation, self.shape = model, splits["validation"], shape
        self.recipe, self.epochs, self.devices, self.folder = recipe, recipe.epochs, devices, folder
        first = Preprocess.of(model)
        assert first
        self.batches = Batches(
            splits["train"],
            shape,
            recipe,
            first.mean.numpy(),
            seed,
            devices.worker,
            devices.workers,
        )
        self.trainee = self._compiled_trainee()
        self.state = [*self.trainee.trainable_variables, *self.trainee.non_trainable_variables]
        self.state += self.trainee.optimizer.variables
        self.checkpoint = folder.load() if folder else Checkpoint()
        self._set_state(seed)

    def run(self, callbacks: Sequence[keras.callbacks.Callback], verbose: bool) -> Checkpoint:
        done = len(self.checkpoint.history)
        ours: list[keras.callbacks.Callback] = [Epochs(self.batches.start, self._end_epoch)]
        if verbose:
            ours.append(Progress(done, self.epochs, len(self.batches)))
            if done:
                print(f"Going on after epoch {done}.", file=sys.stderr)
        try:
            self.trainee.fit(
                self.batches.for_fit(),
                initial_epoch=done,
                epochs=self.epochs,
                callbacks=[*ours, *callbacks],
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
                f"to go on.{self._what_is_kept()}"
            ) from error
        return self.checkpoint

    def _compiled_trainee(self) -> keras.Model:
        recipe, copy = self.recipe, self.model
        mixed = recipe.precision if recipe.precision != "float32" else None
        if mixed or recipe.freeze_norms or self.devices.replicas > 1:
            with self.devices.scope():
                copy = clone(self.model, mixed)
        for norm in norms_of(copy) if recipe.freeze_norms else ():
            norm.trainable &= not is_trained(norm)
        trainee = uncompiled(copy)  # made outside the scope: see `distribution`
        loss = keras.losses.CategoricalCrossentropy(
            from_logits=not classifier.gives_probabilities(self.model),
            label_smoothing=recipe.label_smoothing,
        )
        with self.devices.scope():
            optimizer = optimizer_for(recipe, steps=self.epochs * len(self.batches))
            accuracy = keras.metrics.CategoricalAccuracy("accuracy")
            trainee.compile(optimizer, loss, metrics=[accuracy], auto_scale_loss=False)
            optimizer.build(trainee.trainable_variables)
        self.devices.distribute_steps(trainee)
        return trainee

    def _set_state(self, seed: int) -> None:
        self.devices.check_same(epoch=len(self.checkpoint.history))
        if self.checkpoint.state:
            for variable, value in zip(self.state, self.checkpoint.state, strict=True):
                variable.assign(value)
            return
        self.devices.copy_from_chief(self.trainee.weights)
        rng = np.random.default_rng(seed)
        for variable in self.state:
            if variable.name == "seed_generator_state":
                variable.assign(np.array([rng.integers(2**31), 0], variable.dtype))

    def _end_epoch(self, epoch: int, logs: dict[str, float]) -> None:
        # Each replica has moving statistics of its own.
        self.devices.average([w for w in self.trainee.weights if w.name.startswith("moving_")])
        weights = self.trainee.get_weights()
        self.model.set_weights(weights)
        scored = score(self.model, self.validation, self.shape, "the validation split")
        logs.update(val_loss=scored.loss, val_accuracy=scored.accuracy)
        if self.recipe.class_weights:  # or the best epoch could be one that ignores a rare class
            labels, counts = np.unique(self.validation.labels, return_counts=True)
            shares = counts * self.batches.weights[labels]
            weighted = np.average(list(scored.per_class.values()), weights=shares)
            logs.update(val_weighted_accuracy=weighted)

        checkpoint = self.checkpoint
        checkpoint.history.append({"epoch": epoch + 1} | {k: float(v) for k, v in logs.items()})
        if max(checkpoint.history, key=_merit) is checkpoint.history[-1]:
            checkpoint.best_weights, checkpoint.best_epoch = weights, epoch + 1
        if self.folder and self.devices.worker == 0:
            checkpoint.state = [variable.numpy() for variable in self.state]
            self.folder.save(checkpoint, self.model)

    def _what_is_kept(self) -> str:
        if not (self.folder and self.folder.checkpoint.exists()):
            return ""
        return f" The last good checkpoint is still in {self.folder.path}."


def _merit(row: dict[str, float]) -> tuple[float, float]:
    """Of two epochs that validate alike, the later has learnt more."""
    return row.get("val_weighted_accuracy", row["val_accuracy"]), row["epoch"]

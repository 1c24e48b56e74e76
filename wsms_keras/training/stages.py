"""The work of one run: a fit of the last layer, or epochs on the whole network, or both."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import keras
import numpy as np

from wsms_keras import runtime
from wsms_keras.card import attach, head_of
from wsms_keras.data import Split, record
from wsms_keras.errors import JobError
from wsms_keras.evaluation import Evaluation
from wsms_keras.evaluation.classifier import Classifier
from wsms_keras.evaluation.held_out import HeldOut
from wsms_keras.evaluation.scoring import score
from wsms_keras.graph.copying import features_of
from wsms_keras.graph.learning import digest_of
from wsms_keras.training.distribution import Devices, default_precision
from wsms_keras.training.features import Extractor, Features
from wsms_keras.training.fitting import Fitting, validation_logs
from wsms_keras.training.probe import Probe
from wsms_keras.training.recipes import (
    Recipe,
    changes_to_transfer,
    for_fine_tuning,
    rate_of,
    recipe_for,
)
from wsms_keras.training.regression import Choice
from wsms_keras.training.run_folder import History, RunFolder
from wsms_keras.training.sides import Sides

# Fine-tuning is tried where frozen features make more errors than this. Grey pictures are far
# from what they were learnt on, so there it pays sooner.
MOST_ERRORS, MOST_ERRORS_IF_GREY = 0.08, 0.01
LEAST_PICTURES = 150  # With fewer, a whole network has too little to learn from.


@dataclass(frozen=True, eq=False)
class Outcome:
    classifier: Classifier
    history: History
    best_epoch: int  # 0 where the last layer alone was fitted
    validation: Evaluation


@dataclass(frozen=True, eq=False)
class Stages:
    sides: Sides
    recipe: Recipe
    seed: int
    devices: Devices
    folder: RunFolder | None
    callbacks: Sequence[keras.callbacks.Callback]
    say: Callable[[str], None]
    verbose: bool

    def run(
        self,
        classifier: Classifier,
        earlier: Features | None,
        challenger: Callable[[], Classifier] | None,
    ) -> tuple[Outcome, Evaluation]:
        """The best model, with its card, and its score on the last of the splits."""
        # The regression is a softmax, or a sigmoid for each of several labels.
        fits = classifier.card.output == "softmax" or classifier.card.multi_label
        backbone = features_of(classifier.model) if self.recipe.probe and fits else None
        if backbone is None:
            return self._finish(self._fit(classifier, self.recipe))

        own = Features.load(self.folder.features) if self.folder else None
        extractor = Extractor(backbone, classifier.view, [earlier, own], self._keep, self.verbose)
        probe = Probe(classifier, extractor, self.recipe, self.seed)
        frozen, choice = self._probe(probe)
        if reason := self._reason_to_fine_tune(choice, probe.recalled):
            frozen, tuned = self._fine_tune(frozen, challenger, reason)
            if tuned is not None:
                return self._finish(tuned)
        if (spare := self.sides.spare) is not None:
            probe.fit(self.sides.train, spare, penalty=choice.penalty)
        finished = self._finish(frozen, probe, also=spare)
        self._keep(extractor.features)
        return finished

    def _probe(self, probe: Probe) -> tuple[Outcome, Choice]:
        choice, extractor = probe.fit(self.sides.train), probe.extractor
        computed, scored = extractor.computed, probe.score(self.sides.validation, True)
        self._keep(extractor.features)
        recalled = f", with {probe.recalled:,} earlier ones" * bool(probe.recalled)
        self.say(
            f"Fitted the last layer on the features of {len(self.sides.train):,} pictures "
            f"({computed:,} new){recalled}. Validation {scored.merit:.1%}."
        )
        row = {"epoch": 0, "accuracy": choice.accuracy, "loss": choice.loss}
        row = {key: value for key, value in row.items() if np.isfinite(value)}
        row |= validation_logs(scored, self.sides, self.recipe)
        return Outcome(probe.classifier, [row], 0, scored), choice

    def _reason_to_fine_tune(self, choice: Choice, recalled: int) -> str:
        train, errors = self.sides.train, 1 - choice.accuracy
        if self.recipe.epochs:
            return "Epochs were asked for"
        # Fine-tuning would forget the pictures of which only features are left.
        if recalled or len(train) < LEAST_PICTURES or not self.sides.validation.is_fair:
            return ""
        if errors > (MOST_ERRORS_IF_GREY if _is_grey(train) else MOST_ERRORS):
            return f"Frozen features get {errors:.1%} wrong in cross-validation"
        return ""

    def _fine_tune(
        self, frozen: Outcome, challenger: Callable[[], Classifier] | None, reason: str
    ) -> tuple[Outcome, Outcome | None]:
        """`frozen` with the whole history, and the fine-tuned model if it is better."""
        model = frozen.classifier.model
        weights = model.get_weights()
        try:
            classifier = challenger() if challenger else frozen.classifier
        except JobError as error:
            self.say(f"{reason}, but fine-tuning is not possible. {error}")
            return frozen, None
        is_new = not classifier.card.trained
        self.say(f"{reason}, so {'training' if is_new else 'fine-tuning'} {classifier.model.name}.")
        recipe = for_fine_tuning(self.recipe, len(self.sides.train), has_head=not challenger)
        if is_new:
            recipe = recipe_for(classifier.card, None).but(**changes_to_transfer(self.recipe))
        if challenger and recipe.precision is None and runtime.has_fast_bfloat16():
            recipe = recipe.but(precision="mixed_bfloat16")
        tuned = self._fit(classifier, recipe)
        history = frozen.history + tuned.history
        is_better = tuned.validation.merit > frozen.validation.merit
        self.say(
            f"Validation {tuned.validation.merit:.1%} fine-tuned and {frozen.validation.merit:.1%} "
            f"frozen, so keeping the {'fine-tuned' if is_better else 'frozen'} model."
        )
        if is_better:
            return frozen, replace(tuned, history=history)
        model.set_weights(weights)
        return replace(frozen, history=history), None

    def _fit(self, classifier: Classifier, recipe: Recipe) -> Outcome:
        recipe = recipe.for_images(len(self.sides.train)).but(
            learning_rate=rate_of(recipe, classifier.card),
            precision=recipe.precision or default_precision(),
        )
        fitting = Fitting(classifier, self.sides, recipe, self.seed, self.devices, self.folder)
        checkpoint = fitting.run(self.callbacks, self.verbose)
        classifier.model.set_weights(checkpoint.best_weights)
        scored = score(classifier, self.sides.validation, fit_thresholds=True)
        return Outcome(classifier, checkpoint.history, checkpoint.best_epoch, scored)

    def _finish(
        self, outcome: Outcome, probe: Probe | None = None, also: Split | None = None
    ) -> tuple[Outcome, Evaluation]:
        """`also` holds pictures that it has learnt from, beyond the training split."""
        model, sides, scored = outcome.classifier.model, self.sides, outcome.validation
        changes: dict[str, Any] = {
            "pictures": sides.pictures if also is None else record.including(sides.pictures, also),
            "thresholds": scored.thresholds and list(scored.thresholds.values()),
            "fitted": digest_of([head_of(model)]),
        }
        card = outcome.classifier.card.but(trained=True, numbered=False, **changes)
        classifier = replace(outcome.classifier, model=attach(model, card), card=card)
        held = sides.validation
        if sides.test is not None:
            seen = record.seen_in(card.pictures, sides.test)
            held = HeldOut.without(seen, sides.test, "the test split")
            if held.is_fair and probe:
                probe.classifier = classifier  # with its thresholds
                scored = probe.score(held)
            elif held.is_fair:
                scored = score(classifier, held)
        scored = scored if held.is_fair else Evaluation.of_nothing(held)
        return replace(outcome, classifier=classifier), scored

    def _keep(self, features: Features) -> None:
        if self.folder and self.devices.worker == 0:
            features.save(self.folder.features)


def _is_grey(split: Split) -> bool:
    sample = split.rows[:: max(1, len(split) // 200)]
    return bool(np.ptp(split.images.column("colour", sample), axis=-1).mean() < 2)

"""The work of one run: a fit of the last layer, or epochs on the whole network, or both."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import keras
import numpy as np

from wsms_keras.card import Familiar, attach, head_of
from wsms_keras.data import Split, record
from wsms_keras.errors import JobError
from wsms_keras.evaluation import Evaluation
from wsms_keras.evaluation.classifier import Classifier
from wsms_keras.evaluation.scoring import score, score_of
from wsms_keras.evaluation.suspects import MOST_PICTURES, Suspect, suspects_among
from wsms_keras.graph.copying import features_of
from wsms_keras.graph.learning import digest_of
from wsms_keras.training import finishing
from wsms_keras.training.distribution import Devices
from wsms_keras.training.features import Extractor, Features
from wsms_keras.training.fitting import Fitting, validation_logs
from wsms_keras.training.precision import default_precision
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
    suspects: list[Suspect] | None = None  # likely wrong labels, in training and validation


Finished = tuple[Outcome, Evaluation]  # with the score on the last of the splits
Challenger = Callable[[Split], Classifier]  # from the training split, a model to fine-tune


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
    calibrates: bool = True

    def run(
        self,
        classifier: Classifier,
        earlier: Features | None,
        challenger: Challenger | None,
        instead: Callable[[], Finished | None] | None = None,
    ) -> Finished:
        """The best model, with its card. `instead` may take over where frozen features fail."""
        # The regression is a softmax, or a sigmoid for each of several labels.
        fits = classifier.card.output == "softmax" or classifier.card.multi_label
        backbone = features_of(classifier.model) if self.recipe.probe and fits else None
        if backbone is None:
            return self._finish_network(self._fit(classifier, self.recipe))

        own = Features.load(self.folder.features) if self.folder else None
        extractor = Extractor(backbone, classifier.view, [earlier, own], self._keep, self.verbose)
        probe = Probe(classifier, extractor, self.recipe, self.seed)
        frozen, choice = self._probe(probe)
        if instead and 1 - choice.accuracy > MOST_ERRORS and (finished := instead()):
            return finished
        if reason := self._reason_to_fine_tune(choice, probe.recalled):
            frozen, tuned = self._fine_tune(frozen, challenger, reason)
            if tuned is not None:
                # A network that is fine-tuned on a wrong label learns it, so ask the frozen one.
                return self._finish_network(replace(tuned, suspects=frozen.suspects))
        return self._finish_probe(frozen, probe, choice)

    def final_score(self, outcome: Outcome, probe: Probe | None = None) -> Evaluation:
        """On the test split, or else the validation split."""
        if not (held := self.sides.last(outcome.classifier.card)).is_fair:
            return Evaluation.of_nothing(held)
        if held is self.sides.validation:
            return outcome.validation
        return probe.score(held) if probe else score(outcome.classifier, held)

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
        splits = {"train": self.sides.train, "validation": self.sides.validation.split}
        suspects = suspects_among(splits, list(map(extractor.of, splits.values())))
        return Outcome(probe.classifier, [row], 0, scored, suspects), choice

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
        self, frozen: Outcome, challenger: Challenger | None, reason: str
    ) -> tuple[Outcome, Outcome | None]:
        """`frozen` with the whole history, and the fine-tuned model if it is better."""
        model = frozen.classifier.model
        weights = model.get_weights()
        try:
            classifier = challenger(self.sides.train) if challenger else frozen.classifier
        except JobError as error:
            self.say(f"{reason}, but fine-tuning is not possible. {error}")
            return frozen, None
        is_new = not classifier.card.trained
        self.say(f"{reason}, so {'training' if is_new else 'fine-tuning'} {classifier.model.name}.")
        recipe = for_fine_tuning(self.recipe, len(self.sides.train), has_head=not challenger)
        if is_new:
            recipe = recipe_for(classifier.card, None).but(**changes_to_transfer(self.recipe))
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
        precision = recipe.precision or (self.folder and self.folder.load().precision)
        recipe = recipe.for_images(len(self.sides.train)).but(
            learning_rate=rate_of(recipe, classifier.card),
            precision=precision or default_precision(classifier, self.devices),
        )
        fitting = Fitting(classifier, self.sides, recipe, self.seed, self.devices, self.folder)
        checkpoint = fitting.run(self.callbacks, self.verbose)
        classifier.model.set_weights(checkpoint.best_weights)
        scored = score(classifier, self.sides.validation, fit_thresholds=True)
        return Outcome(classifier, checkpoint.history, checkpoint.best_epoch, scored)

    def _finish_probe(self, outcome: Outcome, probe: Probe, choice: Choice) -> Finished:
        model, sides = outcome.classifier.model, self.sides
        held, features = sides.validation, probe.extractor.of(sides.validation.split)
        familiar = self._familiar(*probe.taught(sides.train), features)
        factor = self._inverse_temperature(outcome.classifier, probe.probabilities(features))
        finishing.scale_logits(model, factor)
        outcome = replace(outcome, validation=probe.score(held, fit_thresholds=True))
        if sides.spare is not None:
            probe.fit(sides.train, sides.spare, penalty=choice.penalty)
            finishing.scale_logits(model, factor)
        outcome = self._with_card(outcome, familiar, also=sides.spare)
        probe.classifier = outcome.classifier  # with its thresholds
        scored = self.final_score(outcome, probe)
        self._keep(probe.extractor.features)
        return outcome, scored

    def _finish_network(self, outcome: Outcome) -> Finished:
        classifier, held = outcome.classifier, self.sides.validation
        train = self.sides.train.balanced_sample(MOST_PICTURES)
        features, probabilities = classifier.gathered(held.split, "features", "probabilities")
        (taught,) = classifier.gathered(train, "features")
        if outcome.suspects is None:
            splits = {"train": train, "validation": held.split}
            suspects = suspects_among(splits, [taught, features])
            outcome = replace(outcome, suspects=suspects)
        familiar = self._familiar(taught, train.flags(), features)
        scored = score_of([probabilities], classifier, held, fit_thresholds=True)
        weights = head_of(classifier.model).get_weights()
        factor = self._inverse_temperature(classifier, probabilities)
        finishing.scale_logits(classifier.model, factor)
        # Where the last layer does not give the logits themselves, scaling it may do harm.
        calibrated = score(classifier, held, fit_thresholds=True)
        if (calibrated.loss or 0) <= (scored.loss or 0) and calibrated.merit >= scored.merit:
            scored = calibrated
        else:
            head_of(classifier.model).set_weights(weights)
        outcome = self._with_card(replace(outcome, validation=scored), familiar)
        return outcome, self.final_score(outcome)

    def _familiar(self, train: np.ndarray, truth: np.ndarray, held: np.ndarray) -> Familiar | None:
        if self.sides.are_windows:
            train, truth = train[truth.any(axis=1)], truth[truth.any(axis=1)]
            held = held[self.sides.validation.split.flags().any(axis=1)]
        return finishing.familiar_of(train, truth, held) if len(train) and len(held) else None

    def _inverse_temperature(self, classifier: Classifier, probabilities: np.ndarray) -> float:
        if not ((held := self.sides.validation).is_fair and self.calibrates):
            return 1.0
        return finishing.inverse_temperature(
            probabilities, held.split.flags(), classifier.has_sigmoids
        )

    def _with_card(
        self, outcome: Outcome, familiar: Familiar | None, also: Split | None = None
    ) -> Outcome:
        """`also` holds pictures that it has learnt from, beyond the training split."""
        model, pictures = outcome.classifier.model, self.sides.pictures
        thresholds = outcome.validation.thresholds
        card = outcome.classifier.card.but(
            trained=True,
            numbered=False,
            pictures=pictures if also is None else record.including(pictures, also),
            thresholds=thresholds and list(thresholds.values()),
            fitted=digest_of([head_of(model)]),
            familiar=familiar,
        )
        return replace(
            outcome, classifier=replace(outcome.classifier, model=attach(model, card), card=card)
        )

    def _keep(self, features: Features) -> None:
        if self.folder and self.devices.is_chief:
            features.save(self.folder.features)


def _is_grey(split: Split) -> bool:
    sample = split.rows[:: max(1, len(split) // 200)]
    return bool(np.ptp(split.images.column("colour", sample), axis=-1).mean() < 2)

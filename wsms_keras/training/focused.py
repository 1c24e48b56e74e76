"""Training a focus model: first its scout, then its classifier on what that finds."""

import functools
from dataclasses import dataclass, replace

import keras
import numpy as np

from wsms_keras import files
from wsms_keras.card import attach, head_of
from wsms_keras.data import Split
from wsms_keras.data.dividing import grouped
from wsms_keras.data.splits import sizes_of
from wsms_keras.errors import JobError
from wsms_keras.evaluation.classifier import Classifier
from wsms_keras.evaluation.held_out import HeldOut
from wsms_keras.evaluation.known import decoded
from wsms_keras.evaluation.scoring import score_of
from wsms_keras.training import finishing
from wsms_keras.training.features import Features
from wsms_keras.training.prototypes import standard_of
from wsms_keras.training.scouting import teaching
from wsms_keras.training.scouting.discovery import discover
from wsms_keras.training.scouting.lookout import Lookout
from wsms_keras.training.scouting.windows import windows_of
from wsms_keras.training.stages import Challenger, Finished, Stages
from wsms_keras.transforms.focusing import TRUNK, around, new_scout, scout_of, vote_of
from wsms_keras.zoo.registry import entry_for
from wsms_keras.zoo.weights import hub_model

SMALL_BELOW = 1 / 3  # the median box's share of the side, for "auto" to pick focus
LEAST_SIDE = 160  # In pictures smaller than this, "auto" looks for no small subject.
ENOUGH_BOXES = 150  # With fewer, the scout goes on to learn from its own surest finds.
# `Vote.factors`. From close-ups the scout is a rough guide, so the classifier counts for more.
FROM_CLOSE_UPS = (4.0, 0.5, 1.0)
FROM_BOXES = (1.0, 1.0, -8.0)


@dataclass(frozen=True, eq=False)
class Focusing:
    stages: Stages
    classifier: Classifier  # the plain one, for windows
    challenger: Challenger | None
    earlier: Features | None
    template: keras.Model | None  # the focus model that was asked for, unless "auto" decides

    @functools.cached_property
    def train(self) -> Split:
        return grouped(self.stages.sides.train)

    def run(self) -> Finished:
        """With no template, a focus model only where the subjects prove to be small."""
        folder, train = self.stages.folder, self.stages.sides.train
        if self.template is not None or (folder and folder.scout.exists()):
            lookout = self._lookout()
            return self._finish(lookout, self._stored(lookout) or self._teach(lookout))
        instead, sizes = None, sizes_of(np.concatenate(train.shares))
        is_under_way = folder is not None and folder.checkpoint.exists()  # as a plain model
        if _has_room(train) and not is_under_way:
            if not len(sizes):
                instead = self._if_small
            elif np.median(sizes) < SMALL_BELOW and (possible := self._lookout_if_possible()):
                self.stages.say(
                    f"The boxes span {np.median(sizes):.0%} of the side, so using focus."
                )
                return self._finish(possible, self._teach(possible))
        return self.stages.run(self.classifier, self.earlier, self.challenger, instead)

    def _lookout_if_possible(self) -> Lookout | None:
        try:
            return self._lookout()
        except JobError as error:
            self.stages.say(f"Looking for a small subject is not possible. {error}")
            return None

    def _if_small(self) -> Finished | None:
        lookout = self._lookout_if_possible()
        if lookout is None or (boxes := self._discovered(lookout)) is None:
            return None
        head = head_of(self.classifier.model)  # It was fitted to whole pictures.
        head.set_weights([np.zeros(weight.shape) for weight in head.weights])
        if self.stages.folder and self.stages.devices.is_chief:
            self.stages.folder.features.unlink(missing_ok=True)  # They are of whole pictures.
        return self._finish(lookout, self._teach_boxes(lookout, boxes))

    def _lookout(self) -> Lookout:
        old = scout_of(self.template) if self.template else None
        options = {"windows": old.windows, "levels": old.levels} if old else {}
        if self.template and vote_of(self.template).has_learnt:
            assert old
            (scout := new_scout(**options)).set_weights(old.get_weights())
        else:
            scout = new_scout(**options, source=hub_model(entry_for(TRUNK)))
        return Lookout(scout, replace(self.classifier.view, original=True), self.stages.verbose)

    def _teach(self, lookout: Lookout) -> tuple[float, ...]:
        """Fit the scout, and return the `Vote.factors` that suit it."""
        train = self.train
        if self._keeps_its_scout:
            self.stages.say("Keeping the earlier scout, which this data could not replace.")
            return FROM_BOXES if self._knows_small_subjects() else FROM_CLOSE_UPS
        if any(map(len, boxes := train.shares)):
            return self._teach_boxes(lookout, boxes)
        if (found := self._discovered(lookout)) is not None:
            return self._teach_boxes(lookout, found)
        self.stages.say("The pictures are close-ups, so the scout learns from shrunken ones.")
        teaching.from_close_ups(lookout, train, np.random.default_rng(self.stages.seed))
        return self._saved(lookout, FROM_CLOSE_UPS)

    def _discovered(self, lookout: Lookout) -> list[np.ndarray] | None:
        rng = np.random.default_rng(self.stages.seed)
        if (found := discover(lookout, self.train, rng)) is None:
            return None
        size = np.median(sizes_of(np.concatenate(found.boxes)))
        self.stages.say(
            f"Found a subject that spans {size:.0%} of the side. A quick classifier reads "
            f"{found.accuracy:.0%} from it and {found.whole_accuracy:.0%} from whole pictures, so "
            "using focus."
        )
        return found.boxes

    def _teach_boxes(self, lookout: Lookout, boxes: list[np.ndarray]) -> tuple[float, ...]:
        train, rng = self.train, np.random.default_rng(self.stages.seed)
        has_box = np.array([len(own) > 0 for own in boxes])
        self.stages.say(f"Teaching the scout from {sum(map(len, boxes)):,} boxes.")
        teaching.from_boxes(lookout, train, boxes, rng)
        if has_box.sum() < ENOUGH_BOXES and len(lacking := _with_unmarked_subject(train, has_box)):
            asked = np.sort(rng.permutation(lacking)[: 2 * ENOUGH_BOXES])
            found = [lookout.find(x) for x in lookout.pictures(train.subset(asked), "Finding")]
            least, boxes = np.quantile([scores[0] for _, scores in found], 0.25), list(boxes)
            for i, (own, scores) in zip(asked, found, strict=True):
                boxes[i] = own[: int(scores[0] >= least)]
            teaching.from_boxes(lookout, train, boxes, rng)
        return self._saved(lookout, FROM_BOXES)

    @functools.cached_property
    def _keeps_its_scout(self) -> bool:
        """Whether to keep the earlier scout. A new one needs enough examples of every class."""
        if not (self.template and vote_of(self.template).has_learnt):
            return False
        boxed = sum(len(own) > 0 for own in self.train.shares)
        examples = boxed if self._knows_small_subjects() else len(self.train)
        return not self.train.counts.all() or examples < ENOUGH_BOXES

    def _knows_small_subjects(self) -> bool:
        return bool(self.template and _is_for_boxes(vote_of(self.template).factors.numpy()))

    def _finish(self, lookout: Lookout, factors: tuple[float, ...]) -> Finished:
        sides, earlier = replace(self.stages.sides, test=None), self.earlier
        if self.train.multi_label:  # Its thresholds are yet to be fitted on the validation split.
            sides = replace(sides, spare=None)
        if _is_for_boxes(factors):
            # With one label, validation takes the scout's windows, as the finished model will.
            held = sides.validation
            windows = windows_of(held.split, lookout, use_boxes=held.split.multi_label)
            validation = HeldOut(windows, held.words, held.left_out, held.is_fair)
            train = windows_of(self.train, lookout)
            sides = replace(sides, train=train, validation=validation, spare=None, are_windows=True)
            if not self._keeps_its_scout:  # A new scout makes the cached features stale.
                earlier = None
        stages = replace(self.stages, sides=sides)
        outcome, _ = stages.run(self.classifier, earlier, self.challenger)

        model = around(outcome.classifier.model, lookout.scout)
        vote, familiar = vote_of(model), outcome.classifier.card.familiar
        vote.factors.assign(np.array(factors))
        if familiar:
            prototypes = decoded(familiar.prototypes, vote.likeness.prototypes.shape[1])
            vote.likeness.hold(prototypes, *standard_of(np.array(familiar.percentiles[1:-1])))
        focused, held = Classifier.of(model), self.stages.sides.validation
        probabilities, likenesses = focused.gathered(held.split, "probabilities", "likeness")
        validation_score = score_of([probabilities], focused, held, fit_thresholds=True)
        card = focused.card.but(
            thresholds=validation_score.thresholds and list(validation_score.thresholds.values()),
            familiar=familiar and finishing.with_percentiles("", likenesses),
        )
        focused = replace(focused, model=attach(model, card), card=card)
        outcome = replace(outcome, classifier=focused, validation=validation_score)
        return outcome, self.stages.final_score(outcome)

    def _saved(self, lookout: Lookout, factors: tuple[float, ...]) -> tuple[float, ...]:
        if self.stages.folder and self.stages.devices.is_chief:
            with files.replacing(self.stages.folder.scout) as partial:
                np.savez(partial, np.array(factors), *lookout.scout.get_weights())
        return factors

    def _stored(self, lookout: Lookout) -> tuple[float, ...] | None:
        """Load the scout of a run that is being resumed."""
        if not (self.stages.folder and (path := self.stages.folder.scout).exists()):
            return None
        with files.reading_npz(path, "Delete the run to start again.") as stored:
            factors, *weights = (stored[f"arr_{i}"] for i in range(len(stored)))
        lookout.scout.set_weights(weights)
        return tuple(factors.tolist())


def _with_unmarked_subject(split: Split, has_box: np.ndarray) -> np.ndarray:
    """The pictures that lack a box, but for a class such as "empty", which has none to mark."""
    if split.multi_label:
        return np.empty(0, int)
    is_marked = np.isin(split.labels, split.labels[has_box])
    is_thorough = has_box[is_marked].mean() > 0.5  # Otherwise a class may have none by chance.
    return np.flatnonzero(~has_box & (is_marked | ~is_thorough))


def _is_for_boxes(factors: tuple[float, ...] | np.ndarray) -> bool:
    """Such a model counts the whole picture for less than a window."""
    return bool(factors[2] < 0)


def _has_room(split: Split) -> bool:
    height, width, channels = split.images.typical_shape()
    return height * width >= LEAST_SIDE**2 and channels in (1, 3, 4)

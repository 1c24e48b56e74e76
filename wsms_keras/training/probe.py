"""Fit a model's last layer on its frozen features."""

from dataclasses import replace

import numpy as np
from scipy import special

from wsms_keras.card import head_of
from wsms_keras.data import Split, record
from wsms_keras.data.dividing import grouped
from wsms_keras.evaluation import Evaluation, metrics, scoring
from wsms_keras.evaluation.classifier import Classifier
from wsms_keras.evaluation.held_out import HeldOut
from wsms_keras.layers import Preprocess
from wsms_keras.training.batches import picture_weights
from wsms_keras.training.features import Extractor
from wsms_keras.training.recipes import RECIPES, Recipe
from wsms_keras.training.regression import Choice, Problem, cross_validated

# The ratio of the two highest probabilities. Rounding in the features could turn so close a call,
# so the model itself decides it.
CLOSE_CALL = 2


class Probe:
    """Fits the last layer on the data, and on the features that an earlier run kept."""

    def __init__(
        self, classifier: Classifier, extractor: Extractor, recipe: Recipe, seed: int
    ) -> None:
        self.classifier, self.extractor = classifier, extractor
        self.recipe, self.seed = recipe, seed
        self.head = head_of(classifier.model)
        self._old_head = np.vstack(self.head.get_weights())
        self._has_old_features = bool(extractor.features.labels)
        self._augmented: dict[Split, np.ndarray] = {}
        self.recalled = 0  # earlier pictures that this data lacks

    def fit(self, *splits: Split, penalty: float | None = None) -> Choice:
        """Set the last layer. With no `penalty`, cross-validation on the first split picks one."""
        names, train = self.classifier.names, grouped(splits[0])
        assert train.groups is not None
        parts = [(self.extractor.of(split), split.flags()) for split in splits]
        groups, scored = [train.groups], [np.ones(len(train), bool)]
        if not self._has_old_features:
            # The penalty pulls toward the old head, so never hold out what that was trained on.
            scored = [~record.seen_in(self.classifier.card.pictures, train)]
        if self.recipe.augmentation != RECIPES["transfer"].augmentation:  # The user asked for it.
            parts += [(self._augment(split), split.flags()) for split in splits]
            groups, scored = groups * 2, scored * 2
        parts.append(self._recall(splits))
        groups.append(train.groups.max() + 1 + np.arange(self.recalled))
        scored.append(np.ones(self.recalled, bool))

        x, truth = map(np.concatenate, zip(*parts, strict=True))
        centre = x.mean(axis=0)
        x -= centre
        x /= (length := np.sqrt(np.einsum("ij,ij->", x, x) / len(x)) + 1e-6)
        old = self._old_head * (not self._has_old_features)
        prior = np.vstack([old[:-1] * length, old[-1] + centre @ old[:-1]])
        weights = picture_weights(truth, names, self.recipe)
        problem = Problem(x, truth, weights, prior, self.classifier.card.multi_label)

        choice = Choice(penalty or 0, np.nan, np.nan)
        if penalty is None:
            choice = cross_validated(problem, np.concatenate(groups), np.concatenate(scored))
        head = problem.solve(choice.penalty)
        self.head.set_weights([head[:-1] / length, head[-1] - centre @ head[:-1] / length])
        return choice

    def taught(self, train: Split) -> tuple[np.ndarray, np.ndarray]:
        """The features and the flags of `train`, and of the earlier pictures."""
        parts = (self.extractor.of(train), train.flags()), self._recall((train,))
        features, truth = map(np.concatenate, zip(*parts, strict=True))
        return features, truth

    def probabilities(self, features: np.ndarray) -> np.ndarray:
        kernel, bias = self.head.get_weights()
        logits, has_sigmoids = features @ kernel + bias, self.classifier.card.multi_label
        return special.expit(logits) if has_sigmoids else special.softmax(logits, axis=1)

    def score(self, held: HeldOut, fit_thresholds: bool = False) -> Evaluation:
        """The model's own accuracy, for the most part from the quicker features."""
        classifier, split = self.classifier, held.split
        if classifier.card.multi_label:
            return scoring.score(classifier, held, fit_thresholds)
        probabilities = self.probabilities(self.extractor.of(split))
        second, first = np.partition(probabilities, -2, axis=1)[:, -2:].T
        if (is_close := first < CLOSE_CALL * second).any():
            batches = classifier.probabilities(split.subset(is_close).batches(classifier.view))
            probabilities[is_close] = np.concatenate(list(batches))
        return metrics.score([probabilities], held)

    def _recall(self, splits: tuple[Split, ...]) -> tuple[np.ndarray, np.ndarray]:
        """Note the labels of `splits`, and give the features and flags of the other pictures."""
        features, names, present = self.extractor.features, self.classifier.names, set()
        for split in splits:
            digests = split.digests(self.classifier.view).tolist()
            for digest, flags in zip(digests, split.flags(), strict=True):
                features.labels[digest] = tuple(names[k] for k in np.flatnonzero(flags))
            present.update(digests)
        position = {name: k for k, name in enumerate(names)}
        others = {
            digest: [position[name] for name in labels]
            for digest, labels in features.labels.items()
            if digest not in present and position.keys() >= set(labels)
        }
        self.recalled, truth = len(others), np.zeros((len(others), len(names)), bool)
        for row, labels in zip(truth, others.values(), strict=True):
            row[labels] = True
        vectors = np.array([features.vectors[digest] for digest in others], "float32")
        return vectors.reshape(len(others), len(self._old_head) - 1), truth

    def _augment(self, split: Split) -> np.ndarray:
        """The features of one augmented version of each picture."""
        if split not in self._augmented:
            view, augmentation = self.classifier.view, self.recipe.augmentation
            read = split.images.reader(replace(view, shape=augmentation.source_shape(view.shape)))
            first, rng = Preprocess.of(self.classifier.model), np.random.default_rng(self.seed)
            assert first
            size = self.extractor.batch_size
            batches = (
                augmentation(read(split.rows[i : i + size]), view.shape[:2], first.mean_colour, rng)
                for i in range(0, len(split), size)
            )
            self._augmented[split] = np.array(
                list(self.extractor.run(batches, len(split))), "float32"
            )
        return self._augmented[split]

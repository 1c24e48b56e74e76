"""`evaluate`: a model's accuracy on held-out images."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from wsms_keras import runtime
from wsms_keras.data import Data, Source
from wsms_keras.evaluation import metrics
from wsms_keras.evaluation.classifier import THRESHOLD, Classifier
from wsms_keras.evaluation.figures import Evaluation
from wsms_keras.evaluation.held_out import HeldOut, held_out
from wsms_keras.evaluation.inputs import warn_of_shrinkage
from wsms_keras.zoo import ModelLike


def evaluate(
    model: ModelLike, data: Data | Source, split: str | None = None, *, whole: bool = False
) -> Evaluation:
    """Score a model on the test split, or else the validation split, or else all the images.

    Images that the model was trained on, and copies of those, are left out and counted.

    Args:
        model: Any Keras classifier, a `.keras` file, a run's folder or a trained model's name.
        data: What `load_data` takes or gives.
        split: "train", "validation" or "test", to score that one instead.
        whole: Leave nothing out, as published benchmarks do.

    Returns:
        An `Evaluation`, with the accuracy, the figures by class and the mistakes. If no image is
        left to score, an `InputError` says so.

    Example:
        >>> wk.evaluate(wk.create_model("nin", 10, width=0.1), "digits", whole=True).images
        359
    """
    classifier = Classifier.of(model, data)
    held = held_out([classifier.card], data, split, whole).fair()
    warn_of_shrinkage(classifier.name, classifier.view, held.split.column("size"))
    return score(classifier, held)


def score(classifier: Classifier, held: HeldOut, fit_thresholds: bool = False) -> Evaluation:
    held = replace(held, split=classifier.in_order(held.split))
    pictures = held.split.batches(classifier.view, for_gpu=bool(runtime.gpu_count()))
    batches = classifier.probabilities(pictures, len(held.split))
    return score_of(batches, classifier, held, fit_thresholds)


def score_of(
    batches: Iterable[np.ndarray], classifier: Classifier, held: HeldOut, fit_thresholds: bool
) -> Evaluation:
    """From the probabilities for pictures that are labelled in the model's class order."""
    if not classifier.card.multi_label:
        return metrics.score(batches, held)
    probabilities, thresholds = np.concatenate(list(batches)), classifier.thresholds
    if fit_thresholds:
        thresholds = metrics.fitted_thresholds(probabilities, held.split.labels, THRESHOLD)
        held = replace(held, words=f"{held.words}, on which the thresholds were fitted")
    return metrics.score_several(probabilities, held, thresholds)

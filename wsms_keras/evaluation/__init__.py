"""Answers, and how good they are."""

from wsms_keras.evaluation.figures import Evaluation
from wsms_keras.evaluation.known import with_known
from wsms_keras.evaluation.prediction import Prediction, embed, predict
from wsms_keras.evaluation.scoring import evaluate
from wsms_keras.evaluation.suspects import find_wrong_labels

__all__ = [
    "Evaluation",
    "Prediction",
    "embed",
    "evaluate",
    "find_wrong_labels",
    "predict",
    "with_known",
]

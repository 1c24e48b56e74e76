"""Answers, and how good they are."""

from wsms_keras.evaluation.metrics import Evaluation
from wsms_keras.evaluation.prediction import Prediction, predict
from wsms_keras.evaluation.scoring import evaluate

__all__ = ["Evaluation", "Prediction", "evaluate", "predict"]

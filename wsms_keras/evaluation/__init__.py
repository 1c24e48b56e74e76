"""Answers, and how good they are."""

from wsms_keras.evaluation.metrics import Evaluation, evaluate
from wsms_keras.evaluation.prediction import Prediction, predict

__all__ = ["Evaluation", "Prediction", "evaluate", "predict"]

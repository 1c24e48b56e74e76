"""Answers, and how good they are."""

from wsms_keras.evaluation.metrics import Evaluation, evaluate
from wsms_keras.evaluation.prediction import Prediction, predict
from wsms_keras.evaluation.scales import ScaleReport, scale_report

__all__ = ["Evaluation", "Prediction", "ScaleReport", "evaluate", "predict", "scale_report"]

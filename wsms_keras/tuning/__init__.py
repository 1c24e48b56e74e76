"""Hyperparameter search on keras-tuner."""

from wsms_keras.tuning.hypermodel import HyperModel
from wsms_keras.tuning.oracle import GreedyOracle
from wsms_keras.tuning.report import Search
from wsms_keras.tuning.search import tune

__all__ = ["GreedyOracle", "HyperModel", "Search", "tune"]

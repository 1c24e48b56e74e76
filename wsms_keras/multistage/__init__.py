"""Transforms of a model's graph. No other package walks one."""

from wsms_keras.multistage.cost import Cost, cost_of
from wsms_keras.multistage.staging import wsms

__all__ = ["Cost", "cost_of", "wsms"]

"""Transforms of a model's graph. No other package walks one."""

from wsms_keras.multistage.cloning import with_classes
from wsms_keras.multistage.cost import Cost, cost_of
from wsms_keras.multistage.pooling import scale_pool, with_zooms
from wsms_keras.multistage.staging import wsms

__all__ = ["Cost", "cost_of", "scale_pool", "with_classes", "with_zooms", "wsms"]

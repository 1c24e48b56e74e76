"""Transforms, which make a new model of any backbone and leave that unchanged."""

from wsms_keras.transforms.focusing import focus
from wsms_keras.transforms.head import with_classes
from wsms_keras.transforms.pooling import scale_pool, with_zooms
from wsms_keras.transforms.staging import wsms

__all__ = ["focus", "scale_pool", "with_classes", "with_zooms", "wsms"]

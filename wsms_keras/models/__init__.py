"""Plain functional builders, one file a family. They know nothing of stages."""

from wsms_keras.models.cic import cic, nin
from wsms_keras.models.densenet import densenet
from wsms_keras.models.preresnet import preresnet
from wsms_keras.models.resnet import resnet

__all__ = ["cic", "densenet", "nin", "preresnet", "resnet"]

"""Plain functional builders, one file a family. They know nothing of stages."""

from wsms_keras.models.cic import cic, nin
from wsms_keras.models.convnext import convnext
from wsms_keras.models.densenet import densenet
from wsms_keras.models.dinov2 import dinov2
from wsms_keras.models.efficientnet import efficientnet
from wsms_keras.models.mobilenetv3 import mobilenetv3
from wsms_keras.models.mobilenetv4 import mobilenetv4
from wsms_keras.models.preresnet import preresnet
from wsms_keras.models.resnet import resnet

__all__ = [
    "cic",
    "convnext",
    "densenet",
    "dinov2",
    "efficientnet",
    "mobilenetv3",
    "mobilenetv4",
    "nin",
    "preresnet",
    "resnet",
]

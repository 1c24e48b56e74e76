"""Custom layers. Each is registered with Keras, and runs on every backend."""

from wsms_keras.layers.channel_conv import ChannelConv
from wsms_keras.layers.dense import PositionwiseDense
from wsms_keras.layers.likeness import Likeness
from wsms_keras.layers.normalization import BatchNormalization
from wsms_keras.layers.preprocess import Preprocess
from wsms_keras.layers.scout import Scout
from wsms_keras.layers.stages import ConcatenateStages, JointBatchNormalization
from wsms_keras.layers.tokens import Attention, LayerScale, Tokens
from wsms_keras.layers.vote import Vote
from wsms_keras.layers.windows import Windows

__all__ = [
    "Attention",
    "BatchNormalization",
    "ChannelConv",
    "ConcatenateStages",
    "JointBatchNormalization",
    "LayerScale",
    "Likeness",
    "PositionwiseDense",
    "Preprocess",
    "Scout",
    "Tokens",
    "Vote",
    "Windows",
]

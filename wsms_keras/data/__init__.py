"""Sources, splits, decoding and augmentation. Only `tf.data` and TFDS need TensorFlow."""

from wsms_keras.data.augmentation import Augmentation
from wsms_keras.data.loading import Data, load_data, open_data
from wsms_keras.data.sources import Source
from wsms_keras.data.splits import Split

__all__ = ["Augmentation", "Data", "Source", "Split", "load_data", "open_data"]

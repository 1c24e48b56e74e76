"""Sources, splits, decoding and augmentation. Only `tf.data` and TFDS need TensorFlow."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

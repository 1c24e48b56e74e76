"""Keras image classifiers for photographs whose subject may be large or tiny.

Start with `train`, `predict`, `evaluate` and the three `export_` functions. `create_model` gives a
plain Keras model for `model.fit`.
"""

import lazy_loader

from wsms_keras import runtime

runtime.prepare()

# `__init__.pyi` lists the public names. Each is imported when it is first used, since TensorFlow
# takes seconds to load, and `--help` or a TFLite file needs none of it.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

"""A way round oneDNN's slowness on a batch of one picture."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np

from wsms_keras import runtime


def never_alone(run: Callable[..., Any], *batches: np.ndarray) -> Any:
    """`run(*batches)`. A lone picture goes twice where that is hundreds of times as fast.

    For a batch of one, TensorFlow gives oneDNN a kernel that is no constant in its plain layout.
    Only the AVX-512 convolutions read that, so any other processor gets the reference loop.
    """
    if len(batches[0]) != 1 or runtime.has_avx512() or not runtime.on_onednn():
        return run(*batches)
    found = run(*(np.repeat(batch, 2, axis=0) for batch in batches))
    return keras.tree.map_structure(lambda x: x[:1], found)

"""Batches from Python, as a `tf.data.Dataset`."""

import ctypes
import functools
import platform
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from wsms_keras import runtime

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h


def tf_pipeline(batches: Callable[[], Iterator[Any]], specs: Any, steps: int) -> Any:
    """`specs` has a (shape, dtype) for each array of a batch."""
    import tensorflow as tf

    _start_the_first_generator()
    signature = tuple(tf.TensorSpec(shape, dtype) for shape, dtype in specs)
    # With autotuning, which has nothing to tune here, dropping an epoch's iterator blocks until
    # its age is 10 ms times a power of two. An epoch of 11 seconds then takes 20.
    options = tf.data.Options()
    options.autotune.enabled = False
    dataset = tf.data.Dataset.from_generator(
        lambda: prefetched(batches()), output_signature=signature
    )
    return dataset.apply(tf.data.experimental.assert_cardinality(steps)).with_options(options)


@functools.cache
def _start_the_first_generator() -> None:
    """The first in a process logs a line, and makes glibc give back all freed memory at once.

    Without oneDNN's own allocator, every tensor is then paged in anew and a step takes twice as
    long. These are the limits that glibc would have reached by itself.
    """
    import tensorflow as tf

    with runtime.routine_log_hidden():
        list(tf.data.Dataset.from_generator(list, output_signature=tf.TensorSpec(())))
    if platform.libc_ver()[0] == "glibc":
        for option, size in (M_MMAP_THRESHOLD, 32 << 20), (M_TRIM_THRESHOLD, 64 << 20):
            ctypes.CDLL(None).mallopt(option, size)


def prefetched(batches: Iterator[Any]) -> Iterator[Any]:
    """Make each batch while the last is in use. `prefetch` warns whenever a step takes long."""
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(next, batches, None)
        while (batch := coming.result()) is not None:
            coming = thread.submit(next, batches, None)
            yield batch

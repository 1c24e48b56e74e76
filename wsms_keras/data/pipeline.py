"""Batches from Python, as a `tf.data.Dataset`."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any


def tf_pipeline(batches: Callable[[], Iterator[Any]], specs: Any, steps: int) -> Any:
    """`specs` has a (shape, dtype) for each array of a batch."""
    import tensorflow as tf

    signature = tuple(tf.TensorSpec(shape, dtype) for shape, dtype in specs)
    # With autotuning, which has nothing to tune here, dropping an epoch's iterator blocks until
    # its age is 10 ms times a power of two. An epoch of 11 seconds then takes 20.
    options = tf.data.Options()
    options.autotune.enabled = False
    dataset = tf.data.Dataset.from_generator(lambda: _ahead(batches()), output_signature=signature)
    return dataset.apply(tf.data.experimental.assert_cardinality(steps)).with_options(options)


def _ahead(batches: Iterator[Any]) -> Iterator[Any]:
    """Make each batch while the last is in use. `prefetch` warns whenever a step takes long."""
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(next, batches, None)
        while (batch := coming.result()) is not None:
            coming = thread.submit(next, batches, None)
            yield batch

"""Several devices and several hosts, under an ordinary `model.fit`.

`fit` itself fails under `MultiWorkerMirroredStrategy`. So the model that `fit` sees belongs to no
strategy. Only its variables do, and its `train_function` runs Keras's own `train_step` on every
replica.
"""

import contextlib
import functools
import json
import os
from collections.abc import Iterator, Sequence
from typing import Any

import keras
import numpy as np

from wsms_keras.errors import InputError, JobError


class Devices:
    """One device."""

    worker, workers, replicas = 0, 1, 1

    @property
    def is_chief(self) -> bool:
        """Only the chief writes files and reports progress."""
        return self.worker == 0

    def scope(self) -> contextlib.AbstractContextManager[Any]:
        return contextlib.nullcontext()

    def distribute_steps(self, model: keras.Model) -> None:
        """Trace the step once for each image size. Keras would switch to a dynamic shape."""
        if keras.backend.backend() == "tensorflow":
            import tensorflow as tf

            step = tf.function(model.train_step, autograph=False, jit_compile=model.jit_compile)
            model.train_function = lambda iterator: step(next(iterator))

    def average(self, variables: Sequence[Any]) -> None: ...

    def copy_from_chief(self, variables: Sequence[Any]) -> None: ...

    def check_same(self, epoch: int) -> None: ...


class Replicas(Devices):
    def __init__(self, strategy: Any) -> None:
        self.strategy = strategy
        self.replicas = strategy.num_replicas_in_sync
        self.local = len(strategy.extended.worker_devices)
        self.workers = self.replicas // self.local
        first = strategy.experimental_distribute_values_from_function(
            lambda context: context.replica_id_in_sync_group
        )
        self.worker = int(strategy.experimental_local_results(first)[0]) // self.local

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        with self.strategy.scope():
            yield

    def distribute_steps(self, model: keras.Model) -> None:
        import tensorflow as tf

        @tf.function(autograph=False)
        def step(batch: Any) -> Any:
            pieces = list(zip(*(tf.split(part, self.local) for part in batch), strict=True))
            shares = self.strategy.experimental_distribute_values_from_function(
                lambda context: pieces[context.replica_id_in_sync_group % self.local]
            )
            logs = self.strategy.run(model.train_step, (shares,))
            return {key: self.strategy.reduce("MEAN", logs[key], axis=None) for key in logs}

        def train_function(iterator: Any) -> Any:
            with _lost_worker_explained():
                return step(next(iterator))

        model.train_function = train_function

    def average(self, variables: Sequence[Any]) -> None:
        self._blend(variables, lambda replica: 1 / self.replicas)

    def copy_from_chief(self, variables: Sequence[Any]) -> None:
        self._blend(variables, lambda replica: float(replica == 0))

    def check_same(self, epoch: int) -> None:
        total = self._sum(lambda replica: np.array([epoch, epoch**2], "float64"))
        if total[0] ** 2 != total[1] * self.replicas:  # Their variance is not zero.
            raise JobError("The workers found different checkpoints. Give all one shared folder.")

    def _blend(self, variables: Sequence[Any], share: Any) -> None:
        variables = [v for v in variables if "float" in v.dtype]

        def flat(replica: int) -> np.ndarray:
            copies = (self.strategy.experimental_local_results(v.value) for v in variables)
            values = [np.ravel(copy[replica % self.local]) for copy in copies]
            return np.concatenate([[0.0], *values], dtype="float32") * share(replica)

        ends = np.cumsum([1, *(np.prod(v.shape, dtype=int) for v in variables)])
        for variable, values in zip(variables, np.split(self._sum(flat), ends)[1:-1], strict=True):
            variable.assign(values.reshape(variable.shape))

    def _sum(self, value_of: Any) -> np.ndarray:
        import tensorflow as tf

        values = self.strategy.experimental_distribute_values_from_function(
            lambda context: tf.constant(value_of(context.replica_id_in_sync_group))
        )
        with _lost_worker_explained():
            return self.strategy.reduce("SUM", values, axis=None).numpy()


@contextlib.contextmanager
def _lost_worker_explained() -> Iterator[None]:
    import tensorflow as tf

    try:
        yield
    except (tf.errors.UnavailableError, tf.errors.CancelledError) as error:
        raise JobError("A worker has gone. Start all of them again to resume.") from error


def devices_for(strategy: Any = None) -> Devices:
    """By default every host in `TF_CONFIG`, or else every GPU of this one."""
    strategy = strategy or default_strategy()
    return Replicas(strategy) if strategy else Devices()


@functools.cache
def default_strategy() -> Any:
    if keras.backend.backend() != "tensorflow":
        return None
    import tensorflow as tf

    try:
        cluster = json.loads(os.environ.get("TF_CONFIG") or "{}").get("cluster")
        if cluster:
            return tf.distribute.MultiWorkerMirroredStrategy()
    except ValueError as error:
        raise InputError(f"TF_CONFIG does not describe a cluster: {error}") from error
    except RuntimeError as error:
        raise InputError(
            "Workers must join before TensorFlow does any work. Create "
            "tf.distribute.MultiWorkerMirroredStrategy() first, and pass it as strategy=."
        ) from error
    return (
        tf.distribute.MirroredStrategy() if len(tf.config.get_visible_devices("GPU")) > 1 else None
    )

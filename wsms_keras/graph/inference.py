"""Running a model on many pictures: as it is, or frozen into a faster form once that pays."""

import functools
import threading
import warnings
import weakref
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import ops

from wsms_keras import litert, runtime
from wsms_keras.graph import avx2
from wsms_keras.graph.cost import multiplications_in
from wsms_keras.graph.folding import fold
from wsms_keras.graph.taps import as_vectors, compiled, taps_of
from wsms_keras.graph.tracing import Graph
from wsms_keras.layers import Scout

Run = Callable[[np.ndarray], dict[str, np.ndarray]]

# Freezing takes a second or two and about halves the time, so it pays for a job of this many
# multiplications. Repeated `predict` calls on one model tend to continue, so their limit is lower.
PAYS_FROM, PAYS_IF_REPEATED_FROM = 1.5e11, 1e9
# A larger model is slow to convert, and spends its time in products that oneDNN does as well.
MOST_FOR_LITERT = 8_000_000  # parameters
TOLERANCE = 1e-4  # of the largest value, between the frozen form and the model

_engines: "weakref.WeakKeyDictionary[keras.Model, Engine]" = weakref.WeakKeyDictionary()


class Engine:
    """From a batch to `taps_of` a model. It holds only the layers, so the model can be freed."""

    def __init__(self, model: keras.Model) -> None:
        self.ending, self.graph, self.weights = _ending_of(model), Graph.of(model), model.weights
        tapped, shape = functools.partial(_tapped, self.graph), self.graph.input.shape[1:]
        has_scout = any(isinstance(call.operation, Scout) for call in self.graph.calls)
        self._live = compiled(tapped, shape, fast_alone=has_scout)
        self._frozen: Run | None = None
        self._lock = threading.Lock()
        self._key: Any = None  # the pictures' shape and the weights, for which `_frozen` holds
        self._asked, self._can_freeze = 0, runtime.on_tensorflow_cpu()
        self._multiplications = functools.cache(functools.partial(multiplications_in, self.graph))

    @staticmethod
    def of(model: keras.Model) -> "Engine":
        if model not in _engines or _engines[model].ending != _ending_of(model):
            _engines[model] = Engine(model)
        return _engines[model]

    def run_for(
        self, model: keras.Model, shape: tuple[int, ...], images: int, is_request: bool = False
    ) -> Run:
        """The quickest way through a job, which holds as long as the weights do.

        `is_request` marks a user's call, of which more are likely to follow.
        """
        if not (self._can_freeze and images):
            return self._live
        work = images * self._multiplications(shape)
        pays = work >= PAYS_FROM or (is_request and self._asked >= PAYS_IF_REPEATED_FROM)
        self._asked += work * is_request
        if not pays and self._key is None:
            return self._live
        with self._lock:
            key, earlier = (shape, self._fingerprint().numpy().tobytes()), self._key
            if key != earlier:
                self._frozen, self._key = None, key
                # A model that is still being trained would be frozen anew for every job.
                pays = pays and (earlier is None or work >= 10 * PAYS_FROM)
            if pays and self._frozen is None:
                self._frozen = frozen(model, shape)
                self._can_freeze = self._frozen is not None
            return self._frozen or self._live

    @functools.cached_property
    def _fingerprint(self) -> Callable[[], Any]:
        """A hash of every weight. Reading them into NumPy would take longer than a small batch."""
        import tensorflow as tf

        values = [weight.value for weight in self.weights]

        def fingerprint() -> Any:
            row = tf.constant([1, -1])
            return tf.concat([tf.fingerprint(tf.reshape(x, row)) for x in values], axis=0)

        return tf.function(fingerprint, autograph=False).get_concrete_function()


def without_variables(model: keras.Model) -> Callable[[Any], Any]:
    """`model` at inference, as a TensorFlow function of constants."""
    import tensorflow as tf

    state = [
        [variable.numpy() for variable in variables]
        for variables in (model.trainable_variables, model.non_trainable_variables)
    ]

    def call(images: Any) -> Any:
        constants = keras.tree.map_structure(tf.constant, state)
        return model.stateless_call(*constants, images, training=False)[0]

    return call


def _ending_of(model: keras.Model) -> list[Any]:
    """What `set_multi_label` changes."""
    return [getattr(model.layers[-1], name, None) for name in ("activation", "multi_label")]


def _tapped(graph: Graph, images: Any) -> dict[str, Any]:
    def swap(operation: Any) -> Any:
        # In a focus model only the scout meets a batch of one. The backbone gets its windows.
        is_slow = isinstance(operation, Scout) and avx2.is_affected()
        return avx2.with_spare_picture(operation) if is_slow else operation

    values = graph.infer(images, swap)
    return _as_findings({name: values[id(x)] for name, x in taps_of(graph).items()})


def _as_findings(taps: dict[str, Any]) -> dict[str, Any]:
    found = {name: ops.cast(x, "float32") for name, x in taps.items()}
    return found | {"features": as_vectors(found["features"])}


def frozen(model: keras.Model, shape: tuple[int, ...], may_convert: bool = True) -> Run | None:
    """With its normalisations folded, and a small one in LiteRT. None if that gains nothing."""
    graph = Engine.of(model).graph
    is_small = may_convert and model.count_params() <= MOST_FOR_LITERT
    has_norms = any(isinstance(x.operation, keras.layers.BatchNormalization) for x in graph.calls)
    if not (runtime.on_tensorflow_cpu() and (is_small or has_norms)):
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            folded = without_variables(fold(model, shape, taps=taps_of))

        def network(images: Any) -> dict[str, Any]:
            return _as_findings(folded(images))

        run: Run = compiled(network, shape)
        if is_small:
            run = litert.Runner(litert.convert(network, (1, *shape)))
        return run if _agrees(run, graph, shape) else None
    except Exception:  # A user's own layer can fail to be copied or converted in any way.
        return None


def _agrees(run: Run, graph: Graph, shape: tuple[int, ...]) -> bool:
    picture = np.random.default_rng(0).uniform(0, 255, (1, *shape)).astype("float32")
    found = run(picture)
    expected = avx2.avoid_batch_of_one(lambda x: _tapped(graph, ops.convert_to_tensor(x)), picture)
    return all(
        np.abs(found[name] - x).max() <= TOLERANCE * np.abs(x).max()
        for name, x in keras.tree.map_structure(np.asarray, expected).items()
    )

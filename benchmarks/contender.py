"""One contender in a process of its own, which times a burst of its job for each line it reads.

Nothing heavy is imported at the top, since who loads TensorFlow, and when, is part of the measure.
"""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

CLASSES = 10
Call = Callable[[], object]


class Job(NamedTuple):
    task: str  # "step" or "predict"
    model: str
    batch: int
    side: int
    who: str
    folder: str  # with the files that `benchmarks.speed` has prepared

    def pictures(self, batches: int = 1) -> tuple[np.ndarray, np.ndarray]:
        rng, count = np.random.default_rng(0), batches * self.batch
        shape = count, self.side, self.side, 3
        return rng.integers(256, size=shape, dtype="uint8"), np.arange(count) % CLASSES


class Clock:
    """`tick` follows each call. Between bursts it reports, and waits for its turn."""

    WARM_UP = 3  # calls

    def __init__(self) -> None:
        self.left, self.calls, self.first = self.WARM_UP, self.WARM_UP, 0.0
        self.start = time.perf_counter()

    def tick(self) -> None:
        seconds, self.left = time.perf_counter() - self.start, self.left - 1
        self.first = self.first or seconds
        if self.left == self.calls:  # A burst's first call wakes the process, and is not timed.
            self.start = time.perf_counter()
        if self.left:
            return
        # `getrusage` would count the parent's peak too.
        peak = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 2**20
        figures = {"ms": 1000 * seconds / self.calls, "first_s": self.first, "peak_gib": peak}
        print(json.dumps(figures), flush=True)
        self.calls = int(sys.stdin.readline() or sys.exit())
        self.left = self.calls + 1


def train(job: Job) -> None:
    """The steps of a real `wk.train`, with its batches, augmentation and optimiser."""
    import wsms_keras as wk

    # isort: split
    import keras

    class Timing(keras.callbacks.Callback):
        def on_train_begin(self, logs: Any = None) -> None:
            self.clock = Clock()

        def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
            self.clock.tick()

    changes = {"precision": "float32"} if "float32" in job.who else {}
    changes |= {"optimizer": "sgd"} if "sgd" in job.who else {}
    model = wk.create_model(job.model, CLASSES, (job.side, job.side, 3))
    data = wk.load_data(job.pictures(batches=90), validation_fraction=0.02)  # for one long epoch
    wk.train(model, data, batch_size=job.batch, callbacks=[Timing()], verbose=False, **changes)


def ours(job: Job) -> Call:
    import wsms_keras as wk

    shape = None if job.model.startswith("focus_") else (job.side, job.side, 3)
    model, (x, _) = wk.create_model(job.model, CLASSES, shape, weights=None), job.pictures()
    for weight in model.weights:  # as if trained, since showing that a model is not takes long
        weight.assign(weight + 1e-3)
    if "features" not in job.who:
        return lambda: wk.predict(model, x)
    from wsms_keras.graph.copying import features_of
    from wsms_keras.training.features import Extractor
    from wsms_keras.view import View

    extractor = Extractor(features_of(model), View(x.shape[1:]), [], print, verbose=False)
    return lambda: list(extractor.run([x], total=1000))


def in_keras(job: Job) -> Call:
    """`model.fit`'s step with SGD, on our model or on its twin of Keras's own layers."""
    if job.who == "ours_fit":
        import wsms_keras as wk

        model = wk.create_model(job.model, CLASSES, (job.side, job.side, 3))
    import keras

    if job.who != "ours_fit":
        import benchmarks.peers_keras  # noqa: F401, for its layer

        model = keras.Model.from_config(json.loads(Path(job.folder, "stock.json").read_text()))
    x, y = job.pictures()
    model.compile(keras.optimizers.SGD(0.01, 0.9), "sparse_categorical_crossentropy")
    return lambda: model.train_on_batch(x.astype("float32"), y)


def in_torch(job: Job) -> Call:
    """Channels-last, its faster layout, with SGD, on a batch that is ready."""
    import torch

    from benchmarks.peers_torch import create_model

    plain = create_model(job.model, CLASSES).to(memory_format=torch.channels_last)
    model = torch.compile(plain) if "compile" in job.who else plain
    model.train(job.task == "step")
    optimizer = torch.optim.SGD(plain.parameters(), 0.01, 0.9)
    x, y = map(torch.from_numpy, job.pictures())
    x = x.permute(0, 3, 1, 2) / 64 - 2

    def call() -> None:
        with torch.autocast("cpu", enabled="autocast" in job.who):
            scores = model(x)
        if job.task == "step":
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(scores.float(), y).backward()
            optimizer.step()

    return call if job.task == "step" else torch.no_grad()(call)


def in_onnxruntime(job: Job) -> Call:
    import onnxruntime

    session = onnxruntime.InferenceSession(Path(job.folder, "model.onnx"))
    images = job.pictures()[0].astype("float32")
    return lambda: session.run(None, {"images": images})


def main(job: Job) -> None:
    if "onednn_off" in job.who:
        import keras  # noqa: F401, which comes first in a sorted list of imports

    kind = job.who.partition("_")[0]
    if job.task == "step" and kind == "ours" and job.who != "ours_fit":
        train(job)
        sys.exit("The run ended before the benchmark did.")
    ways = {"ours": ours if job.task == "predict" else in_keras, "stock": in_keras}
    call = (ways | {"torch": in_torch, "onnxruntime": in_onnxruntime})[kind](job)
    clock = Clock()
    while True:
        call()
        clock.tick()


if __name__ == "__main__":
    main(Job(*json.loads(sys.argv[1])))

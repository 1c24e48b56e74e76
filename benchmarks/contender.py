"""Time one contender on one job, in this process. `benchmarks.speed` starts it.

Nothing is imported at the top, since who loads TensorFlow, and when, is part of what is measured.
"""

import json
import resource
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

CLASSES = 10
Jobs = dict[str, Callable[[], object]]


def median_ms(job: Callable[[], object], seconds: float = 2.0) -> float:
    """After a warm-up, of at least three calls and as many as fit in `seconds`."""
    job()
    times: list[float] = []
    while len(times) < 3 or sum(times) < seconds:
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times)


def keras_jobs(who: str, name: str, batch: int, side: int, config: str) -> Jobs:
    if who == "ours_imported_late":
        import keras
    if who.startswith("ours"):
        import wsms_keras as wk

        model = wk.create_model(name, CLASSES, (side, side, 3))
    import keras
    import numpy as np

    if who.startswith("stock"):
        import benchmarks.peers_keras  # noqa: F401, for its layer

        model = keras.Model.from_config(json.loads(Path(config).read_text()))
    rng = np.random.default_rng(0)
    x, y = (
        rng.uniform(0, 255, (batch, side, side, 3)).astype("f"),
        rng.integers(CLASSES, size=batch),
    )
    model.compile(keras.optimizers.SGD(0.01, 0.9), "sparse_categorical_crossentropy")
    return {
        "step": lambda: model.train_on_batch(x, y),
        "inference": lambda: model.predict_on_batch(x),
    }


def torch_jobs(who: str, name: str, batch: int, side: int) -> Jobs:
    import torch

    from benchmarks.peers_torch import create_model

    layout = torch.channels_last if who == "torch" else torch.contiguous_format
    model = create_model(name, CLASSES).to(memory_format=layout)
    optimizer = torch.optim.SGD(model.parameters(), 0.01, 0.9)
    x, y = (
        torch.randn(batch, 3, side, side).to(memory_format=layout),
        torch.randint(CLASSES, [batch]),
    )

    def step() -> None:
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model.train()(x), y).backward()
        optimizer.step()

    return {"step": step, "inference": torch.inference_mode()(lambda: model.eval()(x))}


def layer_jobs(who: str, batch: int, side: int) -> Jobs:
    if who == "ours":
        import wsms_keras as wk
    import tensorflow as tf

    from benchmarks.peers_keras import MaskedDense, ThreeDepthwise

    kinds = {"masked": MaskedDense, "depthwise": ThreeDepthwise}
    layer = wk.layers.ChannelConv(3, 5) if who == "ours" else kinds[who.split("_")[0]](5)
    x, dy = (tf.random.normal((batch, side, side, channels)) for channels in (224, 222))

    @tf.function
    def both_ways(x: tf.Tensor, dy: tf.Tensor) -> object:
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = layer(x)
        return y, tape.gradient(y, [x, *layer.trainable_weights], dy)

    forward = tf.function(layer)
    return {"step": lambda: both_ways(x, dy), "inference": lambda: forward(x)}


def main(who: str, name: str, batch: int, side: int, config: str) -> None:
    if name == "ChannelConv":
        jobs = layer_jobs(who, batch, side)
    elif who.startswith("torch"):
        jobs = torch_jobs(who, name, batch, side)
    else:
        jobs = keras_jobs(who, name, batch, side, config)
    times = {
        f"{key}_ms": median_ms(job, 2.0 if key == "step" else 1.0) for key, job in jobs.items()
    }
    print(
        json.dumps(times | {"peak_gib": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20})
    )


if __name__ == "__main__":
    main(*json.loads(sys.argv[1]))

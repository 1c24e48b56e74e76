"""A small run in a process of its own: `python -m tests.job FOLDER [HOW]`."""

import functools
import json
import os
import signal
import sys
from pathlib import Path

import numpy as np

import wsms_keras as wk

# isort: split
import keras
import tensorflow as tf

from tests.helpers import shapes, tiny
from wsms_keras.training import batches, distribution, optimizers

EPOCHS = 4
STILL = wk.Recipe(epochs=1, batch_size=8, augmentation=wk.Augmentation())


def train(out, seed=0, **options):
    keras.utils.set_random_seed(seed)
    return wk.train(tiny("wsms_nin"), shapes(120), out, **{"epochs": EPOCHS} | options)


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def die_at(step):
    def check(*args, **kwargs):
        if callback.model.optimizer.iterations.numpy() == step:
            die()

    callback = keras.callbacks.LambdaCallback(on_train_batch_end=check)
    return callback


def die_while_writing(checkpoint):
    savez, calls = np.savez, []

    def half_written(path, *args, **kwargs):
        savez(path, *args, **kwargs)
        calls.append(path)
        if len(calls) == checkpoint:
            os.truncate(path, 1000)
            die()

    np.savez = half_written


def work(out, mortal):
    """Be one of the workers in TF_CONFIG, and record what this one saw and ended with."""
    index = json.loads(os.environ["TF_CONFIG"])["task"]["index"]
    distribution.default_strategy()
    rows, start = [], batches.Batches.start

    def recording(self, epoch):
        start(self, epoch)
        rows.append(self.order[:, self.worker].ravel().tolist())

    batches.Batches.start = recording
    result = train(out / "run", seed=index, callbacks=[die_at(15)] * (mortal and index == 1))
    np.savez(out / f"weights{index}.npz", *result.model.get_weights())
    (out / f"rows{index}.json").write_text(json.dumps(rows[1:]))


def mirror(out):
    (cpu,) = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    for name, options in ("two", {"strategy": strategy}), ("one", {}):
        keras.utils.set_random_seed(0)  # With no normalisation, two devices must equal one.
        model = keras.Sequential(
            [
                keras.Input((16, 16, 3)),
                keras.layers.Rescaling(1 / 255),
                keras.layers.Flatten(),
                keras.layers.Dense(3),
            ]
        )
        wk.train(model, shapes(121), out / name, recipe="preresnet", epochs=2, **options)
    train(out / "staged", strategy=strategy)

    # The loss scale doubles every other step, so that it soon overflows on one replica or both.
    optimizers.LossScale = functools.partial(optimizers.LossScale, dynamic_growth_steps=2)
    train(out / "float16", strategy=strategy, precision="mixed_float16")

    layers = keras.layers
    top = [wk.layers.BatchNormalization(momentum=0.5), layers.Flatten(), layers.Dense(3)]
    model = keras.Sequential([keras.Input((16, 16, 3)), layers.Rescaling(1 / 255), *top])
    wk.train(model, shapes(40), out / "norm", strategy=strategy, recipe=STILL)


if __name__ == "__main__":
    out, how = Path(sys.argv[1]), sys.argv[2]
    if how == "mirror":
        mirror(out)
    elif how.startswith("work"):
        work(out, mortal=how == "work-and-die")
    elif how == "die-writing":
        die_while_writing(checkpoint=2)
        train(out)
    else:
        train(out, callbacks=[die_at(9)])

"""Images a second through `wk.train` on a GPU, with augmentation, once the step is compiled."""

import argparse
import contextlib
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import wsms_keras as wk

# isort: split
import keras

from benchmarks import tables
from benchmarks.subsets import subset
from wsms_keras.training.recipes import PRECISIONS, recipe_for

MODELS = ("nin", "cic3d", "preresnet29", "wsms_preresnet29")
IMAGES = 19_200  # a whole number of batches for each


def images_a_second(name: str, data: wk.Data, precision: str, alone: Callable[[], Any]) -> float:
    """In the second epoch of the paper's recipe, which runs inside the context `alone`."""
    model, times, stack = wk.create_model(name, data.class_names), [], contextlib.ExitStack()

    class Timer(keras.callbacks.Callback):
        async_safe = True

        def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
            if epoch:
                stack.enter_context(alone())
                times.append(time.perf_counter())

        def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
            if times and batch == self.params["steps"] - 1:
                float(logs["loss"])  # which waits for the device
                times.append(time.perf_counter())

        def on_train_end(self, logs: Any = None) -> None:
            stack.close()

    recipe = recipe_for(model, "paper").but(epochs=2, precision=precision)
    wk.train(model, data, recipe=recipe, callbacks=[Timer()], verbose=False)
    return IMAGES / (times[1] - times[0])


def main(alone: Callable[[], Any] = contextlib.nullcontext) -> None:
    """`alone` gives a context in which nothing else uses the GPU."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", help="CIFAR-10, as load_data takes it")
    parser.add_argument("--gpu", required=True, help="its name, for the table")
    parser.add_argument("--models", nargs="+", default=MODELS, choices=MODELS)
    parser.add_argument("--precisions", nargs="+", default=PRECISIONS, choices=PRECISIONS)
    parser.add_argument("--results", type=Path, default=tables.RESULTS / "gpu.csv")
    args = parser.parse_args()
    data = subset(args.source, train=IMAGES, validation=100).without_test()
    for precision in args.precisions:
        for name in args.models:
            row = {"gpu": args.gpu, "backend": keras.backend.backend()}
            row |= {"model": name, "precision": precision}
            if not tables.has(args.results, row):
                speed = images_a_second(name, data, precision, alone)
                tables.append(args.results, row | {"images_a_second": round(speed)})


if __name__ == "__main__":
    main()

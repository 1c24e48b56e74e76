"""What happens between steps and between epochs."""

import math
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

import keras

from wsms_keras import runtime
from wsms_keras.errors import JobError
from wsms_keras.progress import tqdm


class AsyncCallback(keras.callbacks.Callback):
    """On a GPU, runs its batch hooks in another thread, so that they never delay a step."""

    def __init__(self) -> None:
        super().__init__()
        self.async_safe = bool(runtime.gpu_count())


class Progress(AsyncCallback):
    """A bar over the whole run on a terminal, and a line an epoch anywhere.

    Progress is weighted by `pixels`, each epoch's image area, since small images train faster.
    """

    def __init__(self, first_epoch: int, pixels: Sequence[int], steps: int) -> None:
        super().__init__()
        self.first_epoch, self.pixels, self.steps = first_epoch, pixels, steps

    def on_train_begin(self, logs: Any = None) -> None:
        self.began = time.monotonic()
        self.bar = tqdm(
            initial=sum(self.pixels[: self.first_epoch]) * self.steps,
            total=sum(self.pixels) * self.steps,
            bar_format="{l_bar}{bar}| {elapsed}, and {remaining} left",
            leave=False,
            disable=None,
        )

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self.epoch = epoch

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self.bar.update(self.pixels[self.epoch])

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        done, coming = self.pixels[self.first_epoch : epoch + 1], self.pixels[epoch + 1 :]
        seconds = (time.monotonic() - self.began) * sum(coming) / sum(done)
        validation = logs.get("val_mean_average_precision", logs["val_accuracy"])
        tqdm.write(
            f"Epoch {epoch + 1}/{len(self.pixels)}  loss {logs['loss']:.3f}  "
            f"accuracy {logs['accuracy']:.1%}  validation {validation:.1%}  "
            f"{tqdm.format_interval(seconds)} left",
            file=sys.stderr,
        )

    def on_train_end(self, logs: Any = None) -> None:
        self.bar.close()


class Epochs(AsyncCallback):
    """Calls `begin` and `end` around each epoch, and stops a run that has diverged before `end`."""

    def __init__(
        self, begin: Callable[[int], None], end: Callable[[int, dict[str, float]], None]
    ) -> None:
        super().__init__()
        self.begin, self.end = begin, end

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self.epoch = epoch
        self.begin(epoch)

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        if not math.isfinite(logs["loss"]):
            raise JobError(
                f"The loss became NaN or infinite in epoch {self.epoch + 1}. "
                "Start a new run with a lower learning rate."
            )

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self.end(epoch, logs)

"""What a run keeps on disk. `docs/training.md` describes the files."""

import csv
import hashlib
import json
import shutil
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import keras
import numpy as np

from wsms_keras import files
from wsms_keras.training import features

History = list[dict[str, float]]  # a row an epoch


@dataclass
class Checkpoint:
    """All that a run needs to resume. It is one file, so its parts cannot disagree."""

    history: History = field(default_factory=list)
    state: list[np.ndarray] = field(default_factory=list)  # the model's and the optimiser's
    best_weights: list[np.ndarray] = field(default_factory=list)
    best_epoch: int = 0  # counted from 1
    fixed_rate: float = -1  # the learning rate that a callback has set, if not negative
    precision: str | None = None  # The optimiser's state depends on it.


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.model = path / "model.keras"
        self.best = path / "best.keras"
        self.checkpoint = path / "checkpoint.npz"
        self.features = path / features.FILE
        self.scout = path / "scout.npz"
        self.report = path / "report.html"
        self.result = path / "result.json"

    def result_json(self) -> dict[str, Any]:
        return files.read_json(self.result)

    def produced(self, model: keras.Model) -> bool:
        """Whether the run is finished, and `model` is what came of it."""
        return self.result.exists() and self.result_json().get("weights") == _digest(model)

    def load(self) -> Checkpoint:
        if not self.checkpoint.exists():
            return Checkpoint()
        with files.reading_npz(self.checkpoint, "Delete it to start again.") as archive:
            index = json.loads(archive["index"].item())
            arrays = [archive[f"arr_{i}"] for i in range(len(archive) - 1)]
        cut = index["state_arrays"]
        rest = index["best_epoch"], index.get("fixed_rate", -1), index.get("precision")
        return Checkpoint(index["history"], arrays[:cut], arrays[cut:], *rest)

    def save(self, checkpoint: Checkpoint, model: keras.Model) -> None:
        """Record an epoch, after which `model` has its present weights."""
        index = {
            "history": checkpoint.history,
            "best_epoch": checkpoint.best_epoch,
            "fixed_rate": checkpoint.fixed_rate,
            "precision": checkpoint.precision,
            "state_arrays": len(checkpoint.state),
        }
        with files.replacing(self.checkpoint) as partial:
            np.savez(partial, *checkpoint.state, *checkpoint.best_weights, index=json.dumps(index))
        if checkpoint.best_epoch == len(checkpoint.history):
            save_model(model, self.best)
        self.publish(checkpoint.history)

    def finish(self, model: keras.Model, result: dict[str, Any]) -> None:
        self.publish(result["history"])
        save_model(model, self.model)
        # This is what marks the run as finished.
        files.write_json(self.result, result | {"weights": _digest(model)})
        for path in self.checkpoint, self.best, self.scout:
            path.unlink(missing_ok=True)
        if result["best_epoch"]:  # Fine-tuning has changed the backbone that gave them.
            self.features.unlink(missing_ok=True)

    def publish(self, history: History) -> None:
        """Write the history anew in each form, so that none can miss or repeat an epoch."""
        table = self.path / "history.csv"
        with files.replacing(table) as partial, partial.open("w", newline="") as file:
            writer = csv.DictWriter(file, list({name: None for row in history for name in row}))
            writer.writeheader()
            writer.writerows(history)
        # A machine that is set up for JAX alone may lack these two.
        if find_spec("matplotlib"):
            _draw_curves(history, self.path / "curves.png")
        if find_spec("tensorboard"):
            _write_events(history, self.path / "tensorboard")


def save_model(model: keras.Model, path: Path) -> None:
    with files.replacing(path) as partial:
        model.save(partial)


def _digest(model: keras.Model) -> str:
    return hashlib.sha256(
        b"".join(w.numpy().tobytes() for w in model.trainable_weights)
    ).hexdigest()


def _draw_curves(history: History, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 3.5), layout="constrained")
    epochs = [row["epoch"] for row in history]
    for axes, name in zip(figure.subplots(1, 2), ("loss", "accuracy"), strict=True):
        axes.plot(epochs, [row.get(name, np.nan) for row in history], ".-", label="training")
        axes.plot(epochs, [row[f"val_{name}"] for row in history], ".-", label="validation")
        axes.set(xlabel="epoch", ylabel=name)
        axes.locator_params("x", integer=True, min_n_ticks=1)
        axes.grid(alpha=0.3)
    axes.legend()
    with files.replacing(path) as partial:
        figure.savefig(partial, dpi=110)


def _write_events(history: History, folder: Path) -> None:
    from tensorboard.summary import Writer

    shutil.rmtree(folder, ignore_errors=True)
    writer = Writer(str(folder))
    for row in history:
        for name in row.keys() - {"epoch"}:
            writer.add_scalar(name, row[name], step=int(row["epoch"]))
    writer.close()

"""Count and time every model, and write the table that `wsms-keras models` prints."""

import functools

import numpy as np

import wsms_keras as wk
from benchmarks import tables
from benchmarks.timing import median_ms
from wsms_keras.cli.catalogue import COSTS
from wsms_keras.evaluation.classifier import FOCUS_SIDE
from wsms_keras.zoo.registry import entry_for

BATCH = 8


def words_for(name: str) -> dict[str, str]:
    """Which weights it comes with, and for the first of a family when to pick it."""
    entry, weights = entry_for(name), "-"
    if source := entry.family.weights.get(entry.backbone):
        weights = "imagenet" if source.classifier else "features"
    elif {entry.inner.name, entry.backbone} & {*entry.family.cifar10}:
        weights = "cifar10"
    is_first = name == next(iter(entry.family.sizes))
    return {"weights": weights, "use": entry.family.use if is_first else "-"}


def row_of(name: str) -> dict[str, object]:
    """A focus model takes any size, and is timed on one picture at a time."""
    model = wk.create_model(name, weights=None)
    side = model.input_shape[1]
    row = {"model": name, "input": f"{side}x{side}" if side else "any"}
    images = np.zeros((BATCH, side, side, 3) if side else (1, FOCUS_SIDE, FOCUS_SIDE, 3), "float32")
    ms = median_ms(functools.partial(model.predict_on_batch, images), seconds=0.3) / len(images)
    row |= {"classes": model.output_shape[1]} | wk.cost_of(model)._asdict() | {"ms": ms}
    return row | words_for(name)


def main() -> None:
    COSTS.unlink(missing_ok=True)
    for name in wk.list_models():
        tables.append(COSTS, row_of(name))


if __name__ == "__main__":
    main()

"""Count and time every model, and write the table that `wsms-keras models` prints."""

import functools

import numpy as np

import wsms_keras as wk
from benchmarks import tables
from benchmarks.contender import median_ms
from wsms_keras.zoo.registry import COSTS

BATCH = 8


def main() -> None:
    COSTS.unlink(missing_ok=True)
    for name in wk.list_models():
        model = wk.create_model(name, weights=None)
        side, classes = model.input_shape[1], model.output_shape[1]
        row = {"model": name, "input": f"{side}x{side}", "classes": classes}
        images = np.zeros((BATCH, *model.input_shape[1:]), "float32")
        ms = median_ms(functools.partial(model.predict_on_batch, images), seconds=0.3) / BATCH
        tables.append(COSTS, row | wk.cost_of(model)._asdict() | {"ms": ms})


if __name__ == "__main__":
    main()

"""The size, speed and accuracy of a trained model's exports, beside Keras's own ways."""

import argparse
import functools
import tempfile
from pathlib import Path

import wsms_keras as wk

# isort: split
import keras
import numpy as np

from benchmarks import tables
from benchmarks.peers_keras import stock_config
from benchmarks.timing import median_ms
from wsms_keras.deploy.cpp_loader import Servable
from wsms_keras.deploy.tflite import runner
from wsms_keras.evaluation.classifier import Classifier
from wsms_keras.evaluation.held_out import held_out

TFLITE = {
    "tflite_float32": {},
    "tflite_float32_keep_shared": {"keep_shared": True},
    "tflite_float16": {"quantize": "float16"},
    "tflite_int8": {"quantize": "int8"},
    "tflite_int8_keep_shared": {"quantize": "int8", "keep_shared": True},
}


def size_of(path: Path) -> float:
    return sum(part.stat().st_size for part in (path, *path.rglob("*")) if part.is_file()) / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("data")
    args = parser.parse_args()
    model = wk.load_model(args.model)
    data = wk.load_data(args.data, model.input_shape[1:])
    classifier = Classifier.of(model)
    split = classifier.in_order(held_out([classifier.card], data, whole=True).split)
    batches = [x.astype("float32") for x in split.batches(data.input_shape)]
    images = np.concatenate(batches[:4])

    def report(form: str, run, size: float | str = "", scored: bool = True) -> None:
        row = {"model": model.name, "form": form, "megabytes": size, "accuracy": ""}
        if scored:
            answers = np.concatenate([run(x).argmax(axis=1) for x in batches])
            row["accuracy"] = float((answers == split.labels).mean())
        times = {f"ms_for_{n}": median_ms(functools.partial(run, images[:n]), 1.0) for n in (1, 32)}
        tables.append(tables.RESULTS / "serving.csv", row | times)

    report("predict_on_batch", model.predict_on_batch)
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        keras.Model.from_config(stock_config(model.get_config())).export(
            scratch / "stock", verbose=False
        )
        with Servable(scratch / "stock") as stock:  # Its weights are fresh, so it gets no score.
            report(
                "stock_export",
                lambda x: stock.run("serve", images=x),
                size_of(scratch / "stock"),
                False,
            )
        export = wk.export_saved_model(model, scratch / "ours", verbose=False)
        with Servable(export.path) as ours:
            report(
                "saved_model",
                lambda x: ours.run("serving_pixels", images=x)["probabilities"],
                size_of(export.path),
            )
        for form, options in TFLITE.items():
            export = wk.export_tflite(model, scratch / form, data=data, verbose=False, **options)
            run = runner(export.path)
            report(
                form,
                lambda x, run=run: run(x)["probabilities"],
                size_of(export.path),
                "keep" not in form,
            )


if __name__ == "__main__":
    main()

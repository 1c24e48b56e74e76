"""The size, speed and accuracy of a trained model's exports, beside Keras's own ways."""

import argparse
import contextlib
import functools
import tempfile
from pathlib import Path

import keras
import numpy as np

import wsms_keras as wk
from benchmarks import tables
from benchmarks.cpp_loader import Servable
from benchmarks.peers_keras import stock_config
from benchmarks.timing import interleaved_ms
from wsms_keras import runtime
from wsms_keras.deploy.tflite import runner
from wsms_keras.evaluation.classifier import Classifier
from wsms_keras.evaluation.held_out import held_out

TFLITE = {
    "tflite_float32": {},
    "tflite_float32_keep_shared": {"keep_shared": True},
    "tflite_float16": {"quantize": "float16"},
    "tflite_int8": {"quantize": "int8"},
}


def size_of(path: Path) -> float:
    return sum(part.stat().st_size for part in (path, *path.rglob("*")) if part.is_file()) / 1e6


def forms_of(model: keras.Model, data: wk.Data, scratch: Path, stack: contextlib.ExitStack) -> dict:
    """By name, each form's file and a function from a batch to its probabilities."""
    model.save(saved := scratch / "model.keras")
    keras.Model.from_config(stock_config(model.get_config())).export(
        plain := scratch / "stock", verbose=False
    )
    folded = wk.export_saved_model(model, scratch / "ours", verbose=False).path
    stock, ours = (stack.enter_context(Servable(path)) for path in (plain, folded))
    forms = {
        "predict_on_batch": (saved, model.predict_on_batch),
        "stock_export": (plain, lambda x: stock.run("serve", images=x)),
        "saved_model": (folded, lambda x: ours.run("serving_pixels", images=x)["probabilities"]),
    }
    for form, options in TFLITE.items():
        path = wk.export_tflite(model, scratch / form, data=data, verbose=False, **options).path
        forms[form] = path, functools.partial(lambda run, x: run(x)["probabilities"], runner(path))
    return forms


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("data")
    args = parser.parse_args()
    classifier = Classifier.of(model := wk.load_model(args.model))
    data = wk.load_data(args.data, model.input_shape[1:])
    split = classifier.in_order(held_out([classifier.card], data, whole=True).split)
    batches = [x.astype("float32") for x in split.batches(data.input_shape)]
    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as stack:
        forms = forms_of(model, data, Path(scratch), stack)
        times = {
            count: interleaved_ms(
                {
                    form: functools.partial(run, batches[0][:count])
                    for form, (_, run) in forms.items()
                },
                seconds=5,
            )
            for count in (1, 32)
        }
        for form, (path, run) in forms.items():
            row = {"model": model.name, "cores": runtime.core_count(), "form": form}
            row |= {"megabytes": size_of(path), "accuracy": "fresh weights"}
            if form != "stock_export":
                answers = np.concatenate([run(x).argmax(axis=1) for x in batches])
                row["accuracy"] = float((answers == split.labels).mean())
            row |= {f"ms_for_{count}": each[form] for count, each in times.items()}
            tables.append(tables.RESULTS / "serving.csv", row)


if __name__ == "__main__":
    main()

"""An epoch of `wsms-keras train`, with all that surrounds its steps, beside the bare steps."""

import argparse
import math
import subprocess
import sys
import tempfile
import time

import wsms_keras as wk
from benchmarks import tables
from benchmarks.contender import median_ms
from wsms_keras.training.batches import Batches
from wsms_keras.training.optimizers import optimizer_for


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--model", default="wsms_preresnet29")
    args = parser.parse_args()
    data = wk.load_data(args.data)
    train = data.splits["train"]
    recipe = wk.RECIPES["default"].for_images(len(train))

    with tempfile.TemporaryDirectory() as out:
        words = ["train", "--model", args.model, "--data", args.data, "--out", out, "--epochs", "2"]
        command = [sys.executable, "-m", "wsms_keras", *words]
        with subprocess.Popen(command, stderr=subprocess.PIPE, stdout=subprocess.DEVNULL) as job:
            ends = [time.perf_counter() for line in job.stderr if line.startswith(b"Epoch")]

    model = wk.create_model(args.model, data.class_names, data.input_shape)
    model.compile(optimizer_for(recipe, steps=1000), "categorical_crossentropy")
    x, y, _ = Batches(train, data.input_shape, recipe, mean=0, seed=0)[0]
    step = median_ms(lambda: model.train_on_batch(x, y), seconds=5) / 1000
    row = {"model": args.model, "images": len(train), "epoch_s": ends[1] - ends[0]}
    row["bare_steps_s"] = step * math.ceil(len(train) / recipe.batch_size)
    tables.append(tables.RESULTS / "epoch.csv", row)


if __name__ == "__main__":
    main()

"""Epochs over a folder of photographs, beside `image_dataset_from_directory` with its cache."""

import argparse
import os
import statistics
import tempfile
import time
from collections.abc import Callable

import keras

import wsms_keras as wk
from benchmarks import tables


def two_epochs(open_pipelines: Callable[[], list]) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as os.environ["WSMS_KERAS_CACHE"]:
        start, seconds = time.perf_counter(), {}
        pipelines = open_pipelines()
        for epoch in "first_epoch_s", "later_epoch_s":
            count = sum(len(labels) for pipeline in pipelines for _, labels in pipeline)
            seconds[epoch], start = time.perf_counter() - start, time.perf_counter()
    return {"images": count} | seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", help="for the table")
    parser.add_argument("folder", help="of class folders")
    parser.add_argument("--size", type=int, default=224)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()

    def ours() -> list:
        data = wk.load_data(args.folder, args.size, batch_size=32)
        return [data.train, data.validation]

    def theirs() -> list:
        options = {"image_size": [args.size] * 2, "verbose": False}
        return [keras.utils.image_dataset_from_directory(args.folder, **options).cache()]

    contenders = {"image_dataset_from_directory": theirs, "load_data": ours}
    rounds = [list(map(two_epochs, contenders.values())) for _ in range(args.rounds)]
    for name, runs in zip(contenders, zip(*rounds, strict=True), strict=True):
        medians = {key: statistics.median(run[key] for run in runs) for key in runs[0]}
        row = {"data": args.name, "contender": name, "size": args.size} | medians
        tables.append(tables.RESULTS / "loading.csv", row)


if __name__ == "__main__":
    main()

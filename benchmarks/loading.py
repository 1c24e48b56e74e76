"""Epochs over a folder of photographs, beside `image_dataset_from_directory`."""

import argparse
import os
import tempfile
import time
from collections.abc import Callable

import wsms_keras as wk

# isort: split
import keras

from benchmarks import tables


def two_epochs(open_pipelines: Callable[[], list]) -> dict[str, float]:
    start, seconds = time.perf_counter(), {}
    pipelines = open_pipelines()
    for epoch in "first_epoch_s", "later_epoch_s":
        count = sum(len(labels) for pipeline in pipelines for _, labels in pipeline)
        seconds[epoch], start = time.perf_counter() - start, time.perf_counter()
    return {"images": count} | seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="of class folders")
    parser.add_argument("--size", type=int, default=224)
    args = parser.parse_args()

    def ours() -> list:
        data = wk.load_data(args.folder, args.size, batch_size=32)
        return [data.train, data.validation]

    def theirs() -> list:
        return [
            keras.utils.image_dataset_from_directory(
                args.folder, image_size=[args.size] * 2, verbose=False
            )
        ]

    with tempfile.TemporaryDirectory() as os.environ["WSMS_KERAS_CACHE"]:
        for name, contender in ("image_dataset_from_directory", theirs), ("load_data", ours):
            row = {"contender": name, "size": args.size} | two_epochs(contender)
            tables.append(tables.RESULTS / "loading.csv", row)


if __name__ == "__main__":
    main()

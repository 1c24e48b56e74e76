"""Whether bfloat16 and Muon in blocks cost accuracy. It resumes if stopped."""

import argparse
import itertools
import math
from unittest import mock

import wsms_keras as wk
from benchmarks import tables
from benchmarks.subsets import subset
from wsms_keras.training import muon

RESULTS = tables.RESULTS / "shortcuts.csv"
# The arguments of `train`, and the settings that differ from the default there.
JOBS = {
    "resnet18, fine-tuned": (
        {"model": "resnet18", "weights": "pretrained", "epochs": 8, "batch_size": 16},
        ("default", "whole kernels", "float32"),
    ),
    "resnet18": (
        {"model": "resnet18", "epochs": 3, "batch_size": 32},
        ("default", "whole kernels"),
    ),
    "wsms_preresnet29": ({"model": "wsms_preresnet29", "epochs": 4}, ("default", "float32")),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photographs", help="class folders, of which half are held out")
    parser.add_argument("cifar10")
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    sources = (
        wk.load_data(args.photographs, 96, validation_fraction=0.5),
        *(subset(args.cifar10, side, train=5000, validation=3000) for side in (64, 32)),
    )
    for seed, (job, data) in itertools.product(range(args.seeds), zip(JOBS, sources, strict=True)):
        arguments, settings = JOBS[job]
        for setting in settings:
            if tables.has(RESULTS, row := {"job": job, "setting": setting, "seed": seed}):
                continue
            changes = {"precision": "float32"} if setting == "float32" else {}
            allowed = math.inf if setting == "whole kernels" else muon.MOST_COST
            with mock.patch.object(muon, "MOST_COST", allowed):
                result = wk.train(
                    data=data.without_test(), seed=seed, verbose=False, **arguments, **changes
                )
            tables.append(RESULTS, row | {"accuracy": result.history[-1]["val_accuracy"]})


if __name__ == "__main__":
    main()

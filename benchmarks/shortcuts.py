"""Whether bfloat16 and Muon in blocks cost accuracy. It resumes if stopped."""

import argparse
import itertools
import math
from unittest import mock

import wsms_keras as wk
from benchmarks import tables
from benchmarks.subsets import subset
from wsms_keras import runtime
from wsms_keras.training import muon

RESULTS = tables.RESULTS / "shortcuts.csv"
# The arguments of `train`, and the settings to compare. Whole kernels are in float32.
JOBS = {
    "resnet18, fine-tuned": (
        {"model": "resnet18", "weights": "pretrained", "epochs": 8, "batch_size": 16},
        ("float32", "whole kernels", "bfloat16"),
    ),
    "resnet18": (
        {"model": "resnet18", "epochs": 3, "batch_size": 32},
        ("float32", "whole kernels"),
    ),
    "wsms_preresnet29": ({"model": "wsms_preresnet29", "epochs": 4}, ("float32", "bfloat16")),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photographs", help="class folders, of which half are held out")
    parser.add_argument("cifar10")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--jobs", nargs="+", default=JOBS, choices=JOBS)
    args = parser.parse_args()
    sources = (
        wk.load_data(args.photographs, 96, validation_fraction=0.5),
        *(subset(args.cifar10, side, train=5000, validation=3000) for side in (64, 32)),
    )
    for seed, (job, data) in itertools.product(range(args.seeds), zip(JOBS, sources, strict=True)):
        arguments, settings = JOBS[job]
        for setting in settings if job in args.jobs else ():
            row = {"job": job, "setting": setting, "seed": seed}
            is_half = setting == "bfloat16"
            if tables.has(RESULTS, row) or (is_half and not runtime.has_fast_bfloat16()):
                continue
            changes = {"precision": "mixed_bfloat16" if is_half else "float32"}
            allowed = math.inf if setting == "whole kernels" else muon.MOST_COST
            with mock.patch.object(muon, "MOST_COST", allowed):
                result = wk.train(
                    data=data.without_test(), seed=seed, verbose=False, **arguments, **changes
                )
            tables.append(RESULTS, row | {"accuracy": result.history[-1]["val_accuracy"]})


if __name__ == "__main__":
    main()

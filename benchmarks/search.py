"""CiC's sweep of kernel length and channels as a grid, and the default search beside it."""

import argparse
import shutil
import time
from pathlib import Path

import wsms_keras as wk

# isort: split
import numpy as np

from benchmarks import tables
from benchmarks.subsets import subset

# As in the paper: CiC-1D with only block 2 sparse, whose width is the one that varies.
FIXED = {"sparse_blocks": [2], "channels1": 192, "channels3": 192}
SWEEP = {"kernel_length": [3, 6, 12, 24, 48], "channels2": [224, 160, 192, 256]}
RESULTS = tables.RESULTS / "search.csv"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", help="CIFAR-10, as load_data takes it")
    parser.add_argument("--images", type=int, default=6000)
    parser.add_argument("--validation-images", type=int, default=2000)
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--size", type=int, default=16, help="of the images, in pixels")
    parser.add_argument("--seeds", type=int, default=4, help="of the grid's best, for the noise")
    parser.add_argument("--precision", default="float32")
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--runs", type=Path, default="runs/search")
    args = parser.parse_args()
    data = subset(args.source, args.size, train=args.images, validation=args.validation_images)
    common = FIXED | {"dropout": 0.1, "precision": args.precision}

    RESULTS.unlink(missing_ok=True)  # The searches' own folders are what resumes.

    def search(name: str, space: dict, seed: int = 0, **options: str) -> wk.tuning.Search:
        start = time.perf_counter()
        found = wk.tune(
            *("cic1d", data, args.runs / f"{name}-{seed}"),
            **{"space": common | space, "only": (), "recipe": "cifar", "epochs": args.epochs},
            **{"seed": seed, "workers": args.workers, **options},
        )
        print(f"{name}: {time.perf_counter() - start:.0f} s")
        for trial in found.trials:
            row = {"search": name, "seed": seed} | space | trial["values"]
            tables.append(RESULTS, row | {"epochs": trial["epochs"], "score": trial["score"]})
        return found

    grid, default = search("grid", SWEEP, algorithm="grid"), search("default", SWEEP)
    again = [search("best", grid.best, seed) for seed in range(1, args.seeds + 1)]
    shutil.copyfile(grid.folder / "search.png", Path(__file__).parent.parent / "docs/search.png")
    for name, found in ("grid", grid), ("default", default):
        epochs = sum(trial["epochs"] for trial in found.trials)
        print(f"{name}: {found.best}, {found.trials[0]['score']:.2%}, {epochs} epochs")
    scores = [100 * found.trials[0]["score"] for found in again]  # The grid's own is a maximum.
    print(
        f"The best, with other seeds: {np.round(scores, 2)}, deviation {np.std(scores, ddof=1):.2f}"
    )


if __name__ == "__main__":
    main()

"""The whole `train` command on CIFAR-10, with no flags but the recipe and the epochs."""

import argparse
import os
import platform
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import tables


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="CIFAR-10")
    parser.add_argument("--epochs", required=True)
    parser.add_argument("--checkout", type=Path, default=".", help="of the version to time")
    parser.add_argument("--version", default="today", help="its name, for the table")
    parser.add_argument("--run", type=Path, help="a new folder, to keep the run")
    parser.add_argument("--cpu", default=platform.machine(), help="its name, for the table")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        run, source = (args.run or Path(scratch, "run")).resolve(), args.source.resolve()
        command = [sys.executable, "-m", "wsms_keras", "train", "--model", "wsms_preresnet29"]
        command += ["--recipe", "cifar", "--epochs", args.epochs, "--data", source, "--out", run]
        start, cold = time.perf_counter(), os.environ | {"WSMS_KERAS_CACHE": scratch}
        subprocess.run(command, cwd=args.checkout, env=cold, check=True)
        row = {"cpu": args.cpu, "version": args.version, "epochs": args.epochs}
        row |= {
            "cores": len(os.sched_getaffinity(0)),
            "minutes": (time.perf_counter() - start) / 60,
        }

        import wsms_keras as wk

        row["accuracy"] = wk.evaluate(run, source, whole=True).accuracy
    tables.append(tables.RESULTS / "time_to_90.csv", row)


if __name__ == "__main__":
    main()

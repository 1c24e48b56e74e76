"""Train the CIFAR-10 models that ship in the package, and record each in `results/weights.csv`."""

import argparse
import io
import shlex
import subprocess
import sys
import zipfile
from pathlib import Path

import wsms_keras as wk

# isort: split
import h5py

from benchmarks import tables
from wsms_keras.zoo import weights as pretrained

COMMON = "--recipe cifar --set precision=mixed_bfloat16 --seed 0"
FLAGS = {"wsms_preresnet29": "--epochs 14", "cic3d": "--epochs 7 --option dropout=0.1"}
RESULTS = tables.RESULTS / "weights.csv"


def halve(source: Path, target: Path) -> None:
    """Copy a `.keras` file with its kernels in float16. Keras widens them as it loads."""
    weights = io.BytesIO()
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED) as new:
        with h5py.File(old.open("model.weights.h5")) as full, h5py.File(weights, "w") as half:

            def copy(name: str, item: h5py.HLObject) -> None:
                if isinstance(item, h5py.Dataset):
                    half[name] = item[()].astype("float16") if item.ndim > 1 else item[()]
                else:
                    half.require_group(name).attrs.update(item.attrs)

            full.visititems(copy)
        for name in old.namelist():
            new.writestr(name, weights.getvalue() if name.endswith(".h5") else old.read(name))


def table() -> str:
    """The table in `docs/results.md`, which a test holds to this."""
    lines = ["| Model | Test accuracy | Time | Hardware | Command |", "| --- " * 5 + "|"]
    lines += [
        f"| `{row['model']}` | {float(row['accuracy']):.2%} | {row['minutes']} min "
        f"| {row['hardware']} | `{row['command']}` |"
        for row in tables.read(RESULTS)
    ]
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", help="CIFAR-10, in class folders under train and test")
    parser.add_argument("--hardware", required=True, help="in words, for the table")
    parser.add_argument("--models", nargs="+", default=FLAGS, choices=FLAGS)
    parser.add_argument("--runs", type=Path, default="runs/weights")
    args = parser.parse_args()
    for name in args.models:
        if tables.has(RESULTS, {"model": name}):
            continue
        run, words = args.runs / name, f"train --model {name} {FLAGS[name]} {COMMON}"
        places = ["--data", args.source, "--out", str(run)]
        subprocess.run(
            [sys.executable, "-m", "wsms_keras", *shlex.split(words), *places], check=True
        )
        pretrained.CIFAR10.mkdir(exist_ok=True)
        halve(run / "model.keras", shipped := pretrained.CIFAR10 / f"{name}.keras")
        began, ended = ((run / each).stat().st_mtime for each in ("settings.json", "result.json"))
        row = {
            "model": name,
            "accuracy": wk.evaluate(shipped, args.source, whole=True).accuracy,
            "seed": 0,
        }
        row |= {"minutes": round((ended - began) / 60), "hardware": args.hardware}
        tables.append(RESULTS, row | {"command": f"wsms-keras {words} --data cifar10/ --out RUN"})
    print(table())


if __name__ == "__main__":
    main()

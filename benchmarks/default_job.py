"""`wsms-keras train` with no options beside a PyTorch script: whole commands, with no cache."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks import tables
from wsms_keras.data import Split
from wsms_keras.data.sources import read_source

RESULTS = tables.RESULTS / "default_job.csv"
SCRIPT = Path(__file__).with_name("frozen_script.py")
CONTENDERS = {
    "auto": [],
    "mobilenetv3_large": ["--model", "mobilenetv3_large"],
    "wsms_preresnet29": ["--model", "wsms_preresnet29"],
    "script": ["dinov2_small"],
    "script, mobilenetv3": ["mobilenetv3_large"],
}


def place(folder: Path, split: Split, i: int, name: str) -> Path:
    path = folder / split.class_names[split.labels[i]] / name
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def write_photographs(source: Path, root: Path, seed: int, per_class: int) -> None:
    """Half of each class to test on, and some of the rest to train on."""
    whole, rng = read_source(source)["train"], np.random.default_rng(seed)
    names = whole.names
    for label in range(len(whole.class_names)):
        rest, test = np.array_split(rng.permutation(np.flatnonzero(whole.labels == label)), 2)
        for split, chosen in ("train", rest[:per_class]), ("test", test):
            for i in chosen:
                path = place(root / split, whole, i, Path(names[i]).name)
                path.write_bytes((source / names[i]).read_bytes())


def write_boxes(table: Path, root: Path) -> None:
    for name, split in read_source(table).items():
        for i, (file, (box,)) in enumerate(zip(split.names, split.boxes, strict=True)):
            path = place(root / name, split, i, f"{Path(file).stem}.png")
            Image.open(table.parent / file).crop(box).save(path)


def write_arrays(source: Path, root: Path) -> None:
    """The first 5,000 training images and the first 2,000 test images."""
    splits = read_source(source)
    for name, count in ("train", 5000), ("test", 2000):
        for i, pixels in enumerate(splits[name].images.pixels[:count]):
            Image.fromarray(pixels.squeeze()).save(place(root / name, splits[name], i, f"{i}.png"))


def measure(contender: str, root: Path, seed: int, torch_python: str) -> dict[str, object]:
    with tempfile.TemporaryDirectory() as scratch:
        command = [sys.executable, "-m", "wsms_keras", "train", "--data", root]
        command += ["--out", f"{scratch}/run", "--seed", str(seed)]
        if is_script := contender.startswith("script"):
            command = [torch_python, SCRIPT, root]
        env, start = os.environ | {"WSMS_KERAS_CACHE": scratch}, time.perf_counter()
        printed = subprocess.check_output([*command, *CONTENDERS[contender]], env=env, text=True)
        seconds = time.perf_counter() - start
        if is_script:
            return {"accuracy": float(printed), "seconds": seconds, "kept": "frozen", "left_out": 0}
        result = json.loads(Path(scratch, "run/result.json").read_text())
    kept = f"epoch {result['best_epoch']}" if result["best_epoch"] else "frozen"
    accuracy, left_out = (result["evaluation"][key] for key in ("accuracy", "left_out"))
    return {"accuracy": accuracy, "seconds": seconds, "kept": kept, "left_out": left_out}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", help="of the data, for the table")
    parser.add_argument("source", type=Path, help="class folders, a table with boxes, or an .npz")
    parser.add_argument("--per-class", type=int, default=100, help="to train on, from folders")
    parser.add_argument("--contenders", nargs="+", default=["auto", "script"], choices=CONTENDERS)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--torch-python", default=sys.executable, help="one that has timm")
    args = parser.parse_args()
    for seed in range(args.seeds):
        with tempfile.TemporaryDirectory() as scratch:
            if args.source.is_dir():
                write_photographs(args.source, Path(scratch), seed, args.per_class)
            else:
                write = write_boxes if args.source.suffix == ".csv" else write_arrays
                write(args.source, Path(scratch))
            for contender in args.contenders:
                row = {"data": args.name, "contender": contender, "seed": seed}
                if not tables.has(RESULTS, row):
                    measured = measure(contender, Path(scratch), seed, args.torch_python)
                    tables.append(RESULTS, row | measured | {"cores": len(os.sched_getaffinity(0))})


if __name__ == "__main__":
    main()

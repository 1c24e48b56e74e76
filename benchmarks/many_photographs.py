"""The peak memory of `wsms-keras train` on more and more photographs, cut from two folders' own."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks import tables


def write_crops(folder: Path, target: Path, count: int) -> None:
    target.mkdir(parents=True)
    files, rng = sorted(folder.rglob("*.jpg")), np.random.default_rng(0)
    for file, numbers in zip(
        files, np.array_split(rng.permutation(count), len(files)), strict=True
    ):
        photo = Image.open(file).convert("RGB").resize((400, 400))
        for number in numbers:
            left, top = rng.integers(160, size=2).tolist()
            photo.crop((left, top, left + 240, top + 240)).save(target / f"{number}.jpg")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs=2, type=Path, help="each becomes a class")
    parser.add_argument("--counts", nargs="+", type=int, default=[2000, 20_000])
    parser.add_argument("--model", default="mobilenetv4_small")
    parser.add_argument("--size", default="128")
    args = parser.parse_args()
    for count in args.counts:
        with tempfile.TemporaryDirectory() as scratch:
            for name, folder in zip("ab", args.folders, strict=True):
                write_crops(folder, Path(scratch, "photos", name), count // 2)
            words = ["train", "--model", args.model, "--size", args.size]
            words += ["--data", f"{scratch}/photos", "--out", f"{scratch}/run"]
            env, start = os.environ | {"WSMS_KERAS_CACHE": scratch}, time.perf_counter()
            job = subprocess.Popen([sys.executable, "-m", "wsms_keras", *words], env=env)
            _, status, usage = os.wait4(job.pid, 0)
            assert status == 0
            row = {"model": args.model, "size": args.size, "photographs": count}
            row |= {"peak_mb": usage.ru_maxrss // 1024, "seconds": time.perf_counter() - start}
        tables.append(tables.RESULTS / "many_photographs.csv", row)


if __name__ == "__main__":
    main()

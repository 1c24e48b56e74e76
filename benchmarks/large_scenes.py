"""A 150-pixel subject in a 4000×3000 picture: accuracy, time, memory and the cache's size."""

import argparse
import itertools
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

RESULTS = tables.RESULTS / "large_scenes.csv"
WIDTH, HEIGHT, TILE, SUBJECT = 4000, 3000, 1000, 150


def write(subjects: list[Path], others: list[Path], root: Path) -> None:
    """Twelve unrelated photographs, with the subject and three decoys of its size on top."""
    rng = np.random.default_rng(0)
    for subject in subjects:
        canvas = Image.new("RGB", (WIDTH, HEIGHT))
        for corner in itertools.product(range(0, WIDTH, TILE), range(0, HEIGHT, TILE)):
            canvas.paste(Image.open(rng.choice(others)).convert("RGB").resize((TILE, TILE)), corner)
        for path in *rng.choice(others, 3), subject:
            corner = tuple(rng.integers((WIDTH - SUBJECT, HEIGHT - SUBJECT)).tolist())
            canvas.paste(Image.open(path).convert("RGB").resize((SUBJECT, SUBJECT)), corner)
        (root / subject.parent.name).mkdir(parents=True, exist_ok=True)
        canvas.save(root / subject.parent.name / subject.name, quality=92)


def megabytes_in(folder: Path) -> float:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) / 1e6


def measure(run: Path, root: Path) -> dict[str, object]:
    words = sys.executable, "-m", "wsms_keras", "evaluate", run, "--data", root, "--json"
    with tempfile.TemporaryDirectory() as cache, tempfile.TemporaryFile() as output:
        start = time.perf_counter()
        process = subprocess.Popen(
            words, stdout=output, env=os.environ | {"WSMS_KERAS_CACHE": cache}
        )
        usage = os.wait4(process.pid, 0)[2]
        seconds = time.perf_counter() - start
        output.seek(0)
        scored = json.load(output)
        return {
            "model": run.name,
            "pictures": scored["images"],
            "accuracy": scored["accuracy"],
            "seconds": seconds,
            "peak_mb": usage.ru_maxrss // 1000,
            "data_mb": megabytes_in(root),
            "cache_mb": megabytes_in(Path(cache)),
            "cores": len(os.sched_getaffinity(0)),
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("subjects", type=Path, help="class folders of held-out close-ups")
    parser.add_argument("--others", type=Path, nargs="+", required=True)
    parser.add_argument("--runs", type=Path, nargs="+", required=True)
    args = parser.parse_args()
    for each in 4, 20:
        with tempfile.TemporaryDirectory() as scratch:
            folders = sorted(args.subjects.glob("*/"))
            write(
                [x for folder in folders for x in sorted(folder.iterdir())[:each]],
                args.others,
                Path(scratch),
            )
            tables.append(RESULTS, *(measure(run, Path(scratch)) for run in args.runs))


if __name__ == "__main__":
    main()

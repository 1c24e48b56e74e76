"""Read the number on a small sign in driving photographs, with all, ten or none of the boxes.

The table has `file`, `label`, `split` and a box for each picture. Test boxes are only for scoring.
"""

import argparse
import csv
import os
import tempfile
import time
from pathlib import Path

import numpy as np

import wsms_keras as wk
from benchmarks import tables
from wsms_keras.data.splits import Box

RESULTS = tables.RESULTS / "signs.csv"
# The model and its options, and how many training boxes it is given.
CONTENDERS = {
    "auto, all boxes": ("auto", {}, None),
    "auto, ten boxes": ("auto", {}, 10),
    "auto, no boxes": ("auto", {}, 0),
    "dinov2_small, one look": ("dinov2_small", {}, 0),
    "resnet18, one look": ("resnet18", {"weights": "pretrained", "recipe": "transfer"}, 0),
}


def write_table(rows: list[dict[str, str]], path: Path, boxes: int | None, seed: int) -> None:
    train = [i for i, row in enumerate(rows) if row["split"] == "train"]
    boxed = set(np.random.default_rng(seed).permutation(train)[:boxes].tolist())
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, rows[0].keys())
        writer.writeheader()
        for i, row in enumerate(rows):
            writer.writerow(row if i in boxed else row | dict.fromkeys(Box._fields, ""))


def share_found(model: object, rows: list[dict[str, str]]) -> float:
    """Of the model's boxes, those whose middle is on the sign."""
    given = np.array([[float(row[name]) for name in Box._fields] for row in rows])
    answers = wk.predict(model, [row["file"] for row in rows])
    middles = np.array([answer["box"] for answer in answers]).reshape(-1, 2, 2).mean(axis=1)
    return float(((given[:, :2] <= middles) & (middles <= given[:, 2:])).all(axis=1).mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("--contenders", nargs="+", default=list(CONTENDERS), choices=CONTENDERS)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    args = parser.parse_args()
    rows = [
        row | {"file": str(args.table.resolve().parent / row["file"])}
        for row in tables.read(args.table)
    ]
    for seed in args.seeds:
        for contender in args.contenders:
            if tables.has(RESULTS, key := {"contender": contender, "seed": seed}):
                continue
            name, options, boxes = CONTENDERS[contender]
            with tempfile.TemporaryDirectory() as scratch:
                write_table(rows, table := Path(scratch, "signs.csv"), boxes, seed)
                os.environ["WSMS_KERAS_CACHE"], start = scratch, time.perf_counter()
                result = wk.train(name, table, seed=seed, **options)
                seconds = time.perf_counter() - start
            tests = [row for row in rows if row["split"] == "test"]
            is_focus = "focus" in wk.card_of(result.model).transforms
            figures = {
                "model": result.model.name,
                "accuracy": result.evaluation.accuracy,
                "on_the_sign": share_found(result.model, tests) if is_focus else "no box",
                "seconds": seconds,
                "cores": len(os.sched_getaffinity(0)),
            }
            tables.append(RESULTS, key | figures)


if __name__ == "__main__":
    main()

"""The forms in which `predict` writes its answers."""

import contextlib
import csv
import json
import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from wsms_keras.evaluation import Prediction
from wsms_keras.evaluation.exported import Exported

if TYPE_CHECKING:
    from wsms_keras.evaluation.classifier import Classifier

Writer = Callable[[Prediction], object]
CORNERS = ("xmin", "ymin", "xmax", "ymax")
# What a spreadsheet would run as a formula. A signed number is none.
FORMULA = re.compile(r"(?![-+]\d+(\.\d+)?\Z)(\s*[-=+@]|[\t\r])")


def as_text(row: Prediction) -> None:
    if "error" in row:
        return
    cells = ["; ".join(row.get("labels", [row["label"]])), f"{max(row['probabilities']):.1%}"]
    if "top" in row:
        cells = [cell for x in row["top"] for cell in (x["label"], f"{x['probability']:.1%}")]
    if "box" in row:
        cells.append(f"box {' '.join(f'{x:.0f}' for x in row['box'])}")
    if row.get("known") is False:
        cells.append("none of these: unlike the training pictures")
    print(row["file"], *cells, sep="\t", flush=True)


@contextlib.contextmanager
def as_json() -> Iterator[Writer]:
    """One list, which is closed even if the run is interrupted."""
    separator = ""

    def write(row: Prediction) -> None:
        nonlocal separator
        text, separator = f"{separator}\n  {json.dumps(row)}", ","
        sys.stdout.write(text)

    print("[", end="")
    try:
        yield write
    finally:
        print("\n]", flush=True)


@contextlib.contextmanager
def as_table(
    path: Path, classifier: "Classifier | Exported", top_k: int | None
) -> Iterator[Writer]:
    places = range(2, min(top_k or 1, len(classifier.names)) + 1)
    header = ["file", "label", "probability", *["labels"] * classifier.multi_label]
    header += [f"{name}_{place}" for place in places for name in ("label", "probability")]
    header += [*["known"] * classifier.gives_known, *CORNERS * classifier.gives_box, "error"]
    path.parent.mkdir(parents=True, exist_ok=True)
    # Line buffering keeps every answer that was given, however the process ends.
    with path.open("w", 1, "utf-8", "backslashreplace", newline="") as file:
        writer = csv.DictWriter(file, header)
        writer.writeheader()
        yield lambda row: writer.writerow(_cells(row))


def _cells(row: Prediction) -> dict[str, str]:
    if "error" in row:
        return {"file": _inert(str(row["file"])), "error": _inert(row["error"])}
    cells = {"file": _inert(str(row["file"])), "label": _inert(row["label"])}
    cells["probability"] = f"{max(row['probabilities']):.6f}"
    if "labels" in row:
        cells["labels"] = _inert("; ".join(row["labels"]))
    for place, each in enumerate(row.get("top", [])[1:], start=2):
        cells[f"label_{place}"] = _inert(each["label"])
        cells[f"probability_{place}"] = f"{each['probability']:.6f}"
    if "known" in row:
        cells["known"] = json.dumps(row["known"])
    return cells | {name: f"{x:.1f}" for name, x in zip(CORNERS, row.get("box", ()), strict=False)}


def _inert(text: str) -> str:
    return f"'{text}" if FORMULA.match(text) else text

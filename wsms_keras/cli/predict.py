"""The `predict` command, which writes each answer as it comes."""

import contextlib
import csv
import json
import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated

import typer
from tqdm.auto import tqdm

from wsms_keras.cli.options import AsJson, Keep, ModelPath
from wsms_keras.errors import InputError
from wsms_keras.evaluation import Prediction, with_known
from wsms_keras.evaluation.classifier import Classifier
from wsms_keras.evaluation.inputs import Inputs
from wsms_keras.evaluation.prediction import predictions
from wsms_keras.report.explanation import explained

Writer = Callable[[Prediction], object]
CORNERS = ("xmin", "ymin", "xmax", "ymax")
# What a spreadsheet would run as a formula. A signed number is none.
FORMULA = re.compile(r"(?![-+]\d+(\.\d+)?\Z)(\s*[-=+@]|[\t\r])")


def predict(
    model: ModelPath,
    images: Annotated[list[Path], typer.Argument(metavar="IMAGE_OR_FOLDER...")],
    as_json: AsJson = False,
    table: Annotated[
        Path | None, typer.Option("--csv", metavar="FILE", help="Write the answers as a table.")
    ] = None,
    top_k: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Give the N likeliest classes.")
    ] = None,
    explain: Annotated[
        Path | None,
        typer.Option(metavar="FOLDER", help="Write each picture with its heat map or box."),
    ] = None,
    keep: Keep = None,
) -> None:
    """Give each image's most likely class, or all its labels if it may have several."""
    if table and table.suffix.lower() != ".csv":  # as when a shell's pattern follows --csv
        raise InputError(f"--csv would overwrite {table}. Name a file that ends in .csv.")
    classifier = Classifier.of(model if keep is None else with_known(model, keep))
    inputs, failures = Inputs(images, classifier.view), 0
    answers = predictions(classifier, inputs, top_k)
    answers = explained(classifier, answers, explain) if explain else answers
    with contextlib.ExitStack() as stack:
        writers = [stack.enter_context(_as_table(table, classifier, top_k))] if table else []
        if as_json or not table:
            writers.append(stack.enter_context(_as_json()) if as_json else _as_text)
        # Where the answers themselves scroll by, a bar would only get in their way.
        hidden = (sys.stdout.isatty() and (as_json or not table)) or None
        for _, row in tqdm(answers, total=len(inputs), unit="image", delay=1, disable=hidden):
            for write in writers:
                write(row)
            if "error" in row:
                failures += 1
                tqdm.write(f"{row['file']}: {row['error']}", file=sys.stderr)
    if failures:
        raise InputError(f"{failures:,} of {len(inputs):,} images cannot be read.")


def _as_text(row: Prediction) -> None:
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
def _as_json() -> Iterator[Writer]:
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
def _as_table(path: Path, classifier: Classifier, top_k: int | None) -> Iterator[Writer]:
    card, places = classifier.card, range(2, min(top_k or 1, len(classifier.names)) + 1)
    header = ["file", "label", "probability", *["labels"] * card.multi_label]
    header += [f"{name}_{place}" for place in places for name in ("label", "probability")]
    header += [*["known"] * bool(card.familiar), *CORNERS * classifier.view.original, "error"]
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

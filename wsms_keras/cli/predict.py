"""The `predict` command, which writes each answer as it comes."""

import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

import wsms_keras as wk
from wsms_keras.cli.options import AsJson, Keep
from wsms_keras.errors import InputError

MODEL_HELP = "A run's folder, a .keras or .tflite file, or a trained model's name."


def predict(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help=MODEL_HELP)],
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
    from tqdm import tqdm

    from wsms_keras.cli import writers
    from wsms_keras.evaluation.inputs import Inputs
    from wsms_keras.evaluation.prediction import opened, predictions

    if table and table.suffix.lower() != ".csv":  # as when a shell's pattern follows --csv
        raise InputError(f"--csv would overwrite {table}. Name a file that ends in .csv.")
    if model.suffix.lower() == ".tflite" and (explain or keep is not None):
        raise InputError(f"--explain and --keep need the model that {model} was exported from.")
    classifier = opened(model if keep is None else wk.with_known(model, keep))
    inputs, failures = Inputs(images, classifier.view), 0
    answers = predictions(classifier, inputs, top_k)
    if explain:
        from wsms_keras.report.explanation import explained

        answers = explained(classifier, answers, explain)  # type: ignore[arg-type]
    with ExitStack() as stack:
        outputs = [stack.enter_context(writers.as_table(table, classifier, top_k))] if table else []
        if as_json or not table:
            outputs.append(stack.enter_context(writers.as_json()) if as_json else writers.as_text)
        # Where the answers themselves scroll by, a bar would only get in their way.
        hidden = (sys.stdout.isatty() and (as_json or not table)) or None
        for _, row in tqdm(answers, total=len(inputs), unit="image", delay=1, disable=hidden):
            for write in outputs:
                write(row)
            if "error" in row:
                failures += 1
                tqdm.write(f"{row['file']}: {row['error']}", file=sys.stderr)
    if failures:
        raise InputError(f"{failures:,} of {len(inputs):,} images cannot be read.")

"""The `evaluate` and `predict` commands."""

import json
from pathlib import Path
from typing import Annotated

import typer

from wsms_keras import evaluation
from wsms_keras.cli.options import AsJson, Columns, DataSource, ModelPath, source_of
from wsms_keras.report.scale_report import check_report_path, scale_report
from wsms_keras.zoo import load_model


def evaluate(
    model: ModelPath,
    data: DataSource,
    split: Annotated[
        str | None, typer.Option(help="train, validation or test. By default, held-out images.")
    ] = None,
    scales: Annotated[
        bool, typer.Option("--scales", help="Add the accuracy with objects from ½× to 2× the size.")
    ] = False,
    against: Annotated[
        list[Path] | None, typer.Option(metavar="MODEL", help="Compare across scales with this.")
    ] = None,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write that as a page (.html) or a plot.")
    ] = None,
    whole: Annotated[
        bool, typer.Option("--whole", help="Score copies of training images too, as papers do.")
    ] = False,
    columns: Columns = None,
    as_json: AsJson = False,
) -> None:
    """Give a model's accuracy with its interval, and say which images it scored."""
    if report:
        check_report_path(report)
    network, source = load_model(model), source_of(data, columns)
    result = evaluation.evaluate(network, source, split, whole=whole)
    record, text = result.to_json(), result.table()
    if scales or against or report:
        models = {str(model): network} | {str(path): load_model(path) for path in against or ()}
        by_scale = scale_report(models if against else network, source, split=split)
        first, *others = by_scale.to_json()["models"]
        record |= {"by_scale": first["by_scale"], "mean_accuracy": first["mean_accuracy"]}
        record |= {"against": others} if others else {}
        text += f"\n\n{by_scale}"
        if report:
            by_scale.save(report)
            text += f"\nThe report: {report}"
    print(json.dumps(record, indent=2) if as_json else text)


def predict(
    model: ModelPath,
    images: Annotated[list[Path], typer.Argument(metavar="IMAGE_OR_FOLDER...")],
    as_json: AsJson = False,
) -> None:
    """Give each image's most likely class, or all its labels if it may have several."""
    predictions = evaluation.predict(model, images)
    if as_json:
        print(json.dumps(predictions, indent=2))
        return
    for answer in predictions:
        labels = "; ".join(answer.get("labels", [answer["label"]]))
        print(f"{answer['file']}\t{labels}\t{max(answer['probabilities']):.1%}")

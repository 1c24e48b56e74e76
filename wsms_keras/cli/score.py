"""The `evaluate` and `predict` commands."""

import json
from pathlib import Path
from typing import Annotated

import typer

from wsms_keras import evaluation
from wsms_keras.classifier import load_model
from wsms_keras.cli.options import AsJson, DataSource, ModelPath
from wsms_keras.evaluation.scales import check_report_path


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
    as_json: AsJson = False,
) -> None:
    """Give a model's top-1 and top-5 accuracy, and say which images it scored."""
    if report:
        check_report_path(report)
    network = load_model(model)
    result = evaluation.evaluate(network, data, split)
    record, text = result.to_json(), result.table()
    if scales or against or report:
        models = {str(model): network} | {str(path): load_model(path) for path in against or ()}
        by_scale = evaluation.scale_report(models if against else network, data, split=split)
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
    """Give each image's most likely class."""
    predictions = evaluation.predict(model, images)
    if as_json:
        print(json.dumps(predictions, indent=2))
        return
    for answer in predictions:
        print(f"{answer['file']}\t{answer['label']}\t{max(answer['probabilities']):.1%}")

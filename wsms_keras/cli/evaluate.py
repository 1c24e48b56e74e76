"""The `evaluate` command."""

import json
import math
from fractions import Fraction
from pathlib import Path
from typing import Annotated

import typer

from wsms_keras.cli.options import AsJson, Columns, DataSource, ModelPath, source_of
from wsms_keras.errors import check_number


def fraction(text: str) -> Fraction:
    try:
        return Fraction(text)
    except ZeroDivisionError:
        raise ValueError(text) from None


def evaluate(
    model: ModelPath,
    data: DataSource,
    split: Annotated[
        str | None, typer.Option(help="train, validation or test. By default, held-out images.")
    ] = None,
    report: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write a page (.html), or the scales as a plot."),
    ] = None,
    scales: Annotated[
        bool, typer.Option("--scales", help="Add the accuracy with objects from ½× to 2× the size.")
    ] = False,
    smallest: Annotated[
        Fraction | None,
        typer.Option(metavar="SCALE", parser=fraction, help="Take the scales down to 1/16, say."),
    ] = None,
    clutter: Annotated[
        Path | None,
        typer.Option(metavar="FOLDER", help="Lay shrunken pictures among these photographs."),
    ] = None,
    against: Annotated[
        list[Path] | None,
        typer.Option(metavar="MODEL", help="Compare with this on the classes that both have."),
    ] = None,
    whole: Annotated[
        bool, typer.Option("--whole", help="Score copies of training images too, as papers do.")
    ] = False,
    columns: Columns = None,
    as_json: AsJson = False,
) -> None:
    """Give a model's accuracy with its interval, which images it scored, and its mistakes."""
    from wsms_keras.report import make_report
    from wsms_keras.report.scale_report import check_report_path

    is_page = report is not None and report.suffix == ".html"
    if report:
        check_report_path(report)
    needs_scales = scales or bool(against) or (report is not None and not is_page)
    found = make_report(
        model,
        source_of(data, columns),
        split,
        against=against or (),
        scales=needs_scales if smallest is None else _down_to(smallest, clutter is not None),
        clutter=clutter,
        check_labels=is_page,
        whole=whole,
    )
    text = repr(found)
    if report:
        (found if is_page or not found.scales else found.scales).save(report)
        text += f"\nThe report: {report}"
    print(json.dumps(found.to_json(), indent=2) if as_json else text)


def _down_to(smallest: Fraction, in_clutter: bool) -> list[float]:
    from wsms_keras.evaluation.scales import SCALES

    check_number("--smallest", float(smallest), 1 / 16, 1)
    octaves = [2.0**-k for k in range(math.floor(-math.log2(smallest)) + 1)]
    return [float(smallest), *octaves, *(x for x in SCALES if x >= smallest and not in_clutter)]

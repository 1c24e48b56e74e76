"""The `inspect` command."""

import json
from typing import Annotated

import typer

from wsms_keras.cli.options import DATA_HELP, AsJson, Columns, MultiLabel, source_of


def inspect(
    source: Annotated[str, typer.Argument(metavar="SOURCE", help=DATA_HELP)],
    multi_label: MultiLabel = False,
    columns: Columns = None,
    as_json: AsJson = False,
) -> None:
    """Show what is read from a source: its classes, splits and sizes, and what is wrong with it."""
    from wsms_keras.data.inspection import inspect_source

    found = inspect_source(source_of(source, columns), multi_label)
    print(json.dumps(found.to_json(), indent=2) if as_json else found)

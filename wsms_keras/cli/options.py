"""Arguments that several commands take."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from wsms_keras.errors import InputError

DATA_HELP = "A folder of class folders, an .npz file, a TensorFlow Datasets name, or digits."

ModelPath = Annotated[
    Path, typer.Argument(metavar="MODEL", help="A .keras file or a run's folder.")
]
DataSource = Annotated[str, typer.Option(metavar="SOURCE", help=DATA_HELP)]
AsJson = Annotated[bool, typer.Option("--json", help="Write JSON alone to standard output.")]


def assignments(pairs: list[str] | None) -> dict[str, Any]:
    """From `name=value` words. A value is JSON, `none`, or else text."""
    values = {}
    for pair in pairs or ():
        name, equals, text = pair.partition("=")
        if not equals:
            raise InputError(f"{pair!r} must have the form name=value, such as stages=2.")
        values[name.replace("-", "_")] = _value(text)
    return values


def _value(text: str) -> Any:
    words = {"none": None, "true": True, "false": False}
    try:
        return words[text.lower()] if text.lower() in words else json.loads(text)
    except ValueError:
        return text

"""Arguments that several commands take."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from wsms_keras.errors import InputError

DATA_HELP = (
    "A folder of class folders, a CSV or TSV table, VOC, YOLO or COCO data, an .npz file, a "
    "TensorFlow Datasets name, or digits."
)

ModelPath = Annotated[
    Path,
    typer.Argument(
        metavar="MODEL",
        help="A .keras file, a run's folder, or a trained model's name, such as cic3d.",
    ),
]
DataSource = Annotated[str, typer.Option(metavar="SOURCE", help=DATA_HELP)]
Columns = Annotated[
    list[str] | None,
    typer.Option(
        "--column", metavar="ROLE=NAME", help="A table's file, label, split or group column."
    ),
]
MultiLabel = Annotated[
    bool, typer.Option("--multi-label", help="A picture may have several labels, or none.")
]
ModelName = Annotated[
    str, typer.Option(metavar="NAME", help="One of `wsms-keras models`, or auto.")
]
RecipeName = Annotated[
    str | None, typer.Option(metavar="NAME", help="One of `wsms-keras recipes`, or paper.")
]
Weights = Annotated[
    str,
    typer.Option(help="pretrained, none, a .safetensors file, or an earlier run to continue from."),
]
Size = Annotated[int | None, typer.Option(help="Resize images to this many pixels.")]
Seed = Annotated[int, typer.Option(min=0, max=2**31, help="Fixes all that is random.")]
AsJson = Annotated[bool, typer.Option("--json", help="Write JSON alone to standard output.")]
Keep = Annotated[
    float | None,
    typer.Option(metavar="SHARE", help="Of validation pictures that pass as known; usually 0.95."),
]


def source_of(data: str, columns: list[str] | None) -> Any:
    from wsms_keras.data.sources import with_columns

    pairs = [pair.partition("=") for pair in columns or ()]
    if not all(name for _, _, name in pairs):
        raise InputError("--column must have the form role=name, such as label=breed.")
    return with_columns(data, {role: name for role, _, name in pairs})


def assignments(pairs: list[str] | None, lists: bool = False) -> dict[str, Any]:
    """From `name=value` words. A value is JSON, `none`, text, or with `lists` several of these."""
    values = {}
    for pair in pairs or ():
        name, equals, text = pair.partition("=")
        if not equals:
            raise InputError(f"{pair!r} must have the form name=value, such as stages=2.")
        value = _value(text)
        if lists and value == text and "," in text:
            several = _value(f"[{text}]")
            value = several if isinstance(several, list) else list(map(_value, text.split(",")))
        values[name.replace("-", "_")] = value
    return values


def _value(text: str) -> Any:
    words = {"none": None, "true": True, "false": False}
    try:
        return words[text.lower()] if text.lower() in words else json.loads(text)
    except ValueError:
        return text

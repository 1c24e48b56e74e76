"""The `export` command."""

from pathlib import Path
from typing import Annotated

import typer

from wsms_keras import deploy
from wsms_keras.cli.options import Columns, ModelPath, source_of
from wsms_keras.errors import InputError
from wsms_keras.zoo import load_model


def export(
    model: ModelPath,
    saved_model: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write the next version for TF Serving here.")
    ] = None,
    tflite: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a TFLite file.")
    ] = None,
    quantize: Annotated[str | None, typer.Option(help="float16 or int8, for TFLite.")] = None,
    data: Annotated[
        str | None,
        typer.Option(metavar="SOURCE", help="Images to check on, and to calibrate int8."),
    ] = None,
    columns: Columns = None,
    keep_shared: Annotated[
        bool, typer.Option("--keep-shared", help="A smaller but slower TFLite file.")
    ] = False,
) -> None:
    """Export a model, once its real runtime has given the same answers."""
    if not (saved_model or tflite):
        raise InputError("Give --saved-model DIR, --tflite FILE, or both.")
    if (quantize or keep_shared) and not tflite:
        raise InputError("--quantize and --keep-shared are for a TFLite file. Add --tflite FILE.")
    network, source = load_model(model), data and source_of(data, columns)
    # TFLite comes first: it is the likelier to fail, and a new version goes live at once.
    if tflite:
        deploy.export_tflite(network, tflite, quantize, source, keep_shared=keep_shared)
    if saved_model:
        deploy.export_saved_model(network, saved_model, source)

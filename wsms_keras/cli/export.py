"""The `export` command."""

from pathlib import Path
from typing import Annotated

import typer

from wsms_keras import deploy
from wsms_keras.classifier import load_model
from wsms_keras.cli.options import ModelPath
from wsms_keras.errors import InputError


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
    keep_shared: Annotated[
        bool, typer.Option("--keep-shared", help="A smaller but slower TFLite file.")
    ] = False,
) -> None:
    """Export a model, once its real runtime has given the same answers."""
    if not (saved_model or tflite):
        raise InputError("Give --saved-model DIR, --tflite FILE, or both.")
    if (quantize or keep_shared) and not tflite:
        raise InputError("--quantize and --keep-shared are for a TFLite file. Add --tflite FILE.")
    network = load_model(model)
    # TFLite comes first: it is the likelier to fail, and a new version goes live at once.
    if tflite:
        deploy.export_tflite(network, tflite, quantize, data, keep_shared=keep_shared)
    if saved_model:
        deploy.export_saved_model(network, saved_model, data)

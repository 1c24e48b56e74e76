"""The `export` command."""

from pathlib import Path
from typing import Annotated

import typer

import wsms_keras as wk
from wsms_keras.cli.options import Columns, Keep, ModelPath, source_of
from wsms_keras.errors import InputError


def export(
    model: ModelPath,
    saved_model: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write the next version for TF Serving here.")
    ] = None,
    tflite: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a TFLite file.")
    ] = None,
    onnx: Annotated[Path | None, typer.Option(metavar="FILE", help="Write an ONNX file.")] = None,
    data: Annotated[
        str | None,
        typer.Option(metavar="SOURCE", help="Images to check on, and to calibrate int8."),
    ] = None,
    columns: Columns = None,
    keep: Keep = None,
    quantize: Annotated[str | None, typer.Option(help="TFLite: float16 or int8.")] = None,
    keep_shared: Annotated[
        bool, typer.Option("--keep-shared", help="TFLite: store shared kernels once.")
    ] = False,
    rgb: Annotated[bool, typer.Option("--rgb", help="TFLite: a grey model takes RGB.")] = False,
    box: Annotated[bool, typer.Option("--box", help="TFLite: add a focus model's box.")] = False,
    known: Annotated[bool, typer.Option("--known", help="TFLite: add `known`.")] = False,
    size: Annotated[
        tuple[int, int] | None,
        typer.Option(metavar="HEIGHT WIDTH", help="TFLite: of a focus model's input."),
    ] = None,
) -> None:
    """Export a model, once its real runtime has given the same answers."""
    if not (saved_model or tflite or onnx):
        raise InputError("Give --saved-model DIR, --tflite FILE or --onnx FILE, or several.")
    if any([quantize, keep_shared, rgb, box, known, size]) and not tflite:
        raise InputError(
            "--quantize, --keep-shared, --rgb, --box, --known and --size are for a TFLite file. "
            "Add --tflite FILE."
        )
    if onnx:
        from wsms_keras.deploy.onnx_file import check_installed

        check_installed()
    network = wk.load_model(model) if keep is None else wk.with_known(model, keep)
    source = data and source_of(data, columns)
    # The files come first: they are the likelier to fail, and a new version goes live at once.
    if tflite:
        options = {"keep_shared": keep_shared, "rgb": rgb, "box": box, "known": known}
        wk.export_tflite(network, tflite, quantize, source, size=size, **options)
    if onnx:
        wk.export_onnx(network, onnx, source)
    if saved_model:
        wk.export_saved_model(network, saved_model, source)

"""The `wsms-keras` command: thin wrappers over the Python API.

Each command imports what it needs when it runs, so that `--help` and a mistake answer at once.
"""

import sys
from typing import Annotated

import typer

from wsms_keras import runtime
from wsms_keras.cli import catalogue, evaluate, export, inspection, predict, train, tune
from wsms_keras.errors import InputError, JobError

app = typer.Typer(
    help="Train, tune, score and export image classifiers for objects that change size.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    catalogue.models,
    catalogue.recipes,
    inspection.inspect,
    train.train,
    tune.tune,
    evaluate.evaluate,
    predict.predict,
    export.export,
):
    app.command()(command)


def print_version(is_wanted: bool) -> None:
    if is_wanted:
        from importlib import metadata

        print(f"wsms-keras {metadata.version('wsms-keras')}")
        raise typer.Exit


@app.callback()
def options(
    version: Annotated[
        bool, typer.Option("--version", callback=print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    runtime.take_over_process()
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app(prog_name="wsms-keras")
    except (InputError, JobError, OSError) as error:
        sys.exit(f"Error: {error}")

"""The `wsms-keras` command: thin wrappers over the Python API."""

import sys

import typer

from wsms_keras import runtime
from wsms_keras.cli import catalogue, export, score, train, tune
from wsms_keras.errors import InputError, JobError

app = typer.Typer(
    help="Train, tune, score and export image classifiers for objects that change size.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    *(catalogue.models, catalogue.recipes, train.train, tune.tune),
    *(score.evaluate, score.predict, export.export),
):
    app.command()(command)


def main() -> None:
    runtime.quieten_python_logs()
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app(prog_name="wsms-keras")
    except (InputError, JobError, OSError) as error:
        sys.exit(f"Error: {error}")

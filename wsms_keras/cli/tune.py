"""The `tune` command."""

from pathlib import Path
from typing import Annotated

import typer

import wsms_keras as wk
from wsms_keras.cli.options import (
    Columns,
    DataSource,
    ModelName,
    MultiLabel,
    RecipeName,
    Seed,
    Size,
    Weights,
    assignments,
    source_of,
)


def tune(
    data: DataSource,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the search.")],
    model: ModelName = "auto",
    space: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=VALUES", help="Search these, as kernel_length=3,6,12."),
    ] = None,
    fixed: Annotated[
        list[str] | None,
        typer.Option("--option", "--set", metavar="NAME=VALUE", help="Fix one, as stages=2."),
    ] = None,
    only: Annotated[
        str | None,
        typer.Option(metavar="NAMES", help="Of the model's usual choices, search just these."),
    ] = None,
    algorithm: Annotated[
        str, typer.Option(help="greedy, random, grid, bayesian or hyperband.")
    ] = "greedy",
    trials: Annotated[
        int | None, typer.Option(help="By default one greedy pass, the whole grid, or else 20.")
    ] = None,
    epochs: Annotated[
        int | None, typer.Option(help="For each trial. By default a quarter of the recipe's.")
    ] = None,
    objective: Annotated[
        str, typer.Option(help="Validation accuracy, or its mean over scales.")
    ] = "accuracy",
    max_parameters: Annotated[int | None, typer.Option(help="Rule out larger models.")] = None,
    max_multiplications: Annotated[
        int | None, typer.Option(help="Rule out those with more for one image.")
    ] = None,
    recipe: RecipeName = None,
    weights: Weights = "default",
    multi_label: MultiLabel = False,
    columns: Columns = None,
    size: Size = None,
    workers: Annotated[int, typer.Option(help="Processes that train at once.")] = 1,
    seed: Seed = 0,
) -> None:
    """Search a model's options and write DIR/model.keras. The same command resumes a search."""
    search = wk.tune(
        model,
        source_of(data, columns),
        out,
        space={name: [value] for name, value in assignments(fixed).items()}
        | assignments(space, lists=True),
        only=None if only is None else only.replace(",", " ").split(),
        algorithm=algorithm,
        trials=trials,
        epochs=epochs,
        objective=objective,
        max_parameters=max_parameters,
        max_multiplications=max_multiplications,
        recipe=recipe,
        weights=weights,
        size=size,
        multi_label=multi_label,
        workers=workers,
        seed=seed,
    )
    print(search)

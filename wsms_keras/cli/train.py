"""The `train` command."""

from pathlib import Path
from typing import Annotated, Any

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

Pairs = list[str] | None


def train(
    data: DataSource,
    out: Annotated[Path, typer.Option(metavar="RUN", help="The folder for the run.")],
    model: ModelName = "auto",
    weights: Weights = "default",
    multi_label: MultiLabel = False,
    columns: Columns = None,
    epochs: Annotated[int | None, typer.Option(help="By default, the recipe's.")] = None,
    recipe: RecipeName = None,
    size: Size = None,
    zoom: Annotated[
        tuple[float, float] | None,
        typer.Option(metavar="MIN MAX", help="Magnify each training image within this range."),
    ] = None,
    flip: Annotated[bool | None, typer.Option(help="Mirror half the training images.")] = None,
    batch_size: Annotated[int | None, typer.Option(help="Over all devices.")] = None,
    learning_rate: Annotated[float | None, typer.Option(help="The peak rate.")] = None,
    class_weights: Annotated[
        bool, typer.Option("--class-weights", help="Let rare classes count as much as common ones.")
    ] = False,
    changes: Annotated[
        Pairs, typer.Option("--set", metavar="NAME=VALUE", help="Change a value of the recipe.")
    ] = None,
    options: Annotated[
        Pairs, typer.Option("--option", metavar="NAME=VALUE", help="For the model, as stages=2.")
    ] = None,
    seed: Seed = 0,
) -> None:
    """Train a model and write RUN/model.keras. The same command resumes a stopped run."""
    flags = {
        "epochs": epochs,
        "batch_size": batch_size,
        "learning_rate": learning_rate,
        "zoom": zoom,
        "flip": flip,
        "class_weights": "balanced" if class_weights else None,
    }
    given: dict[str, Any] = assignments(changes) | {
        name: x for name, x in flags.items() if x is not None
    }
    wk.Recipe().but(**given)  # so that --set cannot name another argument of `train`
    result = wk.train(
        model,
        source_of(data, columns),
        out,
        recipe=recipe,
        seed=seed,
        multi_label=multi_label,
        weights=weights,
        size=size,
        options=assignments(options),
        **given,
    )
    print(result.evaluation.table())
    origin = f"from epoch {result.best_epoch}" if result.best_epoch else "on frozen features"
    print(f"The model, {result.model.name} {origin}: {out / 'model.keras'}")
    print(f"Its mistakes, and likely wrong labels: {out / 'report.html'}")

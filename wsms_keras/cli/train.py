"""The `train` command."""

from pathlib import Path
from typing import Annotated

import keras
import typer

from wsms_keras import training, zoo
from wsms_keras.cli.options import (
    DataSource,
    ModelName,
    RecipeName,
    Seed,
    Size,
    Weights,
    assignments,
)
from wsms_keras.data import open_data
from wsms_keras.errors import InputError
from wsms_keras.training.distribution import default_strategy
from wsms_keras.training.recipes import recipe_for
from wsms_keras.training.trainer import check_trainable

Pairs = list[str] | None


def train(
    model: ModelName,
    data: DataSource,
    out: Annotated[Path, typer.Option(metavar="RUN", help="The folder for the run.")],
    epochs: Annotated[int | None, typer.Option(help="By default, the recipe's.")] = None,
    recipe: RecipeName = None,
    weights: Weights = None,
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
    """Train a model and write RUN/model.keras. The same command takes up a stopped run."""
    default_strategy()  # Workers must find each other before the model is built.
    loaded = open_data(data, size, sides=zoo.sides_for(model))
    check_trainable(loaded)
    keras.utils.set_random_seed(seed)
    # Trained weights come with their number of channels, and the images are converted to suit.
    shape = loaded.input_shape if weights is None else loaded.input_shape[:2]
    settings = assignments(options)
    if settings.keys() & {"name", "classes", "input_shape", "weights"}:
        raise InputError(
            "The data sets the classes. For the rest use --model, --size or --weights."
        )
    network = zoo.create_model(model, loaded.class_names, shape, weights, **settings)
    typer.echo(f"{network.name} on {loaded}", err=True)

    flags = {
        **{"epochs": epochs, "batch_size": batch_size, "learning_rate": learning_rate},
        **{"zoom": zoom, "flip": flip, "class_weights": "balanced" if class_weights else None},
    }
    given = {name: value for name, value in flags.items() if value is not None}
    chosen = recipe_for(network, recipe).but(**assignments(changes) | given)
    result = training.train(network, loaded, out, recipe=chosen, seed=seed)
    print(result.evaluation.table())
    print(f"The model, from epoch {result.best_epoch}: {out / 'model.keras'}")

"""Commands that list what there is."""

import csv
import json
from pathlib import Path
from typing import Annotated

import typer

import wsms_keras as wk
from wsms_keras.errors import check_choice

# `make costs` writes it from the zoo, which takes seconds to import and minutes to measure.
COSTS = Path(__file__).with_name("models.csv")


def listed_models() -> list[dict[str, str]]:
    with COSTS.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def models() -> None:
    """List the models, with their weights, size and speed, and which to pick."""
    print(
        f"{'model':<26}{'weights':<10}{'input':>8}{'MB':>7}{'ms':>8}{'parameters':>13}"
        f"{'multiplications':>17}"
    )
    for row in (rows := listed_models()):
        parameters = int(row["parameters"])
        print(
            f"{row['model']:<26}{row['weights']:<10}{row['input']:>8}{parameters * 4e-6:>7.1f}"
            f"{float(row['ms']):>8.1f}{parameters:>13,}{int(row['multiplications']):>17,}"
        )
    print(
        "\nMB is the size in float32, and ms the time for each image of a batch on two CPU cores."
    )
    print("With no --model, train picks one for your data. Otherwise:")
    print(f"  {'focus_…':<20}before any name, for subjects that are small in their pictures")
    for row in rows:
        if row["use"] != "-":
            print(f"  {row['model']:<20}{row['use']}")


def recipes(name: Annotated[str | None, typer.Argument(help="The one to show.")] = None) -> None:
    """List the training recipes, or show one. `train --set` changes any of its values."""
    if name is None:
        print("\n".join(wk.RECIPES))
        return
    check_choice("recipe", name, wk.RECIPES)
    for key, value in wk.RECIPES[name].settings().items():
        print(f"{key}={json.dumps(value, separators=(',', ':'))}")

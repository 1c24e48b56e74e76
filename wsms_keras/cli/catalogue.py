"""Commands that list what there is."""

import json
from typing import Annotated

import typer

from wsms_keras import zoo
from wsms_keras.errors import check_choice
from wsms_keras.training import RECIPES
from wsms_keras.zoo.registry import FAMILIES, Entry, entry_for


def models() -> None:
    """List the models, with their weights, size and speed, and which to pick."""
    print(
        f"{'model':<26}{'weights':<10}{'input':>8}{'MB':>7}{'ms':>8}{'parameters':>13}"
        f"{'multiplications':>17}"
    )
    for row in zoo.listed_costs():
        entry, parameters = entry_for(row["model"]), int(row["parameters"])
        print(
            f"{entry.name:<26}{_weights_of(entry):<10}{row['input']:>8}{parameters * 4e-6:>7.1f}"
            f"{float(row['ms']):>8.1f}{parameters:>13,}{int(row['multiplications']):>17,}"
        )
    print(
        "\nMB is the size in float32, and ms the time for each image of a batch on two CPU cores."
    )
    print("With no --model, train picks one for your data. Otherwise:")
    print(f"  {'focus_…':<20}before any name, for subjects that are small in their pictures")
    for family in FAMILIES.values():
        print(f"  {next(iter(family.sizes)):<20}{family.use}")


def _weights_of(entry: Entry) -> str:
    if source := entry.family.weights.get(entry.backbone):
        return "imagenet" if source.classifier else "features"
    return "cifar10" if {entry.inner.name, entry.backbone} & {*entry.family.cifar10} else "-"


def recipes(name: Annotated[str | None, typer.Argument(help="The one to show.")] = None) -> None:
    """List the training recipes, or show one. `train --set` changes any of its values."""
    if name is None:
        print("\n".join(RECIPES))
        return
    check_choice("recipe", name, RECIPES)
    for key, value in RECIPES[name].settings().items():
        print(f"{key}={json.dumps(value, separators=(',', ':'))}")

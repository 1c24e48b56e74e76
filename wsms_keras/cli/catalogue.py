"""Commands that list what there is."""

import json
from typing import Annotated

import typer

from wsms_keras import zoo
from wsms_keras.errors import check_choice
from wsms_keras.training import RECIPES


def models() -> None:
    """List the models, with their trainable parameters and their multiplications for one image."""
    print(f"{'model':<24}{'input':>8}{'classes':>9}{'parameters':>13}{'multiplications':>17}")
    for row in zoo.listed_costs():
        print(
            f"{row['model']:<24}{row['input']:>8}{row['classes']:>9}"
            f"{int(row['parameters']):>13,}{int(row['multiplications']):>17,}"
        )


def recipes(name: Annotated[str | None, typer.Argument(help="The one to show.")] = None) -> None:
    """List the training recipes, or show one. `train --set` changes any of its values."""
    if name is None:
        print("\n".join(RECIPES))
        return
    check_choice("recipe", name, RECIPES)
    for key, value in RECIPES[name].settings().items():
        print(f"{key}={json.dumps(value, separators=(',', ':'))}")

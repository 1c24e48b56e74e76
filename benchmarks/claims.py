"""The two papers' comparisons on CIFAR-10, under one budget. It resumes if stopped."""

import argparse
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import wsms_keras as wk

# isort: split
import keras
import numpy as np

from benchmarks import comparators, tables
from benchmarks.subsets import subset
from wsms_keras import runtime
from wsms_keras.cli.options import assignments
from wsms_keras.evaluation.scales import SCALES
from wsms_keras.training.recipes import recipe_for

# The model, where {} is the backbone, and its options.
DESIGNS: dict[str, tuple[str, dict[str, Any]]] = {
    "plain": ("{}", {}),
    "plain, widened": ("{}", {}),
    "wsms, 1x1": ("wsms_{}", {}),
    "wsms, 3x3": ("wsms_{}", {"integration": "3x3"}),
    "wsms, no integration": ("wsms_{}", {"integration": None}),
    "ms-net": ("wsms_{}", {"share": False}),
    "scaling augmentation": ("{}", {}),
    "extra heads": ("{}", {}),
    "nin": ("nin", {}),
    "cic1d": ("cic1d", {}),
    "cic3d": ("cic3d", {}),
    "cic3d, shared": ("cic3d", {"shared": True}),
}
BUDGET = ("backbone", "depth", "cic_width", "dropout", "images", "recipe")


def width_to_match_wsms(backbone: str, **options: Any) -> int:
    """The least at which a Pre-ResNet multiplies as much as its WSMS form."""

    def cost(name: str, **more: int) -> int:
        return wk.cost_of(wk.create_model(name, 10, **options, **more)).multiplications

    target = cost(f"wsms_{backbone}")
    return next(width for width in itertools.count(17) if cost(backbone, width=width) >= target)


def given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def trained(
    design: str, data: wk.Data, seed: int, args: argparse.Namespace, run: Path
) -> Iterator[tuple[str, keras.Model]]:
    name, options = DESIGNS[design]
    size = given(depth=args.depth)
    if "{}" not in name:
        size = given(width=args.cic_width, dropout=args.dropout)
    if design == "plain, widened":
        size["width"] = width_to_match_wsms(args.backbone, **size)
    keras.utils.set_random_seed(seed)
    model = wk.create_model(name.format(args.backbone), data.class_names, **options, **size)
    recipe = recipe_for(model, args.recipe).but(**{"precision": "float32"} | assignments(args.set))
    recipe = recipe.for_images(len(data.splits["train"]))
    if design in comparators.COMPARATORS:
        yield from comparators.trained(design, model, data, recipe, seed)
    else:
        yield design, wk.train(model, data, run, recipe=recipe, seed=seed, verbose=False).model


def summarise(rows: list[dict[str, str]]) -> None:
    """Each design's mean test error, its standard deviation over seeds, and their number."""
    for design in dict.fromkeys(row["design"] for row in rows):
        errors = [100 * float(row["error"]) for row in rows if row["design"] == design]
        spread = np.std(errors, ddof=1) if len(errors) > 1 else np.nan
        print(f"| {design} | {np.mean(errors):.1f} ± {spread:.1f} | {len(errors)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", help="CIFAR-10, as load_data takes it")
    parser.add_argument("--designs", nargs="+", default=DESIGNS, choices=DESIGNS)
    parser.add_argument("--backbone", default="preresnet1001")
    parser.add_argument("--depth", type=int, help="for a shallower backbone")
    parser.add_argument("--cic-width", type=float, help="for a narrower NiN and CiC")
    parser.add_argument("--dropout", type=float, help="of NiN and CiC")
    parser.add_argument("--recipe", default="paper", help="a recipe's name, or paper")
    parser.add_argument("--set", nargs="+", default=[], help="changes to it, such as epochs=20")
    parser.add_argument("--images", type=int, help="to train on; by default all")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--runs", type=Path, default="runs/claims", help="for checkpoints")
    parser.add_argument("--results", type=Path, default=tables.RESULTS / "claims.csv")
    parser.add_argument("--scales", type=Path, help="a table for accuracy against size, if wanted")
    args = parser.parse_args()
    data = subset(args.source, train=args.images, validation=args.images and args.images // 20)
    budget = dict.fromkeys(BUDGET, "default")
    budget |= {name: str(value) for name, value in given(**vars(args)).items() if name in BUDGET}
    budget["changes"] = " ".join(sorted(args.set)) or "none"
    budget["device"] = f"{keras.backend.backend()} on {runtime.device_text()}"

    for seed, design in itertools.product(args.seeds, args.designs):
        if tables.has(args.results, budget | {"design": design, "seed": seed}):
            continue
        run, rows = args.runs / "-".join(budget.values()) / f"{design} {seed}", []
        for name, model in trained(design, data.without_test(), seed, args, run):
            row = budget | {"design": name, "seed": seed}
            rows.append(row | {"error": 1 - wk.evaluate(model, data, whole=True).accuracy})
            if args.scales:
                curve = zip(SCALES, wk.scale_report(model, data).curves[0].accuracy, strict=True)
                tables.append(args.scales, row | {f"{scale:.2f}": x for scale, x in curve})
        tables.append(args.results, *rows)
    summarise([row for row in tables.read(args.results) if budget.items() <= row.items()])


if __name__ == "__main__":
    main()

"""Accuracy against object size, for every design under one budget. It resumes if stopped."""

import argparse
import itertools
import time
from pathlib import Path

import wsms_keras as wk

# isort: split
import keras
import numpy as np

from benchmarks import fashion, tables
from benchmarks.subsets import subset
from wsms_keras.evaluation.scales import SCALES
from wsms_keras.models import parts
from wsms_keras.report.plots import accuracy_plot

DESIGNS = ("plain", "wsms", "plain, zoom", "wsms, zoom", "longer, zoom", "pooled, zoom")
# A quarter of the arithmetic buys four times the epochs. Those can take longer all the same, so
# "longer" gives the plain network more too.
MORE_EPOCHS = {"pooled": 4, "longer": 2}
POOLED_LEVELS = (0.35, 0.5, 1)  # chosen on held-out training images. It trains on 0.5 alone.


def small_network(shape: tuple[int, int, int]) -> keras.Model:
    """Eight layers, which see the whole canvas. Six layers of the same cost do far worse at 2×."""
    images, x = parts.image_input(shape)
    for block, width in enumerate((16, 32, 48, 64), start=1):
        if block > 1:
            x = keras.layers.MaxPooling2D(2, padding="same")(x)
        for name in f"block{block}_a", f"block{block}_b":
            x = parts.norm_relu(parts.conv(x, width, 3, name), name)
        x = parts.end_block(x, block)
    return parts.model(images, parts.classify(x, 10), 10, name="small", family="small")


def trained(design: str, data: wk.Data, recipe: wk.Recipe, seed: int) -> keras.Model:
    keras.utils.set_random_seed(seed)
    kind = design.removesuffix(", zoom")
    model = small_network(data.input_shape)
    if kind == "wsms":
        model = wk.wsms(model)
    elif kind == "pooled":
        model = wk.scale_pool(model, zooms=[0.5])
    recipe = recipe.but(epochs=MORE_EPOCHS.get(kind, 1) * recipe.epochs)
    wk.train(model, data, recipe=recipe, seed=seed, verbose=False)
    return wk.with_zooms(model, POOLED_LEVELS) if kind == "pooled" else model


def summarise(rows: list[dict[str, str]], picture: Path) -> None:
    """½×, 1×, 2×, mean, worst, spread over sizes, range of the seeds' means, seeds, seconds."""
    curves = {}
    for design in dict.fromkeys(row["design"] for row in rows):
        runs = np.array(
            [[float(r[f"{s:.2f}"]) for s in SCALES] for r in rows if r["design"] == design]
        )
        curves[design] = mean, _, _ = runs.mean(axis=0), runs.min(axis=0), runs.max(axis=0)
        cells = (*mean[[0, 4, 8]], mean.mean(), mean.min(), np.ptp(mean), np.ptp(runs.mean(axis=1)))
        seconds = [r["training_seconds"] for r in rows if r["design"] == design][-1]
        figures = " | ".join(f"{100 * cell:.1f}" for cell in cells)
        print(f"| {design} | {figures} | {len(runs)} | {seconds} |")
    accuracy_plot(SCALES, curves).savefig(picture, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", choices=("fashion", "cifar10"))
    parser.add_argument("source", help="the folder of IDX files, or what load_data takes")
    parser.add_argument("--designs", nargs="+", default=DESIGNS, choices=DESIGNS)
    parser.add_argument("--images", type=int, default=20_000)
    parser.add_argument("--test-images", type=int, default=2000)
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--precision", default="float32")
    args = parser.parse_args()
    results = tables.RESULTS / f"scale_{args.dataset}.csv"
    budget = {k: str(getattr(args, k)) for k in ("images", "test_images", "epochs", "precision")}
    base = wk.Recipe(epochs=args.epochs, batch_size=64, precision=args.precision)

    if args.dataset == "fashion":
        data = fashion.training_data(Path(args.source), args.images)
        images, labels = (
            part[: args.test_images] for part in fashion.read(Path(args.source), "t10k")
        )
        tests = [fashion.placed(images, scale) for scale in SCALES]
        moved = {"shift": 1 / 4}  # anywhere on the canvas
    else:
        data = subset(args.source, train=args.images, validation=500, test=args.test_images)
        moved = {"pad": 4}

    def accuracy(model: keras.Model) -> list[float]:
        if args.dataset != "fashion":
            return list(wk.scale_report(model, data).curves[0].accuracy)
        answers = (model.predict(x, batch_size=50, verbose=0).argmax(axis=1) for x in tests)
        return [(each == labels).mean() for each in answers]

    for seed, design in itertools.product(range(args.seeds), args.designs):
        if tables.has(results, budget | {"design": design, "seed": seed}):
            continue
        changes = {"zoom": (0.5, 2), "shift": 1 / 8} if design.endswith("zoom") else moved
        recipe = base.but(augmentation=wk.Augmentation(flip=True, **changes))
        start = time.perf_counter()
        model = trained(design, data.without_test(), recipe, seed)
        row = budget | {"seed": seed, "training_seconds": round(time.perf_counter() - start)}
        row |= {"design": design, "multiplications": wk.cost_of(model, data.input_shape)[1]}
        curve = zip(SCALES, accuracy(model), strict=True)
        tables.append(results, row | {f"{scale:.2f}": each for scale, each in curve})
    rows = [row for row in tables.read(results) if budget.items() <= row.items()]
    summarise(rows, Path(__file__).parent.parent / f"docs/scale_{args.dataset}.png")


if __name__ == "__main__":
    main()

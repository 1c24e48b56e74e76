"""Accuracy against object size, for every design under one budget. It resumes if stopped."""

import argparse
import itertools
import time
from collections.abc import Iterator
from pathlib import Path

import wsms_keras as wk

# isort: split
import keras
import numpy as np

from benchmarks import comparators, fashion, tables
from wsms_keras.classifier import probabilities_of
from wsms_keras.evaluation.plots import accuracy_plot
from wsms_keras.evaluation.scales import SCALES
from wsms_keras.models import parts

ZOOMED = ("pooled, zoom", "plain, zoom", "wsms, zoom")
ONE_SIZE = ("wsms", "plain", "ms-net", "scaling augmentation", "extra heads")
PLOTTED = ("plain", "wsms", "plain, zoom", "wsms, zoom", "pooled, zoom")
TRAINING_ZOOMS, TESTING_ZOOMS = (0.35, 0.5, 0.71), (0.35, 0.5, 0.71, 1, 1.41)


def small_network(shape: tuple[int, int, int]) -> keras.Model:
    """Eight layers, which see the whole canvas. Six layers of the same cost do far worse at 2×."""
    images, x = parts.image_input(shape, 10)
    for block, width in enumerate((16, 32, 48, 64), start=1):
        if block > 1:
            x = keras.layers.MaxPooling2D(2, padding="same")(x)
        for name in f"block{block}_a", f"block{block}_b":
            x = parts.norm_relu(parts.conv(x, width, 3, name), name)
        x = parts.end_block(x, block)
    return keras.Model(images, parts.classify(x, 10), name="small")


def trained(
    design: str, data: wk.Data, recipe: wk.Recipe, seed: int
) -> Iterator[tuple[str, keras.Model]]:
    keras.utils.set_random_seed(seed)
    model = small_network(data.input_shape)
    if design == "scaling augmentation":
        both = comparators.with_scaling_augmentation(model, data, recipe, seed)
        yield from zip((design, f"{design}, ensemble"), both, strict=True)
    elif design == "extra heads":
        yield design, comparators.with_extra_heads(model, data, recipe, seed)
    elif design.startswith("pooled"):
        # Its larger levels, added after training, see to the smallest objects.
        model = wk.scale_pool(model, zooms=TRAINING_ZOOMS)
        wk.train(model, data, recipe=recipe, seed=seed, zoom=(0.71, 2), verbose=False)
        yield design, wk.with_zooms(model, TESTING_ZOOMS)
    else:
        if not design.startswith("plain"):
            model = wk.wsms(model, share=design != "ms-net")
        yield design, wk.train(model, data, recipe=recipe, seed=seed, verbose=False).model


def summarise(results: Path, picture: Path) -> None:
    rows, curves = tables.read(results), {}
    for design in dict.fromkeys(row["design"] for row in rows):
        runs = np.array(
            [[float(r[f"{s:.2f}"]) for s in SCALES] for r in rows if r["design"] == design]
        )
        curves[design] = mean, _, _ = runs.mean(axis=0), runs.min(axis=0), runs.max(axis=0)
        cells = (*mean[[0, 4, 8]], mean.mean(), mean.min(), np.ptp(runs.mean(axis=1)))
        print(f"| {design} | {' | '.join(f'{100 * cell:.1f}' for cell in cells)} |")
    shown = {design: curves[design] for design in PLOTTED if design in curves}
    accuracy_plot(SCALES, shown).savefig(picture, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", choices=("fashion", "cifar10"))
    parser.add_argument("source", help="the folder of IDX files, or what load_data takes")
    parser.add_argument(
        "--designs", nargs="+", default=ZOOMED + ONE_SIZE, choices=ZOOMED + ONE_SIZE
    )
    parser.add_argument("--images", type=int, default=20_000)
    parser.add_argument("--test-images", type=int, default=2000)
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--precision", default="float32")
    args = parser.parse_args()
    results = tables.RESULTS / f"scale_{args.dataset}.csv"
    base = wk.Recipe(epochs=args.epochs, batch_size=64, precision=args.precision)

    if args.dataset == "fashion":
        data = fashion.training_data(Path(args.source), args.images)
        images, labels = (
            part[: args.test_images] for part in fashion.read(Path(args.source), "t10k")
        )
        tests = [fashion.placed(images, scale) for scale in SCALES]
        place = 10 / fashion.CANVAS  # With the paper's padding, that is anywhere on the canvas.
    else:
        data, place = wk.load_data(args.source), 0
        sizes = {"train": args.images, "validation": 500, "test": args.test_images}
        order = {
            name: np.random.default_rng(0).permutation(len(data.splits[name])) for name in sizes
        }
        data = wk.Data(
            {k: data.splits[k].subset(order[k][:n]) for k, n in sizes.items()}, data.input_shape
        )

    def accuracy(model: keras.Model) -> list[float]:
        if args.dataset != "fashion":
            return list(wk.scale_report(model, data).curves[0].accuracy)
        answers = (probabilities_of(model, np.array_split(x, 40)).argmax(axis=1) for x in tests)
        return [(each == labels).mean() for each in answers]

    for seed, design in itertools.product(range(args.seeds), args.designs):
        if tables.has(results, {"design": design, "seed": seed}):
            continue
        changes = (
            {"zoom": (0.5, 2), "shift": 1 / 8} if design in ZOOMED else {"pad": 4, "shift": place}
        )
        recipe = base.but(augmentation=wk.Augmentation(flip=True, **changes))
        start = time.perf_counter()
        for name, model in trained(design, data, recipe, seed):
            row = {
                "design": name,
                "seed": seed,
                "training_seconds": round(time.perf_counter() - start),
            }
            tables.append(
                results, row | {f"{s:.2f}": a for s, a in zip(SCALES, accuracy(model), strict=True)}
            )
    summarise(results, Path(__file__).parent.parent / f"docs/scale_{args.dataset}.png")


if __name__ == "__main__":
    main()

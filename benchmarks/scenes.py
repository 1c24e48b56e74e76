"""Train on flower close-ups alone, and score on cluttered scenes in which the flower is small.

`write` makes the data from a folder of class folders and one of unrelated photographs. Each scene
is 1,024 pixels of four unrelated photographs, with the flower and three decoys of its size on top.
"""

import argparse
import itertools
import shutil
from pathlib import Path

import numpy as np
from PIL import Image

import wsms_keras as wk
from benchmarks import tables

RESULTS = tables.RESULTS / "scenes.csv"
SIDE, SHRINKS = 1024, (1, 2, 4, 8, 16)
TRAINED_ON, IN_SCENES = 100, 30  # of each class
CONTENDERS = {
    "focus_dinov2_small": {},
    "dinov2_small": {},
    "focus_mobilenetv3_large": {"size": 224},
    "wsms_resnet18": {"weights": "pretrained", "epochs": 4},
}


def scene(subject: Path, share: float, others: list[Path], rng: np.random.Generator) -> Image.Image:
    canvas, half, side = Image.new("RGB", (SIDE, SIDE)), SIDE // 2, round(SIDE * share)
    for top, left in itertools.product((0, half), repeat=2):
        ground = Image.open(rng.choice(others)).convert("RGB")
        canvas.paste(ground.resize((half, half)), (left, top))
    for path in *rng.choice(others, 3), subject:
        corner = rng.integers(SIDE - side + 1, size=2).tolist()
        canvas.paste(Image.open(path).convert("RGB").resize((side, side)), tuple(corner))
    return canvas


def write(classes: Path, others: list[Path], root: Path) -> None:
    rng = np.random.default_rng(0)
    for folder in sorted(classes.glob("*/")):
        photos = list(rng.permutation(sorted(folder.glob("*.jpg"))))
        for part in "train", "test", *(f"s{shrink}" for shrink in SHRINKS):
            (root / part / folder.name).mkdir(parents=True, exist_ok=True)
        for i, photo in enumerate(photos):
            shutil.copy(photo, root / ("train" if i < TRAINED_ON else "test") / folder.name)
        for shrink, photo in itertools.product(SHRINKS, photos[TRAINED_ON:][:IN_SCENES]):
            path = root / f"s{shrink}" / folder.name / photo.name
            scene(photo, 1 / shrink, others, rng).save(path, quality=92)


def measure(name: str, root: Path, seed: int) -> dict[str, float]:
    out = root / "runs" / f"{name}-{seed}"
    model = wk.train(name, root / "train", out, seed=seed, **CONTENDERS[name]).model
    figures = {"close_ups": wk.evaluate(model, root / "test").accuracy}
    by_size = {f"1/{k}": wk.evaluate(model, root / f"s{k}", whole=True).accuracy for k in SHRINKS}
    return figures | by_size | {"mean": float(np.mean(list(by_size.values())))}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path, help="of the close-ups, the scenes and the runs")
    parser.add_argument("--write", type=Path, nargs="+", metavar="CLASSES PHOTOGRAPH")
    parser.add_argument("--contenders", nargs="+", default=list(CONTENDERS), choices=CONTENDERS)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    args = parser.parse_args()
    if args.write:
        write(args.write[0], args.write[1:], args.root)
    for seed, name in itertools.product(args.seeds, args.contenders):
        if not tables.has(RESULTS, key := {"model": name, "seed": seed}):
            tables.append(RESULTS, key | measure(name, args.root, seed))


if __name__ == "__main__":
    main()

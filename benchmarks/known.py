"""How well a run refuses unrelated pictures, how true its confidence is, and what labels it doubts.

The folder has `train` and `test`, each of class folders.
"""

import argparse
import shutil
import tempfile
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

import wsms_keras as wk
from benchmarks import tables
from benchmarks.scenes import scene
from wsms_keras.data.sources import read_source
from wsms_keras.evaluation.classifier import Classifier

RESULTS = tables.RESULTS / "known.csv"
FLIPPED = 0.05


def refusals(model: object, real: Path, unrelated: list[Path]) -> dict[str, float]:
    classifier = Classifier.of(model)
    others = read_source((unrelated, [""] * len(unrelated)))["train"]
    (kept, ours), (passed, theirs) = (
        classifier.gathered(split, "known", "likeness")
        for split in (read_source(real)["train"], others)
    )
    truth = np.r_[np.ones(len(ours)), np.zeros(len(theirs))]
    auroc = roc_auc_score(truth, np.r_[ours, theirs])
    return {"kept": kept.mean(), "refused": 1 - passed.mean(), "auroc": auroc}


def report(case: str, figures: dict[str, float]) -> None:
    rows = ({"case": case, "figure": name, "value": float(x)} for name, x in figures.items())
    tables.append(RESULTS, *rows)


def with_flips(root: Path, scratch: Path) -> dict[str, float]:
    """Of the flipped labels, the share among as many top suspects."""
    paths, rng = sorted(root.glob("train/*/*")), np.random.default_rng(0)
    classes = sorted({path.parent.name for path in paths})
    flipped = {paths[i].name for i in rng.permutation(len(paths))[: round(FLIPPED * len(paths))]}
    for path in paths:
        others = [name for name in classes if name != path.parent.name]
        folder = scratch / (rng.choice(others) if path.name in flipped else path.parent.name)
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, folder)
    suspects = wk.train("auto", scratch).suspects[: len(flipped)]
    return {"found": sum(Path(x["file"]).name in flipped for x in suspects) / len(flipped)}


def without_a_class(root: Path, name: str, scratch: Path) -> dict[str, float]:
    shutil.copytree(root / "train", scratch / "train", ignore=shutil.ignore_patterns(name))
    shutil.copytree(root / "test", scratch / "test", ignore=shutil.ignore_patterns(name))
    model = wk.train("auto", scratch / "train").model
    return refusals(model, scratch / "test", sorted((root / "test" / name).iterdir()))


def in_scenes(run: Path, scenes: Path, others: list[Path], scratch: Path) -> dict[str, float]:
    """Scenes with a subject, against as many whose subject is one more decoy."""
    rng, paths = np.random.default_rng(0), [scratch / f"{i}.jpg" for i in range(150)]
    for path in paths:
        scene(rng.choice(others), 1 / 8, others, rng).save(path, quality=92)
    return refusals(run, scenes, paths)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path)
    parser.add_argument("unrelated", type=Path, help="a folder of photographs")
    parser.add_argument("--left-out", default="tulips", help="the class for the hard case")
    parser.add_argument("--cifar10", type=Path, help="an .npz file")
    parser.add_argument("--focus", type=Path, nargs="+", metavar="RUN SCENES PHOTOGRAPH")
    args = parser.parse_args()
    root, unrelated = args.root, sorted(args.unrelated.iterdir())

    def trained(name: str, **options: object) -> dict[str, float]:
        model = wk.train(name, root / "train", **options).model
        scored = wk.evaluate(model, root / "test")
        figures = {"accuracy": scored.accuracy, "calibration_error": scored.calibration_error}
        return figures | refusals(model, root / "test", unrelated)

    def cifar10(name: str) -> dict[str, float]:
        with np.load(args.cifar10) as arrays:
            subset = {key: x[: 5000 if "train" in key else 2000] for key, x in arrays.items()}
        scored = wk.train(name, subset).evaluation
        return {"accuracy": scored.accuracy, "calibration_error": scored.calibration_error}

    cases = {
        "default": lambda _: trained("auto"),
        "flipped labels": lambda scratch: with_flips(root, scratch),
        "a class left out": lambda scratch: without_a_class(root, args.left_out, scratch),
        "from nothing": lambda _: trained("preresnet29", size=32, flip=True),
    }
    cases |= {"cifar10, default": lambda _: cifar10("auto")} if args.cifar10 else {}
    if args.focus:
        cases["focus"] = lambda scratch: in_scenes(*args.focus[:2], args.focus[2:], scratch)
    for case, measure in cases.items():
        if not tables.has(RESULTS, {"case": case}):
            with tempfile.TemporaryDirectory() as scratch:
                report(case, measure(Path(scratch)))


if __name__ == "__main__":
    main()

"""Compare an export's answers with the Keras model's."""

import contextlib
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import keras
import numpy as np

from wsms_keras.card import layers_in
from wsms_keras.data import Data, Source, Split, decoding
from wsms_keras.data.images import ArrayImages
from wsms_keras.errors import InputError, JobError
from wsms_keras.evaluation.classifier import Classifier
from wsms_keras.evaluation.held_out import held_out
from wsms_keras.graph.copying import clone
from wsms_keras.transforms.focusing import is_focused
from wsms_keras.view import ImageShape

MOST_PIXELS = 25_000_000  # 500 photographs at 224×224
MOST_IMAGES = 1000
# How much probability may move between classes: for the worst image, and on average.
TOLERANCES = {"float32": (0.005, 0.005), "float16": (1, 0.02), "int8": (1, 0.1)}
# For a focus model, the share of images on which rounding may choose another of two close windows.
CLOSE_CALLS = 0.1
Outputs = dict[str, np.ndarray]


@dataclass(frozen=True)
class Export:
    """An export that has passed its check. It can be used as a path.

    Attributes:
        path: The file, or the SavedModel's version.
        size: In bytes.
        images: How many it was checked on.
        agreement: The share of them that get the Keras model's label.
        difference: The largest absolute difference from Keras in any probability.
        accuracy, keras_accuracy: On those images, if they are yours and are held out.
        latency: In seconds, for one image.
        synthetic: Whether the images were made up for the check.
        form: "float32", "float16", "int8" or "int8 weights".

    Example:
        >>> wk.export_tflite("cic3d", "cifar.tflite", "float16", verbose=False).form
        'float16'
    """

    path: Path
    size: int
    images: int
    agreement: float
    difference: float
    accuracy: float | None
    keras_accuracy: float | None
    latency: float
    synthetic: bool = False
    form: str = "float32"

    def __fspath__(self) -> str:
        return str(self.path)

    def __str__(self) -> str:
        kind = "synthetic images" if self.synthetic else "images"
        lines = [
            f"{self.path}: {self.form}, {self.size / 1e6:.2f} MB, "
            f"{self.latency * 1e3:.2f} ms an image",
            f"agrees with Keras on {self.agreement:.1%} of {self.images:,} {kind}, "
            f"with probabilities within {self.difference:.1g}",
        ]
        if self.accuracy is not None:
            lines.append(f"accuracy {self.accuracy:.2%}, and in Keras {self.keras_accuracy:.2%}")
        return "\n  ".join(lines)


class Reference:
    """Images, with what the Keras model makes of them."""

    def __init__(self, classifier: Classifier, data: Data | Source | None) -> None:
        self.classifier, self.labels, self.is_fair = classifier, None, False
        if data is None:
            split = _synthetic(classifier.view.shape)
        else:
            held = held_out([classifier.card], data)
            split = sample(classifier.in_order(held.split), classifier.view.shape)
            self.labels, self.is_fair = split.labels, held.is_fair
        self.split, self.first = split, next(split.batches(classifier.view))
        with _in_true_float32(classifier) as exact:
            batches = [
                {"sides": np.tile(batch.shape[2:0:-1], (len(batch), 2))} | exact.finder()(batch)
                for batch in split.batches(classifier.view)
            ]
        self.findings = _joined(batches)
        self.expected = self.findings["probabilities"]

    def answers(self, probabilities: np.ndarray) -> np.ndarray:
        """(images, 1) with each one's class, or for several labels (images, classes) of flags."""
        if self.classifier.card.multi_label:
            return probabilities >= self.classifier.thresholds
        return probabilities.argmax(axis=1)[:, None]

    def check(
        self,
        run: Callable[[np.ndarray], Outputs],
        kind: str,
        written: Path,
        path: Path,
        max_mean_shift: float | None = None,
    ) -> Export:
        """Raise unless `run`, which stands for the export at `written`, answers as Keras does.

        `max_mean_shift` tightens the tolerance, and leaves no allowance for chance in the accuracy.
        """
        outputs = _joined(list(map(run, self.split.batches(self.classifier.view))))
        self.compare(actual := outputs["probabilities"], kind, max_mean_shift)
        self._compare_others(outputs, kind)
        answers, expected = self.answers(actual), self.answers(self.expected)
        accuracy = keras_accuracy = None
        if self.labels is not None:
            truth = self.labels.reshape(len(answers), -1)
            right, was_right = ((each == truth).all(axis=1) for each in (answers, expected))
            if self.is_fair:
                accuracy, keras_accuracy = float(right.mean()), float(was_right.mean())
            # Allow a drop of one percentage point, plus two standard errors (McNemar's test).
            chance = 0 if max_mean_shift else 2 * math.sqrt((right != was_right).sum())
            allowed = 0.01 * len(right) + chance
            if was_right.sum() - right.sum() > allowed:
                raise mismatch(f"its accuracy is {right.mean():.1%}, not {was_right.mean():.1%}")
        parts = written.rglob("*") if written.is_dir() else [written]
        return Export(
            path=path,
            size=sum(part.stat().st_size for part in parts if part.is_file()),
            images=len(actual),
            agreement=float((answers == expected).all(axis=1).mean()),
            difference=float(np.abs(actual - self.expected).max()),
            accuracy=accuracy,
            keras_accuracy=keras_accuracy,
            latency=_latency(lambda: run(self.first[:1])),
            synthetic=self.labels is None,
            form=kind,
        )

    def compare(self, actual: np.ndarray, kind: str, max_mean_shift: float | None = None) -> None:
        """`actual` is for the first images, as many as it has."""
        expected = self.expected[: len(actual)]
        if actual.shape != expected.shape:
            raise mismatch(f"it answers in the shape {actual.shape}, not {expected.shape}")
        differences, (worst, mean) = np.abs(actual - expected), TOLERANCES[kind.split()[0]]
        moved = (
            differences.max(axis=1) if self.classifier.has_sigmoids else differences.sum(axis=1) / 2
        )
        if is_focused(self.classifier.card) and kind == "float32":
            moved = np.sort(moved)[: math.ceil((1 - CLOSE_CALLS) * len(moved))]
        fits = moved.mean() <= (max_mean_shift or mean) and np.minimum(moved, 1).max() <= worst
        if not (fits and np.isfinite(actual).all()):
            raise mismatch(f"its probabilities are off by {moved.mean():.2g} on average")

    def _compare_others(self, outputs: Outputs, kind: str) -> None:
        """Each may differ on a few images, which lie at a threshold or between two windows."""
        agrees, found = {}, self.findings
        if "known" in outputs:
            agrees["known"] = outputs["known"] == found["known"]
        if "box" in outputs:
            best = self.expected.argmax(axis=1) % found["boxes"].shape[1]
            gaps = outputs["box"] / found["sides"] - found["boxes"][np.arange(len(best)), best]
            agrees["box"] = np.abs(gaps).max(axis=1) < (0.002 if kind == "float32" else 0.05)
        for name, flags in agrees.items():
            if flags.mean() < 1 - CLOSE_CALLS * (1 if kind == "float32" else 3):
                raise mismatch(f"its `{name}` differs on {1 - flags.mean():.0%} of the images")


def check_destination(path: Path, suffix: str) -> None:
    if path.is_dir() or path.suffix == ".keras":
        raise InputError(f"{path} is a folder or a Keras model. Name a file such as model{suffix}.")


def mismatch(how: str) -> JobError:
    return JobError(f"The export does not match the model: {how}. Nothing was written.")


def sample(split: Split, shape: ImageShape) -> Split:
    most = min(MOST_IMAGES, max(32, MOST_PIXELS // (shape[0] * shape[1])))
    return split.subset(np.random.default_rng(0).permutation(len(split))[:most])


@contextlib.contextmanager
def _in_true_float32(classifier: Classifier) -> Iterator[Classifier]:
    """Turn off mixed precision and TF32, so that the reference computes as the export does."""
    if any("float32" not in layer.compute_dtype for layer in layers_in(classifier.model)):
        classifier = replace(classifier, model=clone(classifier.model, "float32"))
    if keras.backend.backend() != "tensorflow":
        yield classifier
        return
    import tensorflow as tf

    was_on = tf.config.experimental.tensor_float_32_execution_enabled()
    tf.config.experimental.enable_tensor_float_32_execution(False)
    try:
        yield classifier
    finally:
        tf.config.experimental.enable_tensor_float_32_execution(was_on)


def _joined(batches: list[Outputs]) -> Outputs:
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}


def _synthetic(shape: ImageShape) -> Split:
    """Blotches from coarse to fine, which a model tells apart better than it does noise."""
    rng = np.random.default_rng(0)
    blotches = (
        rng.integers(256, size=(side, side, shape[2]), dtype="uint8") for side in range(2, 18)
    )
    images = ArrayImages(np.stack([decoding.resize(x, shape) for x in blotches]))
    return Split.of(images, [""] * len(images.names), [""])


def _latency(run: Callable[[], object]) -> float:
    times: list[float] = []
    while len(times) < 3 or (len(times) < 30 and sum(times) < 0.5):
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return float(np.median(times))

"""Accuracy against the size of the objects."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import keras
import numpy as np

from wsms_keras import files
from wsms_keras.classifier import ImageShape, ModelLike, load_model, probabilities_of
from wsms_keras.data import Data, Source, Split
from wsms_keras.data.augmentation import ZOOM_LIMITS
from wsms_keras.data.resampling import zoom
from wsms_keras.errors import InputError, check_choice
from wsms_keras.evaluation.held_out import for_scoring, held_out
from wsms_keras.evaluation.metrics import shape_for
from wsms_keras.files import PathLike

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SCALES = tuple(2 ** (k / 4) for k in range(-4, 5))
REPORT_SUFFIXES = (".html", ".json", ".png", ".svg", ".pdf")


@dataclass(frozen=True, eq=False)
class Curve:
    """One model's answers at every scale."""

    name: str
    model: keras.Model
    split: Split  # labelled in this model's class order
    shape: ImageShape
    answers: np.ndarray  # (scales, images), a class each

    @property
    def right(self) -> np.ndarray:
        return self.answers == self.split.labels

    @property
    def accuracy(self) -> np.ndarray:
        return self.right.mean(axis=1)

    @property
    def band(self) -> tuple[np.ndarray, np.ndarray]:
        """Wilson's 95% interval, for the chance in the choice of images."""
        p, k = self.accuracy, 1.96**2 / len(self.split)
        half = np.sqrt(k * p * (1 - p) + k * k / 4)
        return np.clip((p + k / 2 - half) / (1 + k), 0, p), np.clip(
            (p + k / 2 + half) / (1 + k), p, 1
        )


@dataclass(frozen=True, eq=False)
class ScaleReport:
    """Prints as a table."""

    scales: Sequence[float]
    curves: list[Curve]
    scored: str
    border: float | None

    def to_json(self) -> dict[str, Any]:
        models = [
            {
                "name": curve.name,
                "mean_accuracy": float(curve.accuracy.mean()),
                "by_scale": [
                    {"scale": scale, "accuracy": float(p), "low": float(low), "high": float(high)}
                    for scale, p, low, high in zip(
                        self.scales, curve.accuracy, *curve.band, strict=True
                    )
                ],
            }
            for curve in self.curves
        ]
        return {"images": len(self.curves[0].split), "scored": self.scored, "models": models}

    def plot(self) -> "Figure":
        from wsms_keras.evaluation.plots import accuracy_plot

        return accuracy_plot(self.scales, {c.name: (c.accuracy, *c.band) for c in self.curves})

    def save(self, path: PathLike) -> None:
        """By the suffix: a page that needs no other file, the numbers as JSON, or the plot."""
        from wsms_keras.evaluation.page import render

        path = Path(path).expanduser()
        check_report_path(path)
        with files.replacing(path) as partial:
            if path.suffix == ".html":
                partial.write_text(render(self), encoding="utf-8")
            elif path.suffix == ".json":
                partial.write_text(json.dumps(self.to_json(), indent=2))
            else:
                self.plot().savefig(partial, dpi=130)

    def __repr__(self) -> str:
        width = max(len(name) for name in ["object size", *(c.name for c in self.curves)])
        lines = [
            "object size".ljust(width) + "".join(f"{s:6.2f}×" for s in self.scales) + "   mean"
        ]
        for curve in self.curves:
            cells = (f"{p:7.1%}" for p in (*curve.accuracy, curve.accuracy.mean()))
            lines.append(curve.name.ljust(width) + "".join(cells))
        return "\n".join(lines)


def scale_report(
    models: ModelLike | Sequence[ModelLike] | Mapping[str, ModelLike],
    data: Data | Source,
    scales: Sequence[float] = SCALES,
    *,
    border: float | None = None,
    split: str | None = None,
) -> ScaleReport:
    """Score models on held-out images that are zoomed about their centres.

    Args:
        models: Any Keras classifiers of raw pixels: one, a list, or a mapping from names.
        data: What `load_data` takes or gives. The images are chosen as `evaluate` chooses them.
        scales: The magnifications. By default nine, a quarter of an octave apart, from ½ to 2.
        border: The grey level around a shrunken picture. By default the picture's background,
            which is the median colour along its edges.
        split: As for `evaluate`.
    """
    scales = sorted({float(scale) for scale in scales})
    if not scales or not ZOOM_LIMITS[0] <= scales[0] <= scales[-1] <= ZOOM_LIMITS[1]:
        raise InputError(
            f"scales must list magnifications from {' to '.join(map(str, ZOOM_LIMITS))}."
        )
    named = _named(models)
    images, scored = held_out(list(named.values()), data, split)
    curves = []
    for name, model in named.items():
        shape = shape_for(model, data)
        labelled = for_scoring(images, model)
        answers = [
            probabilities_of(model, zoomed(images, shape, scale, border)).argmax(axis=1)
            for scale in scales
        ]
        curves.append(Curve(name, model, labelled, shape, np.array(answers)))
    return ScaleReport(scales, curves, scored, border)


def zoomed(
    split: Split, shape: ImageShape, scale: float, border: float | None
) -> Iterator[np.ndarray]:
    return (x if scale == 1 else zoom(x, scale, border) for x in split.batches(shape))


def check_report_path(path: Path) -> None:
    check_choice("The report's suffix", path.suffix, REPORT_SUFFIXES)


def _named(models: Any) -> dict[str, keras.Model]:
    if isinstance(models, Mapping):
        named = {str(name): load_model(model) for name, model in models.items()}
    else:
        loaded = [load_model(m) for m in (models if isinstance(models, list | tuple) else [models])]
        alike = len({model.name for model in loaded}) < len(loaded)
        named = {f"{m.name} ({i})" if alike else m.name: m for i, m in enumerate(loaded, start=1)}
    if not named:
        raise InputError("Give at least one model.")
    return named

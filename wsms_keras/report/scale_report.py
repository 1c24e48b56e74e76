"""`scale_report`: accuracy against the size of the objects, as a table, a plot or a page."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from wsms_keras import files
from wsms_keras.data import Data, Source
from wsms_keras.data.augmentation import ZOOM_LIMITS
from wsms_keras.errors import InputError, check_choice
from wsms_keras.evaluation.classifier import Classifier
from wsms_keras.evaluation.held_out import held_out
from wsms_keras.evaluation.scales import SCALES, Curve
from wsms_keras.files import PathLike
from wsms_keras.zoo import ModelLike

if TYPE_CHECKING:
    from matplotlib.figure import Figure

REPORT_SUFFIXES = (".html", ".json", ".png", ".svg", ".pdf")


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
        from wsms_keras.report.plots import accuracy_plot

        return accuracy_plot(self.scales, {c.name: (c.accuracy, *c.band) for c in self.curves})

    def save(self, path: PathLike) -> None:
        """By the suffix: a page that needs no other file, the numbers as JSON, or the plot."""
        from wsms_keras.report.page import render

        path = Path(path).expanduser()
        check_report_path(path)
        with files.replacing(path) as partial:
            if path.suffix == ".html":
                page = render(self.curves, self.scales, self.scored, self.border, self.plot())
                partial.write_text(page, encoding="utf-8")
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
        models: Any Keras classifiers: one, a list, or a mapping from names.
        data: What `load_data` takes or gives. The images are chosen as `evaluate` chooses them.
        scales: The magnifications. By default nine, a quarter of an octave apart, from ½ to 2.
        border: The grey level around a shrunken picture. By default the picture's background,
            which is the median colour along its edges.
        split: As for `evaluate`.

    Returns:
        A `ScaleReport`, which prints as a table and has `plot()` and `save(path)`.

    Example:
        >>> model = wk.create_model("nin", 10, width=0.1)
        >>> len(wk.scale_report(model, "digits", scales=(0.5, 1, 2)).curves[0].accuracy)
        3
    """
    scales = sorted({float(scale) for scale in scales})
    if not scales or not ZOOM_LIMITS[0] <= scales[0] <= scales[-1] <= ZOOM_LIMITS[1]:
        raise InputError(
            f"scales must list magnifications from {' to '.join(map(str, ZOOM_LIMITS))}."
        )
    named = _named(models, data)
    held = held_out([classifier.card for classifier in named.values()], data, split).fair()
    curves = [Curve.measure(*item, held.split, scales, border) for item in named.items()]
    return ScaleReport(scales, curves, held.words, border)


def check_report_path(path: Path) -> None:
    check_choice("The report's suffix", path.suffix, REPORT_SUFFIXES)


def _named(models: Any, data: Data | Source) -> dict[str, Classifier]:
    if isinstance(models, Mapping):
        named = {str(name): Classifier.of(model, data) for name, model in models.items()}
    else:
        given = models if isinstance(models, list | tuple) else [models]
        loaded = [Classifier.of(model, data) for model in given]
        names = [classifier.model.name for classifier in loaded]
        if len(set(names)) < len(names):
            names = [f"{name} ({i})" for i, name in enumerate(names, start=1)]
        named = dict(zip(names, loaded, strict=True))
    if not named:
        raise InputError("Give at least one model.")
    return named

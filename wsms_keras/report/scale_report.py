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
from wsms_keras.evaluation.comparison import named_classifiers, on_shared_classes
from wsms_keras.evaluation.held_out import HeldOut, held_out
from wsms_keras.evaluation.scales import SCALES, SCALES_IN_CLUTTER, Curve
from wsms_keras.evaluation.scenes import Ground
from wsms_keras.files import PathLike
from wsms_keras.report import markup
from wsms_keras.zoo import ModelLike

if TYPE_CHECKING:
    from matplotlib.figure import Figure

REPORT_SUFFIXES = (".html", ".json", ".png", ".svg", ".pdf")


@dataclass(frozen=True, eq=False)
class ScaleReport:
    """What `scale_report` gives. It prints as a table, and draws itself in a notebook.

    Attributes:
        scales: The magnifications.
        curves: For each model its `name`, and its `accuracy` at each scale.
        scored: Which images they are.

    Example:
        >>> wk.scale_report(wk.create_model("nin", 10, width=0.1), "digits", [2, 1]).scales
        [1.0, 2.0]
    """

    scales: Sequence[float]
    curves: list[Curve]
    scored: str
    ground: Ground

    @classmethod
    def measure(
        cls,
        named: Mapping[str, Classifier],
        held: HeldOut,
        scales: Sequence[float] | None,
        ground: Ground,
    ) -> "ScaleReport":
        usual = SCALES_IN_CLUTTER if ground.clutter else SCALES
        scales = sorted({float(scale) for scale in (usual if scales is None else scales)})
        if not scales or not ZOOM_LIMITS[0] <= scales[0] <= scales[-1] <= ZOOM_LIMITS[1]:
            raise InputError(
                f"scales must list magnifications from {' to '.join(map(str, ZOOM_LIMITS))}."
            )
        curves = [Curve.measure(*item, held.split, scales, ground) for item in named.items()]
        return cls(scales, curves, held.words, ground)

    def to_json(self) -> dict[str, Any]:
        """Each model's accuracy and interval at each scale, as plain data."""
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
        """Accuracy against object size, with a band for the interval."""
        from wsms_keras.report.plots import accuracy_plot

        return accuracy_plot(self.scales, {c.name: (c.accuracy, *c.band) for c in self.curves})

    def contents(self) -> dict[str, Any]:
        from wsms_keras.report.scale_page import Contents, contents_of

        return contents_of(
            Contents(self.curves, self.scales, self.scored, self.ground), self.plot()
        )

    def _repr_html_(self) -> str:
        return markup.framed(markup.render("scale_page.html", scales=self.contents()))

    def save(self, path: PathLike) -> None:
        """By the suffix: a page that needs no other file, the numbers as JSON, or the plot."""
        path = Path(path).expanduser()
        check_report_path(path)
        with files.replacing(path) as partial:
            if path.suffix == ".html":
                markup.write(partial, markup.render("scale_page.html", scales=self.contents()))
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
    scales: Sequence[float] | None = None,
    *,
    border: float | None = None,
    clutter: Any = None,
    split: str | None = None,
) -> ScaleReport:
    """Score models on held-out images that are zoomed from their original pixels.

    Args:
        models: Any Keras classifiers: one, a list, or a mapping from names. If their classes
            differ, they are scored on those that they share.
        data: What `load_data` takes or gives. The images are chosen as `evaluate` chooses them.
        scales: The magnifications, from 1/16 to 16. By default nine from ½ to 2, or with
            `clutter` five from 1/16 to 1.
        border: The grey level around a shrunken picture. By default the picture's background,
            which is the median colour along its edges.
        clutter: Unrelated photographs, as `predict` takes them. A shrunken picture is then laid
            at random on four of them, with three more of its own size as decoys.
        split: As for `evaluate`.

    Returns:
        A `ScaleReport`, which prints as a table and has `plot()` and `save(path)`.

    Example:
        >>> model = wk.create_model("nin", 10, width=0.1)
        >>> len(wk.scale_report(model, "digits", scales=(0.5, 1, 2)).curves[0].accuracy)
        3
    """
    ground, named = Ground.of(border, clutter), named_classifiers(models, data)
    held = held_out([classifier.card for classifier in named.values()], data, split).fair()
    return ScaleReport.measure(*on_shared_classes(named, held), scales, ground)


def check_report_path(path: Path) -> None:
    check_choice("The report's suffix", path.suffix, REPORT_SUFFIXES)

"""What a page shows of accuracy against size."""

import io
import itertools
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
from matplotlib.figure import Figure

from wsms_keras.evaluation.scales import Curve
from wsms_keras.evaluation.scenes import Ground
from wsms_keras.graph.avx2 import avoid_batch_of_one
from wsms_keras.report import drawing, markup
from wsms_keras.report.markup import MOST_CLASSES
from wsms_keras.report.plots import embedding_plot

GALLERY_IMAGES = 16
EMBEDDED_IMAGES = 60
FEATURE_LAYERS = {
    "stages_relu": "before the integration layer",
    "integration_relu": "after the integration layer",
}


class Contents(NamedTuple):
    curves: list[Curve]
    scales: Sequence[float]
    scored: str
    ground: Ground


def contents_of(report: Contents, plot: Figure) -> dict[str, Any]:
    """What `scales.html` needs."""
    native = int(np.abs(np.log(report.scales)).argmin())
    sections = [
        {"name": curve.name, "embedding": _embedding(report, curve), **_tables(curve, native)}
        for curve in report.curves
    ]
    return {
        "report": report,
        "native": report.scales[native],
        "plot": _figure_uri(plot),
        "galleries": _galleries(report, native),
        "sections": sections,
    }


def _tables(curve: Curve, native: int) -> dict[str, Any]:
    split, names = curve.split, curve.split.class_names
    flags = split.flags()
    members = {label: flags[:, label] for label in np.flatnonzero(split.counts).tolist()}
    accuracy = {label: curve.right[:, chosen].mean(axis=1) for label, chosen in members.items()}
    shown = sorted(sorted(accuracy, key=lambda label: accuracy[label].mean())[:MOST_CLASSES])
    answers = {label: Counter(curve.answers[native, members[label]].tolist()) for label in shown}
    columns = list(range(len(names))) if len(names) <= MOST_CLASSES else shown
    return {
        "left_out": len(accuracy) - len(shown),
        "columns": [names[label] for label in columns],
        "classes": [
            {
                "name": names[label],
                "images": int(members[label].sum()),
                "accuracy": accuracy[label],
                "answers": [answers[label][answer] for answer in columns],
            }
            for label in shown
        ],
    }


def _galleries(report: Contents, native: int) -> list[dict[str, Any]]:
    """Where the first model and each other differ. With one model, where size alone misleads it."""
    first, *others = report.curves
    cases = [
        (f"{wrong.name} is wrong and {right.name} is right", wrong, ~wrong.right & right.right)
        for other in others
        for wrong, right in itertools.permutations((first, other))
    ] or [
        (
            f"Right at {report.scales[native]:.2g}×, wrong at another size",
            first,
            ~first.right & first.right[native],
        )
    ]
    return [
        {"title": title, "count": int(mask.sum()), "pictures": _pictures(report, curve, mask)}
        for title, curve, mask in cases
    ]


def _pictures(report: Contents, curve: Curve, mask: np.ndarray) -> list[dict[str, Any]]:
    pictures, names = [], curve.split.class_names
    for step, image in np.random.default_rng(0).permutation(np.argwhere(mask))[:GALLERY_IMAGES]:
        one, scale = curve.split.subset(np.array([image])), report.scales[step]
        pixels = next(report.ground.zoomed(one, curve.classifier.view, scale))[0]
        picture = drawing.shown(pixels.round().astype("uint8"), pixels.shape[:2], 128)
        truth, answer = ", ".join(one.present), names[curve.answers[step, image]]
        pictures.append(
            {
                "uri": markup.picture_uri(picture, "png"),
                "file": one.names[0],
                "scale": scale,
                "truth": truth,
                "answer": answer,
            }
        )
    return pictures


def _embedding(report: Contents, curve: Curve) -> dict[str, Any] | None:
    """For a multi-stage model: the commonest class, at the smallest, middle and largest size."""
    model, split = curve.classifier.model, curve.split
    layers = [layer for layer in model.layers if layer.name in FEATURE_LAYERS]
    label = int(split.counts.argmax())
    members = split.flags()[:, label]
    images = split.subset(np.flatnonzero(members)[:EMBEDDED_IMAGES])
    scales = sorted({report.scales[i] for i in (0, len(report.scales) // 2, -1)})
    if not layers or len(scales) < 2 or len(images) < 2 or curve.classifier.view.original:
        return None
    pooled = {FEATURE_LAYERS[x.name]: keras.ops.mean(x.output, axis=(1, 2)) for x in layers}
    probe = keras.Model(model.inputs[0], pooled)
    batches = [
        avoid_batch_of_one(probe.predict_on_batch, pixels.astype("float32"))
        for scale in scales
        for pixels in report.ground.zoomed(images, curve.classifier.view, scale)
    ]
    features = {title: np.concatenate([batch[title] for batch in batches]) for title in pooled}
    figure = embedding_plot(features, np.repeat(scales, len(images)))
    return {"uri": _figure_uri(figure), "of": curve.split.class_names[label]}


def _figure_uri(figure: Figure) -> str:
    figure.savefig(content := io.BytesIO(), format="png", dpi=130)
    return markup.uri(content.getvalue(), "png")

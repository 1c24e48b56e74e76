"""The scale report's figures."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

Band = tuple[np.ndarray, np.ndarray, np.ndarray]  # the middle, the low edge and the high edge


def accuracy_plot(scales: Sequence[float], curves: Mapping[str, Band]) -> Figure:
    figure = Figure(figsize=(8, 4), layout="constrained")
    axes, lines = figure.subplots(), []
    for middle, low, high in curves.values():
        lines += axes.plot(scales, 100 * middle, ".-")
        axes.fill_between(
            scales, 100 * low, 100 * high, color=lines[-1].get_color(), alpha=0.15, lw=0
        )
    axes.set(xscale="log", xlabel="object size", ylabel="accuracy, %")
    axes.set_xticks(scales, [f"{scale:.2g}×" for scale in scales])
    axes.minorticks_off()
    axes.grid(alpha=0.3)
    for text in figure.legend(
        lines, list(curves), loc="outside right upper", frameon=False
    ).get_texts():
        text.set_parse_math(False)  # A name is the user's text, dollar signs and all.
    return figure


def embedding_plot(features: Mapping[str, np.ndarray], scales: np.ndarray) -> Figure:
    """A t-SNE of each set of features, coloured by the scale of the image that gave each row."""
    from sklearn.manifold import TSNE

    figure = Figure(figsize=(4 * len(features) + 1, 3.8), layout="constrained")
    panels = figure.subplots(1, len(features), squeeze=False)[0]
    for axes, (title, rows) in zip(panels, features.items(), strict=True):
        tsne = TSNE(perplexity=min(30, (len(rows) - 1) / 3), init="random", random_state=0)
        points = axes.scatter(*tsne.fit_transform(rows).T, c=scales, s=14, norm=LogNorm())
        axes.set(title=title, xticks=[], yticks=[])
    bar = figure.colorbar(points, ax=panels, label="object size")
    bar.set_ticks(np.unique(scales).tolist(), labels=[f"{s:.2g}×" for s in np.unique(scales)])
    bar.minorticks_off()
    return figure

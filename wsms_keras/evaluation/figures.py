"""A model's score, as an object, as JSON and as text."""

import html
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any, TypedDict

from wsms_keras.evaluation.held_out import HeldOut, no_figure


class Mistake(TypedDict):
    file: str  # its path, or for an array its number
    truth: str  # Several labels are joined by "; ", here and in the answer.
    label: str
    probability: float  # of the wrong answer


@dataclass(frozen=True)
class Evaluation:
    """A model's score. Its figures are None if it has seen every image.

    Attributes:
        accuracy: The share of images with the right label, or with all of several right.
        interval: Its 95% interval, in which a group of copies or a burst counts as one image.
        top5_accuracy: The share with a true label among the five most likely.
        loss: The cross-entropy.
        calibration_error: The mean gap between confidence and accuracy, over 15 bins.
        per_class: The accuracy of each class that has images, or with several labels its
            average precision.
        precision, recall: By class.
        confusion: Counts, with a row for each true class and a column for each answer, in the
            order of `classes`. None with several labels, or past 1,500 classes.
        mistakes: The `file`, `truth`, `label` and `probability` of each, the most confident first.
        coverage: The `accuracy` on the `share` of images whose confidence reaches a `threshold`.
        by_size: With boxes, the `accuracy` on the `images` whose largest one spans from `least` to
            `most` of the side, and its interval from `low` to `high`.
        mean_average_precision: With several labels. `map_interval` is its interval.
        thresholds: With several labels, the probability from which each class is reported.
        images, groups: How many were scored.
        left_out: How many were not, as they were used in training or copy an image that was.
        scored: Which images they are.

    Example:
        >>> scored = wk.evaluate(wk.create_model("nin", 10, width=0.1), "digits")
        >>> scored.interval[0] <= scored.accuracy <= scored.interval[1]
        True
    """

    accuracy: float | None
    top5_accuracy: float | None
    loss: float | None
    per_class: dict[str, float]
    images: int
    scored: str
    interval: list[float] | None = None
    groups: int | None = None
    left_out: int = 0
    precision: dict[str, float] = field(default_factory=dict)
    recall: dict[str, float] = field(default_factory=dict)
    mean_average_precision: float | None = None
    map_interval: list[float] | None = None
    thresholds: dict[str, float] | None = None
    calibration_error: float | None = None
    classes: list[str] = field(default_factory=list, repr=False)
    confusion: list[list[int]] | None = field(default=None, repr=False)
    coverage: list[dict[str, float]] = field(default_factory=list, repr=False, compare=False)
    by_size: list[dict[str, float]] = field(default_factory=list, repr=False)
    mistakes: list[Mistake] = field(default_factory=list, repr=False, compare=False)

    @classmethod
    def of_nothing(cls, held: HeldOut) -> "Evaluation":
        return cls(None, None, None, {}, 0, held.words, groups=0, left_out=held.left_out)

    @property
    def merit(self) -> float:
        """The figure by which models are compared."""
        return self.mean_average_precision or self.accuracy or 0.0

    def to_json(self) -> dict[str, Any]:
        """Its attributes as plain data, as `evaluate --json` prints them."""
        several = ("mean_average_precision", "map_interval", "thresholds")
        return {k: v for k, v in vars(self).items() if self.thresholds or k not in several}

    def columns(self) -> dict[str, dict[str, float]]:
        """By their titles, the figures that each class has."""
        columns = {"precision": self.precision, "recall": self.recall or self.per_class}
        if self.thresholds:
            columns |= {"AP": self.per_class, "threshold": self.thresholds}
        return {title: values for title, values in columns.items() if values}

    def hardest(self, most: int) -> list[str]:
        """The names of the classes that score lowest."""
        return sorted(self.per_class, key=self.per_class.__getitem__)[:most]

    def table(self, most: int = 20) -> str:
        """The figures of the `most` hardest classes, the worst mistakes, and then the summary."""
        worst, columns = self.hardest(most), self.columns()
        lines = ["".join(f"{title:>11}" for title in columns)] * bool(worst)
        lines += [
            "".join(f"{v[name]:11.1%}" for v in columns.values()) + f"  {name}" for name in worst
        ]
        if len(self.per_class) > most:
            lines.append(f"and {len(self.per_class) - most} classes that do no worse")
        lines += [
            f"{row['accuracy']:11.1%} of {row['images']:,} whose subject spans {size_text(row)}"
            for row in self.by_size
        ]
        if self.mistakes:
            lines.append(f"The most confident of the mistakes ({len(self.mistakes):,}):")
            lines += [
                "  {file}: {label!r} at {probability:.1%}, not {truth!r}".format(**mistake)
                for mistake in self.mistakes[:5]
            ]
        return "\n".join([*lines, str(self)])

    def __str__(self) -> str:
        if self.accuracy is None:
            return no_figure(self.scored, self.left_out)
        groups = f" in {self.groups:,} groups" if self.groups and self.groups < self.images else ""
        figures = f"Accuracy {self.accuracy:.2%}{_span(self.interval)}"
        if len(self.classes or self.per_class) > 5:
            figures += f", top-5 {self.top5_accuracy:.2%}"
        if self.mean_average_precision is not None:
            figures = (
                f"Mean average precision {self.mean_average_precision:.2%}"
                f"{_span(self.map_interval)}, all labels right {self.accuracy:.2%}"
                f"{_span(self.interval)}"
            )
        return f"{figures}, on {self.images:,} images{groups} ({self.scored})."

    def _repr_html_(self) -> str:
        def table(titles: list[str], rows: list[list[str]]) -> str:
            cells = [("th", titles), *(("td", row) for row in rows)]
            lines = ("".join(f"<{tag}>{html.escape(x)}</{tag}>" for x in row) for tag, row in cells)
            return f"<table><tr>{'</tr><tr>'.join(lines)}</tr></table>" * bool(rows)

        columns = self.columns()
        classes = [
            [name, *(f"{v[name]:.1%}" for v in columns.values())] for name in self.hardest(20)
        ]
        mistakes = [
            [x["file"], x["truth"], x["label"], f"{x['probability']:.1%}"]
            for x in self.mistakes[:10]
        ]
        # The classes keep a notebook from reading dollar signs in a name as mathematics.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><p>{html.escape(str(self))}</p>'
            f"{table(['class', *columns], classes)}"
            f"{table(['mistake', 'truth', 'answer', 'probability'], mistakes)}</div>"
        )


def size_text(row: dict[str, float]) -> str:
    return f"{Fraction(row['least'])} to {Fraction(row['most'])} of the side"


def _span(interval: list[float] | None) -> str:
    return f" (95% interval {interval[0]:.1%} to {interval[1]:.1%})" if interval else ""

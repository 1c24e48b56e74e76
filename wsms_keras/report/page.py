"""`make_report`: one page of what a model gets wrong."""

import functools
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from wsms_keras import files
from wsms_keras.data import Data, Source, Split
from wsms_keras.data.loading import splits_in
from wsms_keras.errors import check_choice
from wsms_keras.evaluation import comparison
from wsms_keras.evaluation.classifier import Classifier
from wsms_keras.evaluation.figures import Evaluation, size_text
from wsms_keras.evaluation.held_out import held_out
from wsms_keras.evaluation.inputs import warn_of_shrinkage
from wsms_keras.evaluation.scenes import Ground
from wsms_keras.evaluation.scoring import score
from wsms_keras.evaluation.suspects import MOST_PICTURES, Suspect, suspects_in
from wsms_keras.files import PathLike
from wsms_keras.report import gallery, markup
from wsms_keras.report.markup import MOST_CLASSES
from wsms_keras.report.scale_report import ScaleReport
from wsms_keras.zoo import ModelLike

MOST_SHOWN = 18  # pictures in a gallery
MOST_LISTED = 200  # further rows, as text
MOST_FOCUSED = 500  # pictures that a focus model checks the labels of


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    """What `make_report` gives. It prints as text, and draws itself in a notebook.

    Attributes:
        evaluation: The figures and the mistakes.
        suspects: The likely wrong labels, or None if they were not looked for.
        scales: A `ScaleReport`, if one was asked for.
        compared: With other models, each one's `Evaluation` by its name, this model's first.
        settings: Those that differ among them, with each model's value.

    Example:
        >>> report = wk.make_report(wk.create_model("nin", 10, width=0.1), "digits")
        >>> "the test split" in report.evaluation.scored
        True
    """

    classifier: Classifier
    evaluation: Evaluation
    scored: Split  # which holds the mistakes
    checked: Mapping[str, Split]  # by name, those that hold the suspects
    suspects: list[Suspect] | None = None
    scales: ScaleReport | None = None
    compared: Mapping[str, Evaluation] = field(default_factory=dict)
    settings: Mapping[str, list[Any]] = field(default_factory=dict)

    def save(self, path: PathLike) -> None:
        """Write the page, which needs no other file."""
        check_choice("The page's suffix", Path(path).suffix, [".html"])
        with files.replacing(Path(path).expanduser()) as partial:
            markup.write(partial, self.page)

    def to_json(self) -> dict[str, Any]:
        """All its figures as plain data."""
        record, others = self.evaluation.to_json(), list(self.compared.items())[1:]
        against = [{"name": name} | each.to_json() for name, each in others]
        if self.scales:
            first, *rest = self.scales.to_json()["models"]
            record |= {"by_scale": first["by_scale"], "mean_accuracy": first["mean_accuracy"]}
            against = [each | curve for each, curve in zip(against, rest, strict=True)]
        record |= {"suspects": self.suspects} if self.suspects is not None else {}
        return record | ({"against": against, "settings": self.settings} if against else {})

    @functools.cached_property
    def page(self) -> str:
        scored, suspects = self.evaluation, self.suspects or []
        return markup.render(
            "page.html",
            report=self,
            name=self.classifier.model.name,
            scored=scored,
            mistakes=gallery.of_mistakes(
                scored.mistakes[:MOST_SHOWN], self.scored, self.classifier
            ),
            more_mistakes=scored.mistakes[MOST_SHOWN:][:MOST_LISTED],
            suspects=gallery.of_suspects(suspects[:MOST_SHOWN], self.checked, self.classifier.view),
            more_suspects=suspects[MOST_SHOWN:][:MOST_LISTED],
            hardest=scored.hardest(MOST_CLASSES),
            confusion=_confusion(scored),
            pairs=Counter((x["truth"], x["label"]) for x in scored.mistakes).most_common(15),
            coverage=_coverage(scored),
            size_text=size_text,
            scales=self.scales and self.scales.contents(),
        )

    def _repr_html_(self) -> str:
        return markup.framed(self.page)

    def __repr__(self) -> str:
        parts = [self.evaluation.table()]
        if self.compared:
            parts.append("\n".join(f"{name}: {each}" for name, each in self.compared.items()))
            lines = [
                f"  {k}: {' | '.join(map(str, values))}" for k, values in self.settings.items()
            ]
            parts.append("\n".join(["Settings that differ:", *(lines or ["  none"])]))
        return "\n\n".join([*parts, *([repr(self.scales)] if self.scales else [])])


def make_report(
    model: ModelLike,
    data: Data | Source,
    split: str | None = None,
    *,
    against: Sequence[ModelLike] = (),
    scales: bool | Sequence[float] = False,
    clutter: Any = None,
    check_labels: bool = True,
    whole: bool = False,
) -> Report:
    """Score a model, and gather what it gets wrong for one page.

    Args:
        model, data, split, whole: As for `evaluate`.
        against: Other models to compare it with, on the classes that they all have.
        scales: True, or the magnifications, to add accuracy against size as `scale_report` does.
        clutter: As for `scale_report`. It implies `scales`.
        check_labels: Whether to list likely wrong labels: those that the run found, or else
            those among 3,000 of the data's training and validation pictures.

    Returns:
        A `Report`. Its `evaluation` has the figures, and `save("report.html")` writes the page.

    Example:
        >>> report = wk.make_report(wk.create_model("nin", 10, width=0.1), "digits")
        >>> "most confident mistakes" in report.page
        True
    """
    given, ground = [model, *against], Ground.of(None, clutter)
    loaded = [Classifier.of(each, data) for each in given]
    names = [str(x) if isinstance(x, str | os.PathLike) else x.name for x in given]
    names = comparison.distinct(names)
    held = held_out([each.card for each in loaded], data, split, whole).fair()
    named, held = comparison.on_shared_classes(dict(zip(names, loaded, strict=True)), held)
    first = named[names[0]]
    warn_of_shrinkage(first.name, first.view, held.split.column("size"))
    scored = {name: score(each, held) for name, each in named.items()}

    checked, suspects, by_scale = {}, None, None
    if check_labels:
        own = splits_in(data, first.card.multi_label)
        checked = {name: own[name] for name in own.keys() - {"test"}} or own
        suspects = _suspects(model, first, checked)
    if scales or clutter is not None:
        by_scale = ScaleReport.measure(
            named, held, None if isinstance(scales, bool) else scales, ground
        )
    settings = comparison.differing_settings(dict(zip(names, given, strict=True)), named)
    compared = scored if against else {}
    evaluation = scored[names[0]]
    return Report(first, evaluation, held.split, checked, suspects, by_scale, compared, settings)


def _suspects(
    model: ModelLike, classifier: Classifier, splits: Mapping[str, Split]
) -> list[Suspect]:
    run = comparison.run_of(model)
    stored = (run and files.read_json(run / "result.json").get("suspects")) or []
    stored = [each for each in stored if Path(each["file"]).is_absolute()]
    labels = {
        path: split.label_text(label)
        for split in (splits.values() if stored else ())
        for path, label in zip(split.paths, split.labels, strict=True)
    }
    # The user may have corrected or removed some by now, or may be scoring other data.
    if any(each["file"] in labels for each in stored):
        return [each for each in stored if labels.get(each["file"]) == each["label"]]
    most = (MOST_FOCUSED if classifier.view.original else MOST_PICTURES) // len(splits)
    readable = {
        name: split.subset(split.column("readable")) for name, split in sorted(splits.items())
    }
    return suspects_in(
        classifier, {k: split.balanced_sample(most) for k, split in readable.items()}
    )


def _confusion(scored: Evaluation) -> dict[str, Any] | None:
    """Among the hardest classes, and what they are most often taken for."""
    if not scored.confusion:
        return None
    position = {name: k for k, name in enumerate(scored.classes)}
    rows = sorted(position[name] for name in scored.hardest(MOST_CLASSES))
    counts = np.array([scored.confusion[k] for k in rows])
    answers = np.where(np.isin(np.arange(len(position)), rows), np.inf, counts.sum(axis=0))
    columns = np.sort(np.argsort(-answers, kind="stable")[: MOST_CLASSES + 10])
    columns = columns[answers[columns] > 0]
    return {
        "columns": [scored.classes[k] for k in columns],
        "rows": [
            {"name": scored.classes[k], "images": int(row.sum()), "answers": row[columns].tolist()}
            for k, row in zip(rows, counts, strict=True)
        ],
    }


def _coverage(scored: Evaluation) -> dict[str, Any] | None:
    """The curve, with an axis that starts at a round figure under its lowest point."""
    if len(points := scored.coverage) < 2:
        return None
    lowest = min(point["accuracy"] for point in points)
    span = next(span for span in (0.04, 0.1, 0.2, 0.4, 0.6, 1) if 1 - span <= lowest)
    nearest = {min(points, key=lambda x: abs(x["share"] - s))["share"] for s in (0.5, 0.8, 0.9, 1)}
    return {"points": points, "span": span, "rows": [x for x in points if x["share"] in nearest]}

"""What a search ends with: a ranked table, a CSV file and a plot."""

import csv
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras
from keras_tuner.engine.trial import Trial
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from wsms_keras import files
from wsms_keras.graph.cost import Cost
from wsms_keras.tuning.ledger import Ledger, cause_of
from wsms_keras.tuning.space import Values, as_json, as_text
from wsms_keras.zoo import load_model

RESULT = "result.json"
MEASURES = (*Cost._fields, "epochs")


@dataclass(frozen=True)
class Search:
    """What `tune` gives. It prints as a ranked table.

    Attributes:
        folder: It holds `model.keras`, `trials.csv` and `search.png`.
        objective: The name of the metric.
        choices: The values of each setting that varied.
        trials: The completed ones, best first. Each has its `trial` number, `score`, `values`,
            `parameters`, `multiplications` and `epochs`.
        failed: The `trial`, `values` and `error` of each that failed.
        asked: The number of trials that was asked for, if one was.
        command: The `train` command that trains the best candidate in full.

    Example:
        >>> search = wk.tune("nin", "digits", "s", space={"width": 0.1}, only=[], epochs=1)
        >>> search.model.name
        'nin'
    """

    folder: Path
    objective: str
    choices: dict[str, list[Any]]
    trials: list[dict[str, Any]]
    failed: list[dict[str, Any]]
    asked: int | None
    command: str

    @property
    def best(self) -> Values:
        """The values of the best trial."""
        return self.trials[0]["values"]

    @property
    def model(self) -> keras.Model:
        """The best trial's model, loaded from the folder."""
        return load_model(self.folder)

    def plot(self) -> Figure:
        """Every trial's error against each setting and each cost. A line joins the least."""
        count = len(self.choices) + len(Cost._fields)
        columns = math.ceil(count / math.ceil(count / 4))
        rows = math.ceil(count / columns)
        figure = Figure(figsize=(3.1 * columns, 2.8 * rows), layout="constrained")
        panels = figure.subplots(rows, columns, sharey=True, squeeze=False)
        errors = [100 * (1 - trial["score"]) for trial in self.trials]
        for axes, name in zip(panels.flat, [*self.choices, *Cost._fields], strict=False):
            if name in self.choices:
                places = self._draw_choices(axes, name, errors)
            else:
                places = [trial[name] for trial in self.trials]
                axes.xaxis.set_major_formatter(EngFormatter(sep=""))
                axes.locator_params("x", nbins=4)
            axes.scatter(places, errors, s=14, alpha=0.5)
            axes.plot(places[0], errors[0], "*", color="tab:red", markersize=11)
            axes.set_xlabel(name)
            axes.grid(alpha=0.3)
        for axes in panels.flat[count:]:
            axes.remove()
        over = " over scales" if "scale" in self.objective else ""
        figure.supylabel(f"validation error{over}, %", fontsize="medium")
        return figure

    def table(self, most: int = 20) -> str:
        """The `most` best trials, and any that failed."""
        rows = [["rank", "trial", self.objective, *self.choices, *MEASURES]]
        for rank, trial in enumerate(self.trials[:most], start=1):
            values = map(as_text, trial["values"].values())
            counts = (f"{trial[name]:,}" for name in MEASURES)
            rows.append([str(rank), trial["trial"], f"{trial['score']:.2%}", *values, *counts])
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join(map(str.rjust, row, widths)) for row in rows]
        if len(self.trials) > most:
            lines.append(f"and {len(self.trials) - most} more in trials.csv")
        lines += [f"Trial {trial['trial']} failed. {trial['error']}" for trial in self.failed]
        if len(self.trials) < (self.asked or 0):
            lines.append(f"Of the {self.asked} trials asked for, {len(self.trials)} could be had.")
        return "\n".join(lines)

    def __repr__(self) -> str:
        return (
            f"{self.table()}\n\nThe best model: {self.folder / 'model.keras'}\n"
            f"To train it in full:\n{self.command}"
        )

    def _draw_choices(self, axes: Axes, name: str, errors: list[float]) -> list[int]:
        options = self.choices[name]
        numeric = all(isinstance(option, int | float) for option in options)
        options = sorted(options) if numeric else options
        places = [options.index(trial["values"][name]) for trial in self.trials]
        least = dict(sorted(zip(places, errors, strict=True), key=lambda p: (p[0], -p[1])))
        axes.plot(list(least), list(least.values()), "-" if numeric else "_", color="tab:orange")
        labels = [as_text(option) for option in options]
        tilt = 30 if sum(map(len, labels)) > 24 else 0
        axes.set_xticks(range(len(options)), labels, rotation=tilt, parse_math=False)
        return places


def write(ledger: Ledger, command: str) -> None:
    job = ledger.job

    def named(trial: Trial) -> dict[str, Any]:
        values = job.space.decode(trial.hyperparameters.values)
        return {"trial": trial.trial_id, "values": {k: values[k] for k in job.space.varied}}

    def measures(trial: Trial) -> dict[str, int]:
        return {name: round(trial.metrics.get_last_value(name)) for name in MEASURES}

    record: dict[str, Any] = {
        "objective": job.objective,
        "choices": {name: job.space.choices[name] for name in job.space.varied},
        "trials": [named(t) | {"score": t.score} | measures(t) for t in ledger.ranked],
        "failed": [named(t) | {"error": cause_of(t)} for t in ledger.trials.values() if t.message],
        "asked": ledger.wanted,
        "command": command,
    }
    search = Search(job.folder, **record)
    _write_csv(search)
    with files.replacing(job.folder / "search.png") as partial:
        search.plot().savefig(partial, dpi=110)
    files.write_json(job.folder / RESULT, record)  # This is what marks the search as finished.


def read(folder: Path) -> Search:
    return Search(folder, **files.read_json(folder / RESULT))


def _write_csv(search: Search) -> None:
    columns = ["trial", search.objective, *search.choices, *MEASURES, "error"]
    path = search.folder / "trials.csv"
    with files.replacing(path) as partial, partial.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, columns, extrasaction="ignore")
        writer.writeheader()
        for trial in search.trials + search.failed:
            # As JSON, so that a spreadsheet takes no text for a formula, nor pattern 010 for ten.
            values = {name: as_json(value) for name, value in trial["values"].items()}
            writer.writerow(trial | values | {search.objective: trial.get("score")})

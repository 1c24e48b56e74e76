"""The orders in which candidates are proposed.

Each is a function of the trials so far and keeps no state, so a search resumes from those alone.
The oracle takes the first proposal that is new and allowed.
Yielding `None` makes it wait for a result.
"""

import itertools
import math
import random
import warnings
from collections.abc import Callable, Hashable, Iterator
from typing import Any, Protocol

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

from wsms_keras.tuning.space import Values


class Oracle(Protocol):
    """What an algorithm may ask about the search so far."""

    seed: int
    wanted: int | None
    ongoing_trials: dict[str, Any]

    @property
    def choices(self) -> dict[str, list[Any]]: ...

    @property
    def completed(self) -> list[Any]: ...

    def first_allowed(self) -> Values | None: ...

    def identify(self, values: Values) -> Hashable | None: ...

    def is_running(self, values: Values) -> bool: ...

    def merit(self, values: Values) -> float: ...


Algorithm = Callable[[Oracle], Iterator[Values | None]]

SAMPLE = 5000  # A larger space is searched through a random sample of this size.
FACTOR = 3  # Hyperband lets one trial in this many pass each rung.


def grid(oracle: Oracle) -> Iterator[Values]:
    choices = oracle.choices
    for values in itertools.product(*choices.values()):
        yield dict(zip(choices, values, strict=True))


def at_random(oracle: Oracle) -> Iterator[Values]:
    choices = oracle.choices
    size = math.prod(map(len, choices.values()))
    for number in random.Random(oracle.seed).sample(range(size), min(size, SAMPLE)):
        values = {}
        for name, options in choices.items():
            number, digit = divmod(number, len(options))
            values[name] = options[digit]
        yield values


def greedy(oracle: Oracle) -> Iterator[Values | None]:
    """CiC's search: try each value of one setting, keep the best, and go on to the next.

    Given trials to spare, it goes round again until nothing changes, and then draws at random.
    """
    best = oracle.first_allowed()
    while best is not None:
        start = best
        yield start
        for name, options in oracle.choices.items():
            line = [best, *(best | {name: option} for option in options)]
            yield from line
            if any(map(oracle.is_running, line)):
                yield None
            best = max(line, key=oracle.merit)
        if oracle.wanted is None:
            return
        if best == start:
            break
    yield from at_random(oracle)


def bayesian(oracle: Oracle) -> Iterator[Values]:
    """By a Gaussian process's upper confidence bound, after a few trials at random.

    keras-tuner's own climbs a continuous surface, and so proposes the same choices again.
    """
    pool, done = list(at_random(oracle)), [t.hyperparameters.values for t in oracle.completed]
    if len(done) < 5 or not oracle.choices:
        yield from pool
        return
    merits = [oracle.merit(values) for values in done]
    # A running trial counts as average and a ruled-out one as the worst, to lead elsewhere.
    running = [trial.hyperparameters.values for trial in oracle.ongoing_trials.values()]
    known = [*zip(done, merits, strict=True), *((values, np.mean(merits)) for values in running)]
    while pool:
        order = np.argsort(-_upper_bounds(pool, known, oracle.choices), kind="stable")
        best, pool = [pool[i] for i in order[:10]], [pool[i] for i in order[10:]]
        yield from best
        known += [(values, min(merits)) for values in best if oracle.identify(values) is None]


def _upper_bounds(pool: list[Values], known: list[tuple[Values, Any]], choices: Values) -> Any:
    kernel = kernels.Matern(length_scale_bounds=(0.3, 10), nu=2.5) + kernels.WhiteKernel(0.1)
    process = GaussianProcessRegressor(kernel, normalize_y=True)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        process.fit(_points([values for values, _ in known], choices), [m for _, m in known])
    mean, deviation = process.predict(_points(pool, choices), return_std=True)
    return mean + 2 * deviation


def _points(candidates: list[Values], choices: Values) -> np.ndarray:
    """A number becomes its rank, from 0 to 1. Any other choice has an axis of its own."""
    columns = []
    for name, options in choices.items():
        given = np.array([values[name] for values in candidates])
        if isinstance(options[0], str):
            columns += [(given == option) / math.sqrt(2) for option in options]
        else:
            columns.append(np.searchsorted(sorted(options), given) / max(len(options) - 1, 1))
    return np.stack(columns, axis=1)


def hyperband_rungs(number: int, epochs: int) -> set[int]:
    """The epochs after which trial `number` must be among the best so far, or else stop.

    Trials are dealt to Hyperband's brackets in its proportions. A promotion lets the trial go on
    rather than starting another, so no epoch is run twice and no worker waits.
    """
    most = next(s for s in itertools.count() if FACTOR ** (s + 1) > epochs)
    sizes = {s: math.ceil((most + 1) / (s + 1) * FACTOR**s) for s in range(most, -1, -1)}
    deal = [bracket for bracket, size in sizes.items() for _ in range(size)]
    return {math.ceil(epochs / FACTOR**k) for k in range(1, deal[number % len(deal)] + 1)}


ALGORITHMS: dict[str, Algorithm] = {
    "greedy": greedy,
    "random": at_random,
    "grid": grid,
    "bayesian": bayesian,
    "hyperband": at_random,
}

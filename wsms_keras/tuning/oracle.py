"""A keras-tuner Oracle that counts completed trials, and never hands out one twice."""

import itertools
import math
from collections.abc import Hashable
from typing import Any

import keras_tuner as kt
from keras_tuner.engine.trial import Trial, TrialStatus

from wsms_keras.tuning import algorithms
from wsms_keras.tuning.space import Values

PROBES = 100  # If none of this many candidates is allowed, the space counts as empty.


class Oracle(kt.Oracle):
    def __init__(
        self, algorithm: algorithms.Algorithm, objective: Any, wanted: int | None, **kwargs: Any
    ) -> None:
        super().__init__(objective, **kwargs)  # Its max_trials would count failures too.
        self.algorithm, self.wanted = algorithm, wanted

    def identify(self, values: Values) -> Hashable | None:
        """What is equal for candidates that come to the same thing. None rules one out."""
        hp = self.hyperparameters.copy()
        hp.values = {each.name: each.default for each in hp.space} | values
        return frozenset(item for item in hp.values.items() if hp.is_active(item[0]))

    def populate_space(self, trial_id: str) -> dict[str, Any]:
        if len(self.completed) + len(self.ongoing_trials) < (self.wanted or math.inf):
            self._by_identity = {
                self.identify(trial.hyperparameters.values): trial for trial in self.trials.values()
            }
            for values in self.algorithm(self):
                if values is None:
                    break
                identity = self.identify(values)
                if identity is not None and identity not in self._by_identity:
                    return {"status": TrialStatus.RUNNING, "values": dict(values)}
        return self.pause()

    def pause(self) -> dict[str, Any]:
        """There is nothing to hand out, though a trial in progress may change that."""
        return {"status": TrialStatus.IDLE if self.ongoing_trials else TrialStatus.STOPPED}

    @property
    def choices(self) -> dict[str, list[Any]]:
        """Each setting's values, with its default first."""
        space = self.hyperparameters.space
        return {hp.name: list(dict.fromkeys([hp.default, *hp.values])) for hp in space}

    @property
    def completed(self) -> list[Trial]:
        return [trial for trial in self.trials.values() if trial.status == TrialStatus.COMPLETED]

    def first_allowed(self) -> Values | None:
        """The defaults, or else the least value of each setting, or else a random candidate."""
        corners = [{name: pick(c) for name, c in self.choices.items()} for pick in (_first, min)]
        probes = itertools.islice(itertools.chain(corners, algorithms.at_random(self)), PROBES)
        return next((values for values in probes if self.identify(values) is not None), None)

    def is_running(self, values: Values) -> bool:
        return self._by_identity.get(self.identify(values)) in self.ongoing_trials.values()

    def merit(self, values: Values) -> float:
        """More is better. A candidate with no score has the least."""
        trial = self._by_identity.get(self.identify(values))
        if trial is None or trial.status != TrialStatus.COMPLETED:
            return -math.inf
        return trial.score if self.objective.direction == "max" else -trial.score


class GreedyOracle(Oracle):
    """The CiC paper's search, one setting at a time in the order they were declared.

    Give it to `keras_tuner.Tuner`, with any hypermodel.

    Args:
        objective: The metric, as for any keras-tuner oracle.
        max_trials: How many to complete. By default it makes one pass.
        **kwargs: Those of `keras_tuner.Oracle`.

    Example:
        >>> wk.tuning.GreedyOracle("val_loss").objective.direction
        'min'
    """

    def __init__(
        self, objective: Any = "val_accuracy", max_trials: int | None = None, **kwargs: Any
    ) -> None:
        super().__init__(algorithms.greedy, objective, max_trials, **kwargs)


def _first(options: list[Any]) -> Any:
    return options[0]

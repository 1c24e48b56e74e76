"""The oracle of a search that may be killed, or lose a worker, at any moment.

keras-tuner writes its files in place, and lists a finished trial as ongoing until its next save.
Here each file is replaced whole, and each `trial.json` is the one record of its trial.
"""

import copy
import math
import sys
from collections.abc import Hashable
from typing import Any

import keras_tuner as kt
from keras_tuner.engine.trial import Trial, TrialStatus

from wsms_keras import files, job_folder
from wsms_keras.errors import InputError
from wsms_keras.graph.cost import Cost
from wsms_keras.tuning import algorithms
from wsms_keras.tuning.job import BY_EPOCH, Job
from wsms_keras.tuning.oracle import Oracle
from wsms_keras.tuning.space import Values, as_text

FAILURES_IN_A_ROW = 10  # After this many, the search stops.
DEATHS_OF_A_TRIAL = 2  # A trial fails once this many workers have died while running it.
REFUSALS_SHOWN = 5


class Ledger(Oracle):
    def __init__(self, job: Job, algorithm: str, wanted: int | None, verbose: bool) -> None:
        hp = kt.HyperParameters()
        job.space.declare(hp)
        super().__init__(
            algorithms.ALGORITHMS[algorithm],
            kt.Objective(job.objective, "max"),
            wanted,
            hyperparameters=hp,
            seed=job.seed + 1,  # keras-tuner takes 0 for no seed.
            max_consecutive_failed_trials=sys.maxsize,
        )
        self.job, self.stops_early, self.is_verbose = job, algorithm == "hyperband", verbose
        self.verbose = 0  # keras-tuner's own output
        self._failures = 0
        self.gave_up = False
        self.ruled_out: list[str] = []
        self._vetted: dict[frozenset[Any], tuple[str, Cost] | None] = {}
        self._set_project_dir(str(job.folder.parent), job.folder.name)

    @property
    def ranked(self) -> list[Trial]:
        return sorted(self.completed, key=lambda trial: (-trial.score, trial.trial_id))

    def identify(self, values: Values) -> Hashable | None:
        vetted = self._vet(values)
        return vetted and vetted[0]

    def populate_space(self, trial_id: str) -> dict[str, Any]:
        answer = super().populate_space(trial_id)
        self.gave_up = self._failures >= FAILURES_IN_A_ROW and "values" in answer
        return self.pause() if self.gave_up else answer

    def is_over(self) -> bool:
        return not self._retry_queue and self.populate_space("")["status"] == TrialStatus.STOPPED

    def create_trial(self, tuner_id: str) -> Trial:
        for worker, trial in list(self.ongoing_trials.items()):
            if worker != tuner_id and not job_folder.is_held(self.job.lock_of(worker)):
                self._take_back(worker, trial)
        trial = super().create_trial(tuner_id)
        if trial.status == TrialStatus.STOPPED:
            # The chief exits only when every worker has finished, so drop workers that have died.
            self.tuner_ids.clear()
        return trial

    def update_trial(self, trial_id: str, metrics: Any, step: int = 0) -> Trial:
        trial = self.trials[trial_id]
        for name, value in metrics.items():  # Rounded, as they come from a worker in float32.
            self._note(trial, name, round(value, 6), step)
        self._save_trial(trial)
        answer = copy.copy(trial)
        if self.stops_early and self._falls_behind(trial, step):
            answer.status = TrialStatus.STOPPED
        return answer

    def end_trial(self, trial: Trial) -> None:
        kept = self.trials[trial.trial_id]
        kept.status, kept.message = trial.status, None
        self._failures = self._failures + 1 if trial.status == TrialStatus.FAILED else 0
        if trial.status == TrialStatus.FAILED:
            kept.message = self.job.error_of(trial).read_text(encoding="utf-8")
        elif vetted := self._vet(kept.hyperparameters.values):
            for name, count in vetted[1]._asdict().items():
                self._note(kept, name, count)
        super().end_trial(kept)
        self._drop_beaten_models()
        outcome = cause_of(kept) if kept.message else f"{kept.score:.2%}"
        count = f"{len(self.completed)}" + (f"/{self.wanted}" if self.wanted else "")
        self._say(f"Trial {kept.trial_id} ({count} done)", kept.hyperparameters.values, outcome)

    def save(self) -> None:
        files.write_json(self.job.folder / "oracle.json", self.get_state())

    def reload(self) -> None:
        paths = sorted(self.job.folder.glob("trial_*/trial.json"))
        trials = [Trial.from_state(files.read_json(path)) for path in paths]
        for number, trial in enumerate(trials):  # keras-tuner would give a number twice.
            if int(trial.trial_id) != number:
                raise InputError(
                    f"{self.job.folder} lacks trial_{number:04}. Put it back, or start another."
                )
        if all(trial.status == TrialStatus.FAILED for trial in trials):
            while trials:  # The cause may have lain outside the search, and be fixed by now.
                files.remove(self.job.run_of(trials.pop()).parent)
        self.trials = {trial.trial_id: trial for trial in trials}
        ended = TrialStatus.COMPLETED, TrialStatus.FAILED
        self.start_order = list(self.trials)
        self.end_order = [trial.trial_id for trial in trials if trial.status in ended]
        self._retry_queue = [t.trial_id for t in reversed(trials) if t.status not in ended]
        self._drop_beaten_models()

    def _save_trial(self, trial: Trial) -> None:
        files.write_json(self.job.run_of(trial).with_name("trial.json"), trial.get_state())

    def _vet(self, values: Values) -> tuple[str, Cost] | None:
        key = frozenset(values.items())
        if key not in self._vetted:
            try:
                self._vetted[key] = self.job.vet(self.job.space.decode(values))
            except (TypeError, ValueError) as error:
                self._vetted[key] = None
                self.ruled_out.append(str(error))
                if (count := len(self.ruled_out)) <= REFUSALS_SHOWN or count % 25 == 0:
                    self._say(f"Ruled out ({count} so far)", values, str(error))
        return self._vetted[key]

    def _take_back(self, worker: str, trial: Trial) -> None:
        self._run_times[trial.trial_id] += 1
        if self._run_times[trial.trial_id] < DEATHS_OF_A_TRIAL:
            del self.ongoing_trials[worker]
            self._retry_queue.append(trial.trial_id)
            return
        message = f"{DEATHS_OF_A_TRIAL} workers died in this trial, perhaps for lack of memory."
        self.job.error_of(trial).write_text(message, encoding="utf-8")
        trial.status = TrialStatus.FAILED
        self.end_trial(trial)

    def _falls_behind(self, trial: Trial, epoch: int) -> bool:
        if epoch not in algorithms.hyperband_rungs(int(trial.trial_id), self.job.epochs):
            return False
        at_rung = {
            each.trial_id: seen.mean()
            for each in self.trials.values()
            if each.metrics.exists(BY_EPOCH)
            for seen in each.metrics.get_history(BY_EPOCH)
            if seen.step == epoch
        }
        ahead = sum(accuracy > at_rung[trial.trial_id] for accuracy in at_rung.values())
        return ahead >= math.ceil(len(at_rung) / algorithms.FACTOR)

    def _drop_beaten_models(self) -> None:
        for trial in {self.trials[each] for each in self.end_order} - set(self.ranked[:1]):
            files.remove(self.job.run_of(trial))

    def _note(self, trial: Trial, name: str, value: float, step: int = 0) -> None:
        if not trial.metrics.exists(name):
            trial.metrics.register(name, "max")
        trial.metrics.update(name, value, step)

    def _say(self, what: str, values: Values, outcome: str) -> None:
        if self.is_verbose:
            settings = " ".join(f"{name}={as_text(value)}" for name, value in values.items())
            print(f"{what}  {settings}  {outcome}", file=sys.stderr)


def cause_of(trial: Trial) -> str:
    """The first line of the error that ended a trial."""
    return trial.message.partition("\n")[0] if trial.message else ""

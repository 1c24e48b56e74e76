"""A logistic regression, with its L2 penalty chosen by cross-validation over whole groups."""

import functools
from dataclasses import dataclass, replace

import numpy as np
from scipy import optimize, special
from threadpoolctl import ThreadpoolController

PENALTIES = (1e-1, 3e-2, 1e-2, 3e-3, 1e-3, 3e-4, 1e-4, 3e-5, 1e-5, 3e-6, 1e-6)
FOLDS = 5
MOST_WORK = 2e8  # pictures × features × classes, past which fewer of the folds are scored


@dataclass(frozen=True, eq=False)
class Problem:
    """`x` is centred and has unit length on average, so that one list of penalties serves."""

    x: np.ndarray  # (pictures, features)
    truth: np.ndarray  # (pictures, classes), as flags
    weights: np.ndarray  # for each picture
    prior: np.ndarray  # (features + 1, classes): what the penalty pulls toward, the bias last
    multi_label: bool

    def subset(self, chosen: np.ndarray) -> "Problem":
        return replace(
            self, x=self.x[chosen], truth=self.truth[chosen], weights=self.weights[chosen]
        )

    def solve(self, penalty: float, start: np.ndarray | None = None) -> np.ndarray:
        def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
            head = flat.reshape(self.prior.shape)
            losses, errors = self._losses(head)
            errors *= self.weights[:, None] / self.weights.sum()
            # A slight pull on the bias too, or that of a class with no pictures would never settle.
            pull = penalty * (head - self.prior) * np.r_[np.ones(len(head) - 1), 0.01][:, None]
            gradient = np.vstack([self.x.T @ errors, errors.sum(axis=0)]) + pull
            loss = np.average(losses, weights=self.weights) + (pull * (head - self.prior)).sum() / 2
            return loss, gradient.ravel()

        first = (self.prior if start is None else start).ravel()
        options = {"maxiter": 200, "ftol": 1e-6}
        # NumPy and SciPy each have a pool of threads, and on small steps the two fight for cores.
        with _threads().limit(limits=1 if self.x.size * len(self.prior[0]) < 1e8 else None):
            found = optimize.minimize(
                objective, first, jac=True, method="L-BFGS-B", options=options
            )
        return found.x.reshape(self.prior.shape)

    def check(self, head: np.ndarray) -> np.ndarray:
        """The weighted sums of the loss, of the right answers, and of 1."""
        scores = self._scores(head)
        if self.multi_label:
            right = ((scores > 0) == self.truth).all(axis=1)
        else:
            right = self.truth[np.arange(len(scores)), scores.argmax(axis=1)]
        return np.stack([self._losses(head)[0], right, np.ones(len(right))]) @ self.weights

    def _scores(self, head: np.ndarray) -> np.ndarray:
        return self.x @ head[:-1].astype("float32") + head[-1].astype("float32")

    def _losses(self, head: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each picture's loss, and its gradient with respect to the scores."""
        scores = self._scores(head)
        if self.multi_label:
            totals, chances = np.logaddexp(0, scores).sum(axis=1), special.expit(scores)
        else:
            top = scores.max(axis=1, keepdims=True)
            sums = (chances := np.exp(scores - top)).sum(axis=1, keepdims=True)
            totals, chances = (top + np.log(sums))[:, 0], chances / sums
        return (totals - (scores * self.truth).sum(axis=1)).astype(float), chances - self.truth


@dataclass(frozen=True)
class Choice:
    penalty: float
    loss: float  # cross-validated, as the accuracy is
    accuracy: float


def cross_validated(problem: Problem, groups: np.ndarray, scored: np.ndarray) -> Choice:
    """Weaken the penalty until the loss rises. Only the pictures in `scored` are held out."""
    folds = _folds(problem, groups, scored)
    count = int(np.clip(MOST_WORK * FOLDS // (problem.x.size * problem.truth.shape[1]), 1, FOLDS))
    held = [folds == k for k in range(count) if 0 < (folds == k).sum() < len(folds)]
    if not held:
        return Choice(PENALTIES[len(PENALTIES) // 2], np.nan, np.nan)
    heads, choices = [problem.prior] * len(held), list[Choice]()
    for penalty in PENALTIES:
        heads = [
            problem.subset(~h).solve(penalty, head) for h, head in zip(held, heads, strict=True)
        ]
        checks = [problem.subset(h).check(head) for h, head in zip(held, heads, strict=True)]
        loss, right, total = np.sum(checks, axis=0)
        choices.append(Choice(penalty, float(loss / total), float(right / total)))
        if len(choices) > 1 and choices[-1].loss > choices[-2].loss:
            break
    return min(choices, key=lambda choice: choice.loss)


def _folds(problem: Problem, groups: np.ndarray, scored: np.ndarray) -> np.ndarray:
    """Deal the groups out class by class. One that is its class's only group stays in training."""
    _, first, members = np.unique(groups, return_index=True, return_inverse=True)
    classes = problem.truth[first].argmax(axis=1)
    order = np.lexsort((np.random.default_rng(0).random(len(first)), classes))
    folds = np.empty(len(first), int)
    folds[order] = np.arange(len(first)) % FOLDS
    is_alone = np.bincount(classes)[classes] < 2
    folds[is_alone | np.isin(np.arange(len(first)), members[~scored])] = -1
    return folds[members]


@functools.cache
def _threads() -> ThreadpoolController:
    return ThreadpoolController()

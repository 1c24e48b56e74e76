"""The last steps of every run: calibrating its probabilities, and fitting the test for `known`."""

import keras
import numpy as np
from scipy import optimize, special

from wsms_keras.card import Familiar, head_of
from wsms_keras.evaluation.known import encoded
from wsms_keras.layers.likeness import likeness
from wsms_keras.training.prototypes import prototypes_of
from wsms_keras.transforms.focusing import LEAST_PROTOTYPES

# The prior's deviation, for the logarithm of the factor. With no mistake in validation, the
# likelihood alone would drive every probability to 0 or 1.
FACTOR_PRIOR = 0.7


def inverse_temperature(probabilities: np.ndarray, truth: np.ndarray, apart: bool) -> float:
    """The factor for the logits that fits best: one over the temperature (Guo et al., 2017)."""
    p = probabilities.astype(float).clip(1e-12, 1 - 1e-7)
    logits = special.logit(p) if apart else np.log(p)

    def cost(log_factor: float) -> float:
        scaled = logits * np.exp(log_factor)
        totals = np.logaddexp(0, scaled) if apart else special.logsumexp(scaled, axis=1)
        return totals.sum() - scaled[truth].sum() + (log_factor / FACTOR_PRIOR) ** 2 / 2

    return float(np.exp(optimize.minimize_scalar(cost, bounds=(-2, 2), method="bounded").x))


def scale_logits(model: keras.Model, factor: float) -> None:
    """Scale the last layer, so that the model itself gives the calibrated probabilities."""
    for weight in head_of(model).weights:
        if weight.name in ("kernel", "bias", "gamma", "beta"):
            weight.assign(weight * factor)


def familiar_of(train: np.ndarray, truth: np.ndarray, validation: np.ndarray) -> Familiar | None:
    """From the features of both splits. None if there are too few pictures to average."""
    classes = truth.argmax(axis=1) if (truth.sum(axis=1) == 1).all() else None
    if not len(prototypes := prototypes_of(train, classes, LEAST_PROTOTYPES)):
        return None
    return with_percentiles(encoded(prototypes), np.array(likeness(validation, prototypes)))


def with_percentiles(prototypes: str, likenesses: np.ndarray) -> Familiar:
    # By this method, the share of new pictures that pass is right on average however few these are.
    percentiles = np.percentile(likenesses, np.arange(101), method="weibull")
    return Familiar(prototypes, tuple(percentiles.round(5).tolist()))

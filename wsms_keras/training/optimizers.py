"""A recipe's optimiser and learning rate."""

import itertools
import math
from typing import Any

import keras
from keras import ops

from wsms_keras.training.recipes import Recipe


def optimizer_for(recipe: Recipe, steps: int) -> keras.Optimizer:
    optimizer = _unscaled(recipe, steps)
    return LossScale(optimizer) if recipe.precision == "mixed_float16" else optimizer


def schedule_of(optimizer: keras.Optimizer) -> "Piecewise":
    return getattr(optimizer, "inner_optimizer", optimizer).schedule


def _unscaled(recipe: Recipe, steps: int) -> keras.Optimizer:
    assert recipe.learning_rate
    rate = Piecewise(recipe.learning_rate, [(t * steps, share) for t, share in recipe.schedule])
    if recipe.optimizer == "sgd":
        return L2SGD(recipe.weight_decay, learning_rate=rate, momentum=recipe.momentum)
    common: dict[str, Any] = {
        "learning_rate": rate,
        "weight_decay": recipe.weight_decay,
        "beta_1": recipe.momentum,
    }
    if recipe.optimizer == "muon":
        optimizer = Muon(recipe.relative_steps, **common)
    else:
        optimizer = AdamW(**common)
    optimizer.exclude_from_weight_decay(var_names=["gamma", "beta", "bias"])
    return optimizer


class Piecewise(keras.optimizers.schedules.LearningRateSchedule):
    """Straight lines through (step, share of `peak`). Two points at one step make a jump."""

    def __init__(self, peak: float, points: list[tuple[float, float]]) -> None:
        self.peak, self.points = peak, points
        self.fixed: Any = -1.0  # a rate in place of all this, unless it is negative

    def __call__(self, step: Any) -> Any:
        step, share = ops.cast(step, "float32"), ops.convert_to_tensor(self.points[0][1], "float32")
        for (start, before), (end, after) in itertools.pairwise(self.points):
            progress = ops.clip((step - start) / (end - start), 0, 1) if end > start else 1.0
            share = ops.where(step >= start, before * (1 - progress) + after * progress, share)
        fixed = ops.convert_to_tensor(self.fixed)
        return ops.where(fixed >= 0, fixed, self.peak * share)


class SettableRate(keras.Optimizer):
    """Lets a callback such as `ReduceLROnPlateau` set the rate, which then stays where it is put.

    Keras refuses that for any optimiser that has a schedule.
    """

    def __init__(self, learning_rate: Piecewise, **kwargs: Any) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        self.schedule = learning_rate
        learning_rate.fixed = self.add_variable((), keras.initializers.Constant(-1), "float32")

    @property
    def learning_rate(self) -> Any:
        return super().learning_rate

    @learning_rate.setter
    def learning_rate(self, rate: float) -> None:
        self.schedule.fixed.assign(rate)


class LossScale(keras.optimizers.LossScaleOptimizer):
    """Skips a step on every replica if it overflowed on any. Keras looks at the first alone."""

    def apply(self, grads: list[Any], trainable_variables: Any = None) -> None:
        if keras.backend.backend() == "tensorflow":
            import tensorflow as tf

            if tf.distribute.has_strategy():
                # 0, or NaN if any replica has overflowed, which one gradient then carries.
                own = ops.where(self.check_finite(grads), 0.0, math.nan)
                shared = tf.distribute.get_replica_context().all_reduce("SUM", own)
                first = next(i for i, gradient in enumerate(grads) if gradient is not None)
                grads = [*grads[:first], grads[first] + shared, *grads[first + 1 :]]
        super().apply(grads, trainable_variables)


class AdamW(SettableRate, keras.optimizers.AdamW):
    pass


class L2SGD(SettableRate, keras.optimizers.SGD):
    """Torch's SGD, which the papers use: the decay joins the gradient, and so gains momentum.

    Keras's `weight_decay` bypasses the momentum, which makes it about ten times weaker.
    """

    def __init__(self, l2: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.l2 = l2

    def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
        super().update_step(gradient + self.l2 * variable, variable, learning_rate)


def orthogonalised(matrix: Any, steps: int = 3) -> Any:
    """`matrix` with its singular values pushed toward 1, so that no direction dominates a step.

    This is the Newton–Schulz iteration with the coefficients of Jordan et al. (2024), "Muon: an
    optimizer for hidden layers in neural networks". Each step maps a singular value s to
    a·s + b·s³ + c·s⁵, which lifts small ones quickly and does not quite converge.
    """
    a, b, c = 3.4445, -4.7750, 2.0315
    is_tall = matrix.shape[0] > matrix.shape[1]  # Its transpose then has the smaller Gram matrix.
    x = (ops.transpose(matrix) if is_tall else matrix) / (ops.sqrt(ops.sum(matrix * matrix)) + 1e-7)
    for _ in range(steps):
        gram = x @ ops.transpose(x)
        x = a * x + (b * gram + c * gram @ gram) @ x
    return ops.transpose(x) if is_tall else x


class Muon(AdamW):
    """Orthogonalised momentum (Jordan et al., 2024) for convolutions, and AdamW for the rest.

    Keras's own Muon leaves out every kernel that is not a matrix.
    """

    # timm's ResNets have weights of this size. Those of keras.applications are ten times smaller,
    # and the same step would wreck them.
    FULL_STEP_FROM = 0.2

    def __init__(self, relative_steps: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.relative_steps = relative_steps

    def build(self, variables: list[Any]) -> None:
        super().build(variables)
        self._classifier_from = len(variables) - 2  # Its kernel and bias may start at zero.

    def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
        index = self._get_variable_index(variable)
        if self.relative_steps and index < self._classifier_from:
            size = ops.sqrt(ops.mean(ops.square(variable)))
            learning_rate = learning_rate * ops.clip(size / self.FULL_STEP_FROM, 0.03, 1)
        if len(variable.shape) != 4 or variable.shape[3] < 4:
            super().update_step(gradient, variable, learning_rate)
            return
        velocity = self._momentums[index]
        self.assign(velocity, self.beta_1 * velocity + gradient)
        x = ops.reshape(gradient + self.beta_1 * velocity, (-1, variable.shape[3]))
        # At this size the step is as large as AdamW's, so one rate serves both.
        x = orthogonalised(x) * 0.2 * math.sqrt(max(x.shape))
        self.assign_sub(variable, ops.cast(learning_rate, x.dtype) * ops.reshape(x, variable.shape))

"""A recipe's optimiser and learning rate."""

import itertools
import math
from typing import Any, NamedTuple

import keras
from keras import ops

from wsms_keras.training import muon
from wsms_keras.training.recipes import Recipe

NOT_DECAYED = ("gamma", "beta", "bias")


def optimizer_for(recipe: Recipe, steps: int, step_cost: float = math.inf) -> keras.Optimizer:
    """With `step_cost`, the multiplications in a step's two passes, Muon keeps to a share of it."""
    optimizer = _unscaled(recipe, steps, step_cost)
    return LossScale(optimizer) if recipe.precision == "mixed_float16" else optimizer


def schedule_of(optimizer: keras.Optimizer) -> "Piecewise":
    return getattr(optimizer, "inner_optimizer", optimizer).schedule


def _unscaled(recipe: Recipe, steps: int, step_cost: float) -> keras.Optimizer:
    assert recipe.learning_rate
    rate = Piecewise(recipe.learning_rate, [(t * steps, share) for t, share in recipe.schedule])
    if recipe.optimizer == "sgd":
        return L2SGD(recipe.weight_decay, learning_rate=rate, momentum=recipe.momentum)
    common: dict[str, Any] = {"learning_rate": rate, "beta_1": recipe.momentum}
    if recipe.optimizer == "muon":
        return Muon(recipe.weight_decay, recipe.relative_steps, step_cost, **common)
    return AdamW(recipe.weight_decay, **common)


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


class L2SGD(SettableRate, keras.optimizers.SGD):
    """Torch's SGD, which the papers use: the decay joins the gradient, and so gains momentum.

    Keras's `weight_decay` bypasses the momentum, which makes it about ten times weaker.
    """

    def __init__(self, l2: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.l2 = l2

    def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
        super().update_step(gradient + self.l2 * variable, variable, learning_rate)


class Step(NamedTuple):
    """The scalars that every variable's update needs."""

    rate: Any
    adam_rate: Any  # with the correction for moments that start at zero
    decay: Any
    constants: tuple[Any, ...]  # zero, the two betas and epsilon


class AdamW(SettableRate, keras.optimizers.Adam):
    """Keras's AdamW, as one fused operation for each variable under TensorFlow.

    Keras's takes about thirty, which are most of the time that the first step takes.
    """

    def __init__(self, decay: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.decay = decay

    def build(self, variables: list[Any]) -> None:
        super().build(variables)
        self._decays = [not any(word in v.name for word in NOT_DECAYED) for v in variables]

    def _backend_update_step(self, grads: Any, variables: Any, learning_rate: Any) -> None:
        number, rate = self.iterations + 1, ops.cast(learning_rate, "float32")
        constants = tuple(
            ops.array(x, "float32") for x in (0, self.beta_1, self.beta_2, self.epsilon)
        )
        first, second = (1 - ops.power(x, ops.cast(number, "float32")) for x in constants[1:3])
        step = Step(rate, rate * ops.sqrt(second) / first, rate * self.decay, constants)
        super()._backend_update_step(grads, variables, step)

    def update_step(self, gradient: Any, variable: Any, step: Step) -> None:
        index = self._get_variable_index(variable)
        if self._decays[index] and self.decay:
            self.assign_sub(variable, variable * step.decay)
        mean, square = self._momentums[index], self._velocities[index]
        rate, (zero, beta_1, beta_2, epsilon) = (
            self._scaled(step.adam_rate, variable, index),
            step.constants,
        )
        if keras.backend.backend() == "tensorflow":
            import tensorflow as tf

            tf.raw_ops.ResourceApplyAdam(
                var=variable.handle,
                m=mean.value.handle,
                v=square.value.handle,
                beta1_power=zero,
                beta2_power=zero,
                lr=rate,
                beta1=beta_1,
                beta2=beta_2,
                epsilon=epsilon,
                grad=gradient,
            )
            return
        self.assign_add(mean, (gradient - mean) * (1 - beta_1))
        self.assign_add(square, (ops.square(gradient) - square) * (1 - beta_2))
        self.assign_sub(variable, mean * rate / (ops.sqrt(square) + epsilon))

    def _scaled(self, rate: Any, weights: Any, index: int) -> Any:
        return rate


class Muon(AdamW):
    """Orthogonalised momentum (Jordan et al., 2024) for convolutions, and AdamW for the rest.

    Keras's own Muon leaves out every kernel that is not a matrix.
    """

    # timm's ResNets have weights of this size. Those of keras.applications are ten times smaller,
    # and the same step would wreck them.
    FULL_STEP_FROM = 0.2

    def __init__(self, decay: float, relative_steps: bool, step_cost: float, **kwargs: Any) -> None:
        super().__init__(decay, **kwargs)
        self.relative_steps, self.step_cost = relative_steps, step_cost

    def build(self, variables: list[Any]) -> None:
        super().build(variables)
        self._classifier_from = len(variables) - 2  # Its kernel and bias may start at zero.
        self._blocks = muon.blocks_for([v.shape for v in variables], self.step_cost)

    def update_step(self, gradient: Any, variable: Any, step: Step) -> None:
        index = self._get_variable_index(variable)
        if not (blocks := self._blocks[index]):
            super().update_step(gradient, variable, step)
            return
        decayed, beta = variable * (1 - step.decay), step.constants[1]
        velocity = beta * self._momentums[index] + gradient
        self.assign(self._momentums[index], velocity)
        rate = self._scaled(step.rate, decayed, index)
        self.assign(variable, decayed - muon.step_along(gradient + beta * velocity, rate, blocks))

    def _scaled(self, rate: Any, weights: Any, index: int) -> Any:
        if not self.relative_steps or index >= self._classifier_from:
            return rate
        return rate * ops.clip(
            ops.sqrt(ops.mean(ops.square(weights))) / self.FULL_STEP_FROM, 0.03, 1
        )

"""The arithmetic of Muon (Jordan et al., 2024, "Muon: an optimizer for hidden layers")."""

import math
from collections.abc import Sequence
from typing import Any

from keras import ops

COEFFICIENTS = (3.4445, -4.7750, 2.0315)
MOST_COST = 0.05  # beside the multiplications of the forward and backward passes
NEGLIGIBLE = 3e8  # multiplications, which take a few milliseconds
LONGEST_PERIOD = 8  # Momentum remembers about ten steps, so a longer one would waste gradients.


def step_along(direction: Any, rate: Any, iterations: int = 3) -> Any:
    """A kernel's `direction` with its singular values pushed toward 1, so that none dominates.

    Each Newton–Schulz iteration maps a singular value s to a·s + b·s³ + c·s⁵, which lifts small
    ones quickly and does not quite converge. That is X ← p(XXᵀ)·X, so all of them can be worked
    out on the small square matrix XXᵀ and applied to X once. The result is as large as AdamW's
    step at the same `rate`.
    """
    a, b, c = COEFFICIENTS
    x = ops.reshape(direction, (-1, direction.shape[-1]))
    is_tall, identity = x.shape[0] > x.shape[1], ops.eye(min(x.shape))
    gram = ops.transpose(x) @ x if is_tall else x @ ops.transpose(x)
    norm = ops.sqrt(ops.sum(gram * identity)) + 1e-7
    gram, total, linear = gram / (norm * norm), None, a * identity
    for i in range(iterations):
        factor = linear + b * gram + c * (gram @ gram)
        total = factor if total is None else factor @ total
        gram = factor @ gram @ factor if i < iterations - 1 else None
    total = total * (rate * (0.2 * math.sqrt(max(x.shape))) / norm)
    return ops.reshape(x @ total if is_tall else total @ x, direction.shape)


def periods(shapes: Sequence[Sequence[int]], step_cost: float) -> list[int]:
    """Once in how many steps each variable moves, or 0 if it is no convolution's kernel.

    `step_along` costs the same whatever the batch and the picture, so on small ones a wide kernel
    can cost more than the rest of the step. Such a kernel gathers momentum at every step, and
    moves less often and as much further.
    """
    sides = [
        sorted((math.prod(shape[:3]), shape[3])) if len(shape) == 4 and shape[3] >= 4 else (0, 0)
        for shape in shapes
    ]
    costs = [2 * short**2 * long + 9 * short**3 for short, long in sides]
    budget = max(MOST_COST * step_cost, NEGLIGIBLE)
    for width in 2**20, 256, 128, 64:  # Kernels up to this wide move at every step.
        chosen = [min(math.ceil(short / width), LONGEST_PERIOD) for short, _ in sides]
        if sum(cost / n for cost, n in zip(costs, chosen, strict=True) if n) <= budget:
            break
    return chosen

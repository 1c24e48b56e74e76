"""The arithmetic of Muon (Jordan et al., 2024, "Muon: an optimizer for hidden layers")."""

import math
from collections.abc import Sequence
from typing import Any

from keras import ops

COEFFICIENTS = (3.4445, -4.7750, 2.0315)
MOST_COST = 0.05  # beside the multiplications of the forward and backward passes
NEGLIGIBLE = 3e8  # multiplications, which take a few milliseconds
WIDTHS = (math.inf, 256, 128, 64)  # of a block. The first that is cheap enough is taken.


def step_along(direction: Any, rate: Any, blocks: int = 1, iterations: int = 3) -> Any:
    """A kernel's `direction` with its singular values pushed toward 1, so that none dominates.

    Each Newton–Schulz iteration maps a singular value s to a·s + b·s³ + c·s⁵, which lifts small
    ones quickly and does not quite converge. That is X ← X·p(XᵀX), so all of them can be worked
    out on the small square matrix XᵀX and applied to X once. The output channels are divided into
    `blocks`, each of which is such an X. The result is as large as AdamW's step at the same `rate`.
    """
    a, b, c = COEFFICIENTS
    x = ops.swapaxes(ops.reshape(direction, (-1, blocks, direction.shape[-1] // blocks)), 0, 1)
    short, long = sorted(x.shape[1:])
    is_tall, identity = x.shape[1] == long, ops.eye(short)
    gram = ops.swapaxes(x, 1, 2) @ x if is_tall else x @ ops.swapaxes(x, 1, 2)
    norm = ops.sqrt(ops.sum(gram * identity, (1, 2), keepdims=True)) + 1e-7
    gram, total, linear = gram / (norm * norm), None, a * identity
    for i in range(iterations):
        factor = linear + b * gram + c * (gram @ gram)
        total = factor if total is None else factor @ total
        gram = factor @ gram @ factor if i < iterations - 1 else None
    total = total * (rate * (0.2 * math.sqrt(long)) / norm)
    return ops.reshape(ops.swapaxes(x @ total if is_tall else total @ x, 0, 1), direction.shape)


def blocks_for(shapes: Sequence[Sequence[int]], step_cost: float) -> list[int]:
    """For each variable its number of blocks, or 0 if it is no convolution's kernel.

    `step_along` costs the same whatever the batch and the picture, so on small ones a wide kernel
    can cost more than the rest of the step. In n blocks it costs about 1/n as much.
    """
    matrices = [(math.prod(x[:3]), x[3]) if len(x) == 4 and x[3] >= 4 else None for x in shapes]
    for width in WIDTHS:
        counts = [_count(*matrix, width) if matrix else 0 for matrix in matrices]
        pairs = ((matrix, n) for matrix, n in zip(matrices, counts, strict=True) if matrix)
        cost = sum(n * _cost(rows, columns // n) for (rows, columns), n in pairs)
        if cost <= max(MOST_COST * step_cost, NEGLIGIBLE):
            break
    return counts


def _count(rows: int, columns: int, width: float) -> int:
    """The fewest equal blocks that are no wider than `width`, nor under a quarter of it."""
    if min(rows, columns) <= width:
        return 1
    fewest = math.ceil(columns / width)
    return next((n for n in range(fewest, 4 * fewest) if columns % n == 0), 1)


def _cost(rows: int, columns: int) -> int:
    short, long = sorted((rows, columns))
    return 2 * short**2 * long + 9 * short**3

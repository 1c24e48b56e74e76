import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import wsms_keras as wk
from wsms_keras.training import muon
from wsms_keras.training.optimizers import optimizer_for


def test_weight_decay_is_true_l2():
    ours, theirs = keras.Variable([1.0, -2.0]), keras.Variable([1.0, -2.0])
    optimizer = optimizer_for(wk.RECIPES["densenet"].but(weight_decay=0.1), steps=1000)
    plain = keras.optimizers.SGD(0.1, momentum=0.9)
    for _ in range(5):
        optimizer.apply([keras.ops.ones(2)], [ours])
        plain.apply([1 + 0.1 * theirs], [theirs])
    np.testing.assert_allclose(ours.numpy(), theirs.numpy(), rtol=1e-6)


def test_fine_tuning_moves_small_weights_by_the_same_share_as_large_ones():
    kernel = np.random.default_rng(0).normal(size=(3, 3, 8, 8)).astype("float32")
    variables = [keras.Variable(kernel * size) for size in (0.2, 0.02, 0, 0)]
    optimizer = optimizer_for(wk.RECIPES["finetune"].but(weight_decay=0), steps=1)
    optimizer.apply([keras.ops.array(kernel[::-1].copy())] * 4, variables)
    large, small, blank, _ = (v.numpy() for v in variables)
    assert np.std(large / 0.2 - kernel) == pytest.approx(np.std(small / 0.02 - kernel), rel=0.1)
    assert blank.std() == pytest.approx(np.std(large - 0.2 * kernel), rel=0.3)


def test_adamw_is_kerases():
    rng = np.random.default_rng(0)
    ours, theirs = ([keras.Variable([1.0, -2.0], name=x) for x in ("kernel", "bias")] for _ in "ab")
    optimizer = optimizer_for(wk.Recipe(optimizer="adamw", schedule=((0, 1),)), steps=10)
    stock = keras.optimizers.AdamW(0.03, weight_decay=0.05)
    stock.exclude_from_weight_decay(var_names=["bias"])
    for gradients in rng.normal(size=(5, 2, 2)).astype("float32"):
        optimizer.apply(list(map(keras.ops.array, gradients)), ours)
        stock.apply(list(map(keras.ops.array, gradients)), theirs)
    np.testing.assert_allclose([x.numpy() for x in ours], [x.numpy() for x in theirs], rtol=1e-5)


def orthogonalised(matrix):
    u, s, vt = np.linalg.svd(matrix / np.linalg.norm(matrix), full_matrices=False)
    for _ in range(3):
        s = 3.4445 * s - 4.7750 * s**3 + 2.0315 * s**5
    return 0.2 * max(matrix.shape) ** 0.5 * (u * s) @ vt


@pytest.mark.parametrize(
    ("shape", "blocks"), [((3, 3, 4, 8), 1), ((1, 1, 4, 16), 1), ((3, 3, 16, 128), 2)]
)
def test_muons_update_against_the_singular_values(shape, blocks, monkeypatch):
    monkeypatch.setattr(muon, "NEGLIGIBLE", 0)
    rng = np.random.default_rng(0)
    expected, velocity = rng.normal(size=shape), 0
    variable = keras.Variable(expected.astype("float32"), name="kernel")
    optimizer = optimizer_for(wk.Recipe(schedule=((0, 1),)), steps=10, step_cost=0)
    for gradient in rng.normal(size=(3, *shape)):
        optimizer.apply([keras.ops.array(gradient, "float32")], [variable])
        velocity = 0.9 * velocity + gradient
        matrix = (gradient + 0.9 * velocity).reshape(-1, shape[3])
        step = np.hstack([orthogonalised(block) for block in np.hsplit(matrix, blocks)])
        expected = expected * (1 - 0.03 * 0.05) - 0.03 * step.reshape(shape)
    np.testing.assert_allclose(variable.numpy(), expected, atol=1e-5)


@given(st.integers(1, 40), st.integers(4, 40), st.integers(0, 3), st.integers(-20, 10))
def test_muons_step_is_bounded_at_any_rank_and_scale(rows, columns, rank, exponent):
    rng = np.random.default_rng(0)
    direction = rng.normal(size=(rows, rank)) @ rng.normal(size=(rank, columns)) * 10.0**exponent
    step = muon.step_along(keras.ops.array(direction, "float32"), rate=1.0).numpy()
    assert np.linalg.norm(step, 2) <= 1.25 * 0.2 * max(rows, columns) ** 0.5


def test_only_wide_kernels_are_divided_and_only_where_the_step_is_cheap():
    shapes = [(3, 3, 64, 64), (64,), (3, 3, 256, 222), (3, 3, 512, 512), (3, 3, 64, 257), (512, 10)]
    assert muon.blocks_for(shapes, step_cost=1e12) == [1, 0, 1, 1, 1, 0]
    assert muon.blocks_for(shapes, step_cost=1e9) == [1, 0, 6, 8, 1, 0]

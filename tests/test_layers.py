import itertools
import re

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers import as_if_trained, assert_same_weights, python
from wsms_keras import runtime
from wsms_keras.graph import avx2
from wsms_keras.layers import BatchNormalization, ChannelConv, JointBatchNormalization, Preprocess

sides = st.integers(1, 7)


def by_the_formula(x, kernel, dy):
    """The output, and the gradients of the input and the kernel, a term at a time."""
    (_, height, width, channels), (n, _, length, columns) = x.shape, kernel.shape
    y, dx, dk = np.zeros(dy.shape), np.zeros(x.shape), np.zeros(kernel.shape)
    ranges = map(range, (height, width, channels - length + 1, n, n, length))
    for h, w, c, i, j, offset in itertools.product(*ranges):
        row, column, tap = h + i - n // 2, w + j - n // 2, (i, j, offset, c % columns)
        if 0 <= row < height and 0 <= column < width:
            y[:, h, w, c] += kernel[tap] * x[:, row, column, c + offset]
            dx[:, row, column, c + offset] += kernel[tap] * dy[:, h, w, c]
            dk[tap] += dy[:, h, w, c] @ x[:, row, column, c + offset]
    return y, dx, dk


def forward_and_back(layer, x, dy, training=True, graph=False):
    def step(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = layer(x, training=training)
        return y, *tape.gradient(y, [x, *layer.trainable_weights], tf.cast(dy, y.dtype))

    results = (tf.function(step, autograph=False) if graph else step)(tf.constant(x))
    return [np.asarray(result, "float32") for result in results]


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype("float32")


@given(sides, sides, st.integers(1, 18), sides, sides, st.booleans(), st.booleans())
def test_channel_conv_follows_the_formula(height, width, outputs, length, size, shared, graph):
    x, dy = normal(2, height, width, outputs + length - 1), normal(2, height, width, outputs)
    layer = ChannelConv(length, size, shared)
    actual = forward_and_back(layer, x, dy, graph=graph)
    assert layer.kernel.shape == (size, size, length, 1 if shared else outputs)
    for got, expected in zip(actual, by_the_formula(x, layer.kernel.numpy(), dy), strict=True):
        np.testing.assert_allclose(got, expected, atol=2e-4, rtol=1e-4)


def test_channel_conv_starts_with_its_true_fan_in():
    layer = ChannelConv(3, 5)
    layer.build((None, 8, 8, 224))
    assert layer.kernel.numpy().std() == pytest.approx((2 / 75) ** 0.5, rel=0.03)


def test_channel_conv_never_builds_the_dense_kernel():
    # That kernel would take 4 TB.
    assert ChannelConv(3, 5)(np.ones((1, 2, 2, 200_000), "float32")).shape == (1, 2, 2, 199_998)


def test_a_kernel_longer_than_the_channels_says_what_would_work():
    with pytest.raises(ValueError, match="Use kernel_length <= 4"):
        ChannelConv(5)(keras.Input((8, 8, 4)))


def pair(channels, **options):
    layers = BatchNormalization(**options), keras.layers.BatchNormalization(**options)
    for layer in layers:
        layer.build((None, None, None, channels))
        as_if_trained(layer)
    return layers


@given(st.integers(2, 4), sides, st.integers(1, 33), st.booleans(), st.booleans(), st.booleans())
def test_fast_norm_equals_the_stock_layer(batch, side, channels, training, trainable, graph):
    assert runtime.on_onednn(), "the fast path is not under test"
    x, dy = 3 + 2 * normal(batch, side, 3, channels), normal(batch, side, 3, channels, seed=1)
    fast, stock = pair(channels, momentum=0.5)
    fast.trainable = stock.trainable = trainable
    results = [forward_and_back(layer, x, dy, training, graph) for layer in (fast, stock)]
    assert_same_weights(*results, atol=5e-4)
    assert_same_weights(fast.get_weights(), stock.get_weights(), atol=1e-4)


@pytest.mark.parametrize(
    "options",
    [{"dtype": "mixed_bfloat16"}, {"dtype": "mixed_float16"}, {"scale": False}, {"renorm": True}],
)
@pytest.mark.parametrize("training", [True, False])
def test_fast_norm_keeps_the_stock_options(options, training):
    x, (fast, stock) = normal(4, 5, 5, 12), pair(12, **options)
    ours, theirs = fast(x, training=training), stock(x, training=training)
    assert ours.dtype == theirs.dtype
    np.testing.assert_allclose(
        np.asarray(ours, "float32"), np.asarray(theirs, "float32"), atol=0.05
    )
    assert_same_weights(fast.get_weights(), stock.get_weights(), atol=1e-3)


def test_fast_norm_of_a_single_value_keeps_finite_statistics():
    fast, stock = pair(8)
    for layer in fast, stock:
        layer(normal(1, 1, 1, 8), training=True)
    assert_same_weights(fast.get_weights(), stock.get_weights(), atol=1e-6)


def test_joint_norm_uses_the_statistics_of_all_levels():
    small, large = normal(2, 2, 2, 3) + 5, normal(2, 4, 6, 3)
    layer = JointBatchNormalization(momentum=0.0, epsilon=1e-9)
    first, second = layer([small, large], training=True)
    every = np.concatenate([small.reshape(-1, 3), large.reshape(-1, 3)])
    np.testing.assert_allclose(first, (small - every.mean(0)) / every.std(0), atol=1e-4)
    np.testing.assert_allclose(layer([large], training=False)[0], second, atol=1e-4)


ONEDNN_AT_IMPORT = """
import os, pathlib, sys
pathlib.Path.read_text, read = lambda *_, **__: sys.argv[1], pathlib.Path.read_text
from wsms_keras import runtime
pathlib.Path.read_text = read
print(os.environ.get("TF_ENABLE_ONEDNN_OPTS"))
runtime.take_over_process()
print(runtime.on_onednn())
"""


@pytest.mark.parametrize(
    ("flags", "env", "printed"),
    [
        ("avx2 avx512bw", {"TF_ENABLE_ONEDNN_OPTS": "0"}, ["0", "False"]),
        ("avx2 avx512bw", {}, ["1", "True"]),
        ("avx2", {}, ["None", "True"]),
    ],
)
def test_import_is_silent_and_turns_onednn_on_only_where_it_can_do_no_harm(flags, env, printed):
    done = python("-c", ONEDNN_AT_IMPORT, flags, **env)
    assert (done.stdout.split(), done.stderr) == (printed, "")


ONE_PICTURE = """
import sys, numpy as np, wsms_keras as wk
wk.runtime.has_avx512 = lambda: False
model, x = wk.create_model("nin", 3, width=0.1), np.full((3, 32, 32, 3), 99, "uint8")
one, several = (wk.embed(model, batch) for batch in (x[:1], x))
np.testing.assert_allclose(one, several[:1], atol=1e-5)
wk.predict(model, x[0]), wk.explain(model, x[0], sys.argv[1])
wk.predict(wk.focus(model), np.full((64, 80, 3), 99, "uint8"))
"""


def test_one_picture_never_meets_onednns_reference_convolution(tmp_path):
    env = {"TF_ENABLE_ONEDNN_OPTS": "1", "ONEDNN_MAX_CPU_ISA": "AVX2", "ONEDNN_VERBOSE": "1"}
    kernels = python("-c", ONE_PICTURE, tmp_path, **env).stdout
    assert "convolution,brg" in kernels
    assert "convolution,ref" not in kernels


WITHOUT_ONEDNN = """
from tests.test_layers import assert_same_weights, forward_and_back, normal, pair, runtime
assert not runtime.on_onednn()
for training in True, False:
    x, dy, layers = 3 + normal(3, 4, 3, 13), normal(3, 4, 3, 13, seed=1), pair(13, momentum=0.5)
    assert_same_weights(*(forward_and_back(f, x, dy, training, True) for f in layers), atol=5e-4)
    assert_same_weights(*(layer.get_weights() for layer in layers), atol=1e-4)
"""


def test_without_onednn_the_norm_equals_the_stock_one_too():
    python("-c", WITHOUT_ONEDNN, TF_ENABLE_ONEDNN_OPTS="0")


SMALL_MAPS = """
import wsms_keras as wk
from tests.helpers import shapes, tiny
wk.runtime.has_avx512 = lambda: False
wk.train("nin", shapes(24, side=8), options={"width": 0.1}, epochs=1, precision="float32")
wk.train(tiny("preresnet29", width=1), shapes(24), epochs=1, precision="float32")
"""


def test_training_never_meets_onednns_slow_or_faulty_gradients():
    env = {"TF_ENABLE_ONEDNN_OPTS": "1", "ONEDNN_MAX_CPU_ISA": "AVX2", "ONEDNN_VERBOSE": "1"}
    kernels = python("-c", SMALL_MAPS, **env).stdout
    assert "avx2,backward_weights" in kernels
    assert not re.search(r"backward_weights.*_ic[1-7]oc.*kh1sh2", kernels)  # strided and narrow
    assert "convolution,ref" not in kernels


@pytest.mark.parametrize(("size", "stride"), [(1, 2), (1, 3), (3, 1), ((5, 4), 1), (3, 2)])
@given(st.integers(1, 4), st.integers(1, 4))
def test_a_guarded_convolution_gives_the_same_result(size, stride, height, width):
    x = normal(2, height, width, 3)
    model = keras.Sequential([keras.layers.Conv2D(4, size, stride, padding="same")])
    expected = model(x)
    avx2.guard_convolutions(model)
    np.testing.assert_allclose(model(x), expected, atol=1e-5)


def test_the_mean_colour_becomes_zero_in_either_order_of_channels():
    for reverse in False, True:
        (layer := Preprocess((1, 2, 3), reverse_channels=reverse)).build((1, 1, 1, 3))
        assert not np.any(layer(layer.mean_colour.reshape(1, 1, 1, 3)))

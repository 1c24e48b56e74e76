"""The faster forms behind `predict` give the model's own answers."""

import gc
import weakref

import keras
import numpy as np
import pytest

import wsms_keras as wk
from tests.helpers import CLASSES, as_if_trained, photo, shapes, tiny
from wsms_keras import litert
from wsms_keras.card import attach
from wsms_keras.graph import inference

X = shapes(7)[0]


@pytest.fixture
def runs(monkeypatch):
    """The size of each batch that LiteRT ran. Every repeated request pays for freezing."""
    sizes, call = [], litert.Runner.__call__
    monkeypatch.setattr(inference, "PAYS_IF_REPEATED_FROM", 1)
    monkeypatch.setattr(litert.Runner, "__call__", lambda r, x: sizes.append(len(x)) or call(r, x))
    return sizes


def assert_predicts_as_keras(model):
    answers = [row["probabilities"] for row in wk.predict(model, X)]
    np.testing.assert_allclose(answers, model(X), atol=1e-5)


def test_a_repeated_request_runs_frozen_and_follows_the_weights(runs):
    model = as_if_trained(tiny("wsms_cic3d", kernel_size=2, shared=True))
    assert_predicts_as_keras(model)
    assert not runs
    assert_predicts_as_keras(model)
    assert runs[-1] == len(X)

    kernel, bias = model.layers[-1].get_weights()
    model.layers[-1].set_weights([kernel[:, ::-1], bias[::-1]])  # The sum of the weights stays.
    runs.clear()
    assert_predicts_as_keras(model)
    assert not runs
    assert_predicts_as_keras(model)
    assert runs[-1] == len(X)


def test_a_large_model_is_only_folded(runs, monkeypatch):
    monkeypatch.setattr(inference, "MOST_FOR_LITERT", 0)
    model = as_if_trained(tiny("resnet18"))
    found = inference.frozen(model, X.shape[1:])(X)
    np.testing.assert_allclose(found["scores"], model(X), atol=1e-5)
    np.testing.assert_allclose(found["features"], wk.embed(model, X), atol=1e-4)
    assert not runs


class Unlike(keras.layers.Layer):
    """Its copies differ from it."""

    factor = 1.0

    def call(self, x):
        return x * self.factor


@pytest.mark.parametrize(
    "layer",
    [
        Unlike,
        lambda: keras.layers.Lambda(keras.ops.erfinv),
        lambda: keras.layers.Activation(lambda x: x * x),
    ],
)
def test_a_model_that_will_not_freeze_runs_as_it_is(layer, runs):
    body = [keras.layers.Rescaling(1 / 256), odd := layer(), keras.layers.Flatten()]
    model = keras.Sequential([keras.Input(X.shape[1:]), *body, keras.layers.Dense(3, "softmax")])
    odd.factor = 0.5
    for _ in range(3):
        assert_predicts_as_keras(model)
    assert len(X) not in runs


def test_a_map_of_open_size_is_no_obstacle():
    halve = keras.layers.Lambda(lambda x: x[:, ::2, ::2] / 255, output_shape=(None, None, 3))
    top = [keras.layers.GlobalMaxPooling2D(), keras.layers.Dense(3, "softmax")]
    assert_predicts_as_keras(
        keras.Sequential([keras.Input(X.shape[1:]), halve, keras.layers.Conv2D(4, 3), *top])
    )


def test_a_frozen_model_is_freed(runs):
    model = tiny("nin")
    for _ in range(2):
        wk.predict(model, X)
    assert runs
    alive, model = weakref.ref(model), None
    gc.collect()
    assert alive() is None


def test_a_tflite_file_answers_as_its_model(trained, folder, tmp_path):
    file = wk.export_tflite(trained, tmp_path / "m.tflite", known=True).path
    (tmp_path / "m.tflite.json").unlink()
    for ours, theirs in zip(
        *(wk.predict(x, folder / CLASSES[2]) for x in (file, trained)), strict=True
    ):
        assert ours == theirs | {"probabilities": pytest.approx(theirs["probabilities"], abs=1e-4)}
    with pytest.raises(wk.InputError, match="no features"):
        wk.embed(file, X)
    file.write_bytes(file.read_bytes()[:1000])
    with pytest.raises(wk.InputError, match="damaged"):
        wk.predict(file, X)


def test_a_tflite_file_keeps_its_crop(tmp_path):
    model = as_if_trained(tiny("nin"))
    attach(model, wk.card_of(model).but(crop=0.5))
    file = wk.export_tflite(model, tmp_path / "m.tflite").path
    (ours,), (theirs,) = (wk.predict(x, photo()) for x in (file, model))
    assert ours["probabilities"] == pytest.approx(theirs["probabilities"], abs=1e-5)

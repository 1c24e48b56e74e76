"""Saying "none of these", and probabilities that mean what they say."""

import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

import wsms_keras as wk
from tests.helpers import CLASSES, photo, shapes
from wsms_keras.training import finishing
from wsms_keras.training.prototypes import prototypes_of, unit


def known_share(model, images):
    return np.mean([answer["known"] for answer in wk.predict(model, images)])


def test_most_real_pictures_pass_and_unrelated_ones_do_not(trained):
    assert known_share(trained, shapes(300, seed=9)[0]) > 0.85
    assert known_share(trained, [photo(16, 16, seed) for seed in range(40)]) < 0.15


def test_the_threshold_can_be_changed_and_travels_in_the_file(trained, tmp_path):
    x = shapes(300, seed=9)[0]
    wk.with_known(trained, keep=0.5).save(tmp_path / "strict.keras")
    assert 0.3 < known_share(tmp_path / "strict.keras", x) < 0.7
    assert wk.card_of(trained).familiar.keep == 0.95
    strict, usual = (wk.predict(model, x[:9]) for model in (tmp_path / "strict.keras", trained))
    assert [a["probabilities"] for a in strict] == [a["probabilities"] for a in usual]


def test_the_test_lapses_once_the_model_is_changed(run):
    model, (x, y) = wk.load_model(run), shapes(8)
    model.compile(keras.optimizers.SGD(0.1), "sparse_categorical_crossentropy")
    model.fit(x, (y + 1) % 3, verbose=0)
    assert "known" not in wk.predict(model, x)[0]
    with pytest.raises(wk.InputError, match="no test for `known`"):
        wk.with_known(model, 0.9)


@given(st.integers(1, 600), st.integers(1, 40), st.integers(0, 99))
def test_prototypes_are_bounded_and_none_is_one_picture(count, classes, seed):
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(count, 24))
    prototypes = prototypes_of(features, rng.integers(classes, size=count), most=16)
    assert len(prototypes) <= min(max(16, classes), count // 2)
    assert (unit(features) @ prototypes.T).max(initial=0) < 0.999


@pytest.mark.parametrize("apart", [False, True])
@pytest.mark.parametrize("factor", [0.5, 2])
def test_the_temperature_is_recovered(factor, apart):
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 2, (4000, 4))
    squash = special.expit if apart else lambda x: special.softmax(x, axis=1)
    true = squash(logits)
    truth = rng.random(true.shape) < true if apart else rng.multinomial(1, true).astype(bool)
    found = finishing.inverse_temperature(squash(logits / factor), truth, apart)
    assert found == pytest.approx(factor, 0.1)


def test_the_model_itself_gives_the_calibrated_probabilities(trained):
    x, y = shapes(300, seed=9)
    answers = [answer["probabilities"] for answer in wk.predict(trained, x)]
    np.testing.assert_allclose(answers, trained(x), atol=1e-5)
    # Label smoothing alone would leave it seven points short.
    assert wk.evaluate(trained, (x, np.array(CLASSES)[y])).calibration_error < 0.04

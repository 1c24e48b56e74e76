"""Several labels a picture, from the data to the exports."""

import json

import keras
import numpy as np
import pytest
from sklearn import metrics

import wsms_keras as wk
from benchmarks.cpp_loader import Servable
from tests.helpers import tiny

NAMES = ["blue", "green", "red"]


def lights(count, seed=0):
    """Each colour's patch is there or not, on noise."""
    rng = np.random.default_rng(seed)
    x = rng.integers(0, 90, (count, 16, 16, 3), dtype="uint8")
    y = rng.random((count, 3)) < (0.5, 0.4, 0.25)
    for i, k in np.argwhere(y):
        top, left = rng.integers(1, 11, 2)
        x[i, top : top + 5, left : left + 5, 2 - k] = 255
    return x, [{NAMES[k] for k in np.flatnonzero(row)} for row in y], y


@pytest.fixture(scope="module", params=["preresnet29", "nin"])
def tagger(request, tmp_path_factory):
    options = {"dropout": 0, "width": 0.15} if request.param == "nin" else {}
    keras.utils.set_random_seed(1)
    model = tiny(request.param, NAMES, **options)
    out = tmp_path_factory.mktemp("tags")
    result = wk.train(model, lights(300)[:2], out, multi_label=True, epochs=8, verbose=False)
    assert result.evaluation.mean_average_precision > 0.85
    assert wk.card_of(model) == wk.card_of(wk.load_model(out))
    return model


def test_the_figures_are_scikit_learns(tagger):
    x, labels, y = lights(100, seed=1)
    x[::2] //= 2  # so that some are wrong
    scored, rows = wk.evaluate(tagger, (x, labels)), wk.predict(tagger, x)
    p = np.array([row["probabilities"] for row in rows])
    given = np.array([[name in row["labels"] for name in NAMES] for row in rows])
    np.testing.assert_array_equal(given, p >= wk.card_of(tagger).thresholds)
    assert wk.card_of(tagger).thresholds != (0.5,) * 3
    assert scored.mean_average_precision == pytest.approx(metrics.average_precision_score(y, p))
    assert scored.map_interval[0] <= scored.mean_average_precision <= scored.map_interval[1]
    precision, recall, *_ = metrics.precision_recall_fscore_support(y, given, zero_division=0)
    assert [*scored.precision.values(), *scored.recall.values()] == pytest.approx(
        [*precision, *recall]
    )
    assert 0.3 < scored.accuracy == metrics.accuracy_score(y, given) < 1


def test_exports_and_transforms_keep_the_labels(tagger, tmp_path):
    x, labels, _ = lights(20, seed=2)
    expected = [sorted(row["labels"]) for row in wk.predict(tagger, x)]
    with Servable(wk.export_saved_model(tagger, tmp_path / "s", (x, labels)).path) as servable:
        served = servable.run("serving_pixels", images=x)["labels"]
    assert [[name.decode() for name in row if name] for row in served] == expected
    assert wk.export_tflite(tagger, tmp_path / "m.tflite", data=(x, labels)).agreement == 1
    assert [sorted(row["labels"]) for row in wk.predict(tmp_path / "m.tflite", x)] == expected
    thresholds = json.loads((tmp_path / "m.tflite.json").read_text())["thresholds"]
    assert thresholds == pytest.approx(wk.card_of(tagger).thresholds)
    reordered = wk.with_classes(tagger, NAMES[::-1])
    assert wk.card_of(reordered).thresholds == wk.card_of(tagger).thresholds[::-1]
    assert [sorted(row["labels"]) for row in wk.predict(reordered, x)] == expected
    assert wk.card_of(wk.with_zooms(wk.scale_pool(tagger), [1])).output == "sigmoid"
    wk.scale_report(tagger, (x, labels), scales=(0.5, 1)).save(tmp_path / "report.html")


def test_a_search_goes_by_mean_average_precision(tmp_path):
    space = {"width": 0.04, "dropout": [0, 0.1]}
    arguments = {"space": space, "only": (), "epochs": 1, "multi_label": True}
    search = wk.tune("nin", lights(60)[:2], tmp_path, **arguments)
    assert search.objective == "val_mean_average_precision"
    scored = wk.evaluate(search.model, lights(60)[:2])
    assert scored.mean_average_precision == pytest.approx(search.trials[0]["score"], abs=1e-5)
    assert "--multi-label" in search.command


def test_a_model_of_one_label_is_not_scored_on_several():
    data = wk.load_data(lights(30)[:2], multi_label=True)
    assert next(iter(data.train))[1].shape[1:] == (3,)
    with pytest.raises(wk.InputError, match="several labels a picture"):
        wk.evaluate(tiny("nin", NAMES), data)
    with pytest.raises(wk.InputError, match="multi_label=True"):
        wk.load_data(lights(30)[::2])

"""The default job: a head on frozen features, fine-tuning where it pays, and a later run."""

import json
import shutil

import keras
import numpy as np
import pytest
from scipy import special
from sklearn.linear_model import LogisticRegression

import wsms_keras as wk
from tests.helpers import CLASSES, command, shapes, tiny, write_folder
from wsms_keras.training import features, stages, start
from wsms_keras.training.regression import Problem, cross_validated


def problem(x, y, classes):
    flags = y[:, None] == np.arange(classes)
    return Problem(x, flags, np.ones(len(x)), np.zeros((x.shape[1] + 1, classes)), False)


def test_the_regression_is_scikit_learns():
    rng = np.random.default_rng(0)
    y = np.arange(90) % 3
    x = (rng.normal(size=(90, 5)) + np.eye(5)[y]).astype("float32")
    head = problem(x, y, 3).solve(penalty=0.01)
    theirs = LogisticRegression(C=1 / (0.01 * 90), tol=1e-8).fit(x, y).predict_proba(x)
    np.testing.assert_allclose(special.softmax(x @ head[:-1] + head[-1], axis=1), theirs, atol=5e-3)


def test_cross_validation_holds_out_whole_groups():
    groups = np.repeat(np.arange(60), 5)
    x = np.random.default_rng(0).normal(size=(60, 80)).astype("float32")[groups] / 9
    noise, scored = problem(x, groups % 2, 2), np.ones(300, bool)
    assert cross_validated(noise, np.arange(300), scored).accuracy > 0.9
    assert cross_validated(noise, groups, scored).accuracy < 0.65


@pytest.fixture
def extracted(monkeypatch):
    """How many pictures each pass of the backbone took."""
    totals, run = [], features.Extractor.run

    def counting(self, batches, total):
        totals.append(total)
        return run(self, batches, total)

    monkeypatch.setattr(features.Extractor, "run", counting)
    return totals


@pytest.fixture
def small_zoo(trained, monkeypatch):
    """In place of the downloads, a backbone that knows the shapes and one that knows nothing."""
    made = []

    def create(name, classes, shape, weights, **options):
        made.append(name)
        if name == start.FOR_THUMBNAILS:
            return tiny(name, classes, shape)
        if name == start.FINE_TUNED:
            return wk.with_classes(trained, classes)
        model = wk.with_classes(trained if create.knows else tiny("preresnet29", width=1), classes)
        first = wk.layers.Preprocess.of(model)
        model.get_layer("stem_conv").kernel.assign(
            model.get_layer("stem_conv").kernel * create.knows
        )
        first.card = json.dumps(json.loads(first.card) | {"pictures": None})
        return model

    create.knows, create.made = True, made
    monkeypatch.setattr(start, "create_model", create)
    return create


def new_shapes(root, count, seed, classes="xyz"):
    return write_folder(root, *shapes(count, seed=seed), classes)


def test_good_features_need_no_fine_tuning_and_give_an_ordinary_run(small_zoo, extracted, tmp_path):
    photos, out = new_shapes(tmp_path / "photos", 210, seed=1), tmp_path / "run"
    result = wk.train("auto", photos, out, recipe="transfer")
    assert (small_zoo.made, result.best_epoch, sum(extracted)) == (["dinov2_small"], 0, 210)
    assert 0.9 < result.evaluation.accuracy == wk.evaluate(out, photos).accuracy
    assert wk.train("auto", photos, out, recipe="transfer").history == result.history
    assert sum(extracted) == 210
    with pytest.raises(wk.InputError, match=f"more epochs.*--weights {out}"):
        wk.train("auto", photos, out, recipe="transfer", epochs=3)

    result.model.compile(keras.optimizers.Adam(1e-4), "sparse_categorical_crossentropy")
    assert np.isfinite(result.model.fit(wk.load_data(photos).train, verbose=0).history["loss"])


@pytest.mark.parametrize(("size", "rival"), [(16, "resnet18"), (None, "wsms_preresnet29")])
def test_poor_features_bring_a_rival_which_is_kept_if_it_is_better(
    size, rival, small_zoo, tmp_path
):
    small_zoo.knows = False
    photos = new_shapes(tmp_path / "photos", 210, seed=1)
    changes = {"size": size, "recipe": "transfer", "learning_rate": 0.02}
    result = wk.train("auto", photos, tmp_path / "run", **changes)
    assert small_zoo.made == ["dinov2_small", rival]
    assert result.history[0]["val_accuracy"] < 0.5 < 0.9 < result.evaluation.accuracy
    assert wk.evaluate(tmp_path / "run", photos).accuracy == result.evaluation.accuracy
    assert not (tmp_path / "run/features.npz").exists()


def test_fine_tuning_that_does_harm_is_dropped(trained):
    model, (x, y) = wk.with_classes(trained, 2), shapes(90, seed=1)
    result = wk.train(model, (x, y == 2), recipe="transfer", epochs=1, learning_rate=30)
    assert ([row["epoch"] for row in result.history], result.best_epoch) == ([0, 1], 0)
    assert result.history[1]["val_accuracy"] < wk.evaluate(model, (x, y == 2)).accuracy
    np.testing.assert_array_equal(model.trainable_weights[0], trained.trainable_weights[0])


def test_a_stopped_run_keeps_the_features_that_it_has(trained, extracted, tmp_path, monkeypatch):
    save = features.Features.save

    def save_and_stop(self, path):
        save(self, path)
        if len(self.vectors) == 20:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(features, "SAVE_EVERY", 0)
        patch.setattr(features.Features, "save", save_and_stop)
        wk.train(
            wk.with_classes(trained, [*"012"]), shapes(60, seed=1), tmp_path, recipe="transfer"
        )
    extracted.clear()
    wk.train(wk.with_classes(trained, [*"012"]), shapes(60, seed=1), tmp_path, recipe="transfer")
    assert sum(extracted) == 40


def test_a_later_run_keeps_the_old_classes_and_computes_only_new_features(
    trained, extracted, tmp_path
):
    x, y = shapes(150, seed=1)
    first = write_folder(tmp_path / "first", x[y < 2], y[y < 2], "xyz")
    more = write_folder(tmp_path / "more", x[y == 2], y[y == 2], "xyz")
    wk.train(wk.with_classes(trained, ["x", "y"]), first, tmp_path / "a", recipe="transfer")
    extracted.clear()
    wk.train("auto", more, tmp_path / "b", weights=tmp_path / "a")
    assert sum(extracted) == 50
    scored = wk.evaluate(tmp_path / "b", new_shapes(tmp_path / "new", 90, seed=2))
    assert min(scored.recall[name] for name in "xyz") > 0.8

    extracted.clear()
    both = shutil.copytree(first, more, dirs_exist_ok=True)
    assert wk.train("auto", both, weights=tmp_path / "b").evaluation.images == 30
    assert sum(extracted) == 0


def test_a_later_run_inherits_the_model_the_size_and_the_recipe(folder, tmp_path):
    options = {"depth": 11, "width": 2}
    wk.train("preresnet29", folder, tmp_path / "a", options=options, size=12, flip=True, epochs=1)
    done = command("train", "--weights", tmp_path / "a", "--data", folder, "--out", tmp_path / "b")
    first, second = (json.loads((tmp_path / n / "settings.json").read_text()) for n in "ab")
    for key in "model", "recipe":
        assert first["settings"][key] == second["settings"][key]
    assert "12×12 pixels" in done.stderr


def test_auto_trains_from_nothing_where_no_weights_fit(capsys):
    x, y = shapes(12, side=16)
    options = {"depth": 11, "width": 1}
    result = wk.train("auto", (x[..., :2], y), epochs=1, options=options)
    assert result.model.input_shape == (None, 16, 16, 2)
    assert "Chose preresnet29: no pretrained model takes 2 channels" in capsys.readouterr().err


@pytest.mark.slow
def test_the_command_with_no_options_from_a_folder_to_a_search(tmp_path):
    photos = write_folder(tmp_path / "photos", *shapes(45, side=64))
    done = command("train", "--data", photos, "--out", tmp_path / "run")
    assert done.stderr.startswith("Chose dinov2_small: ")
    assert len(done.stderr.splitlines()) == 3
    assert wk.evaluate(tmp_path / "run", shapes_named(30)).accuracy > 0.9
    arguments = {"space": {"learning_rate": 1e-5}, "epochs": 1, "size": 56}
    search = wk.tune("auto", photos, tmp_path / "search", weights=tmp_path / "run", **arguments)
    assert wk.card_of(search.model).backbone == "dinov2_small"


def shapes_named(count):
    x, y = shapes(count, side=64, seed=1)
    return x, np.array(CLASSES)[y]


def test_fine_tuning_resumes_in_its_own_precision_on_another_machine(
    small_zoo, monkeypatch, tmp_path
):
    def stop(epoch, logs):
        if epoch:
            raise KeyboardInterrupt

    def train(**more):
        return wk.train("auto", shapes(60), tmp_path, recipe="transfer", epochs=2, **more)

    monkeypatch.setattr(stages, "default_precision", lambda *_: "mixed_float16")
    with pytest.raises(KeyboardInterrupt):
        train(callbacks=[keras.callbacks.LambdaCallback(on_epoch_begin=stop)])
    monkeypatch.setattr(stages, "default_precision", lambda *_: "float32")
    assert [row["epoch"] for row in train().history] == [0, 1, 2]

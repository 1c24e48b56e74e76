"""Searches as jobs, in this process."""

import csv
import errno
import json
import shlex
import shutil
from types import SimpleNamespace

import keras_tuner as kt
import numpy as np
import pytest

import wsms_keras as wk
from tests.helpers import CLASSES, assert_same_weights, command, python, shapes
from wsms_keras import training

SMALL = {"width": 0.04, "dropout": 0, "batch_size": 16}
SPACE = SMALL | {"kernel_length": [3, 99, 2], "kernel_size": [1, 3]}


def tune(data, out, space=SPACE, **changes):
    arguments = {"only": (), "epochs": 2, "verbose": False} | changes
    return wk.tune("cic1d", data, out, space=space, **arguments)


def records(out):
    return [json.loads(path.read_bytes()) for path in sorted(out.glob("trial_*/trial.json"))]


@pytest.fixture(scope="module")
def search(folder, tmp_path_factory):
    return tune(folder, tmp_path_factory.mktemp("search") / "my [1] search")


@pytest.fixture
def pretend(monkeypatch):
    """Stands in for training, with the accuracy after each epoch that `curve` gives."""

    def install(curve):
        def train(model, data, out, *, recipe, callbacks, **_):
            calls.append((model, data))
            out.mkdir(exist_ok=True)
            history, trainee = [], SimpleNamespace(stop_training=False)
            callbacks[0].set_model(trainee)
            while len(history) < recipe.epochs and not trainee.stop_training:
                history.append(curve(model, recipe, len(history)))
                callbacks[0].on_epoch_end(len(history) - 1, {"val_accuracy": history[-1]})
            (out / "model.keras").write_text(str(max(history)))
            rows = [{"epoch": i + 1} for i in range(len(history))]
            return SimpleNamespace(history=rows, evaluation=SimpleNamespace(merit=max(history)))

        calls = []
        monkeypatch.setattr(training, "train", train)
        return calls

    return install


def test_a_search_ends_with_its_table_plot_and_best_model(search, folder):
    assert [record["status"] for record in records(search.folder)] == ["COMPLETED"] * 3
    scores = [trial["score"] for trial in search.trials]
    assert scores == sorted(scores, reverse=True)
    assert wk.evaluate(search.model, folder).accuracy == pytest.approx(scores[0], abs=1e-6)
    assert list(wk.card_of(search.model).classes) == CLASSES
    assert wk.cost_of(search.model).parameters == search.trials[0]["parameters"]
    with (search.folder / "trials.csv").open() as file:
        assert [float(row["val_accuracy"]) for row in csv.DictReader(file)] == scores
    labels = [axes.get_xlabel() for axes in search.plot().axes]
    assert labels == ["kernel_length", "kernel_size", "parameters", "multiplications"]
    assert (search.folder / "search.png").exists()
    assert len(list(search.folder.rglob("*.keras"))) == 2


def test_a_stock_tuner_opens_the_folder(search):
    tuner = kt.RandomSearch(
        wk.tuning.HyperModel("cic1d"),
        "val_accuracy",
        directory=shutil.copytree(search.folder, search.folder.parent / "stock/copy").parent,
        project_name="copy",
    )
    assert tuner.oracle.get_best_trials()[0].score == search.trials[0]["score"]


@pytest.mark.slow
def test_the_printed_command_repeats_the_best_trial(search):
    command(*shlex.split(search.command)[1:], "--epochs", "2")
    again = wk.load_model(search.folder / "full")
    assert_same_weights(again.get_weights(), search.model.get_weights())


def test_a_finished_search_adds_nothing_until_more_is_asked(search, folder, tmp_path, pretend):
    out = shutil.copytree(search.folder, tmp_path / "moved")
    calls = pretend(lambda *_: 0.0)
    assert tune(folder, out).trials == search.trials
    assert not calls
    longer = tune(folder, out, trials=9)
    assert len(calls) == 1
    assert "Of the 9 trials asked for, 4 could be had" in str(longer)


def test_other_settings_are_refused_by_name(search, folder):
    with pytest.raises(wk.InputError, match=r"space.kernel_length: \[3, 99, 2\] there, \[3, 4\]"):
        tune(folder, search.folder, SPACE | {"kernel_length": [3, 4]})
    with pytest.raises(wk.InputError, match=r"data.train.content"):
        tune(shapes(180), search.folder)
    with pytest.raises(wk.InputError, match="other settings"):
        wk.train(search.model, folder, search.folder)


def test_the_scale_objective_is_the_mean_over_sizes(folder, tmp_path):
    search = tune(folder, tmp_path, SMALL, objective="scales")
    curve = wk.scale_report(search.model, wk.load_data(folder)).curves[0]
    assert search.trials[0]["score"] == pytest.approx(curve.accuracy.mean(), abs=1e-6)


def test_no_trial_sees_the_test_split(tmp_path, pretend):
    calls = pretend(lambda *_: 0.5)
    x, y = shapes(30)
    tune({"x_train": x, "y_train": y, "x_test": x, "y_test": y}, tmp_path)
    assert {tuple(data.splits) for _, data in calls} == {("train", "validation")}


@pytest.mark.parametrize("cap", ["parameters", "multiplications"])
def test_a_cap_uses_up_no_trial(cap, folder, tmp_path, pretend):
    calls = pretend(lambda *_: 0.5)
    model = wk.create_model("cic1d", 3, (16, 16, 3), width=0.04, channels=192)
    limit = {f"max_{cap}": getattr(wk.cost_of(model), cap)}
    search = tune(folder, tmp_path / "a", SMALL, only=["channels"], trials=2, **limit)
    assert sorted(trial["values"]["channels"] for trial in search.trials) == [160, 192]
    assert len(calls) == 2
    with pytest.raises(wk.InputError, match=f"{cap}, over the cap of 5"):
        tune(folder, tmp_path / "b", **{f"max_{cap}": 5})
    assert not (tmp_path / "b").exists()


def test_settings_that_build_one_model_are_one_trial(folder, tmp_path, pretend):
    pretend(lambda *_: 0.5)
    space = {"depth": 11, "width": 2, "integration": None, "integration_channels": [8, 16]}
    assert len(wk.tune("wsms_preresnet29", folder, tmp_path, space=space, only=()).trials) == 1


def test_a_failing_trial_is_recorded_and_replaced(folder, tmp_path):
    space = SMALL | {"optimizer": "sgd", "learning_rate": [1e30, 0.01]}
    search = tune(folder, tmp_path, space, trials=1)
    assert search.best == {"learning_rate": 0.01}
    assert "NaN" in search.failed[0]["error"]
    assert "NaN" in (tmp_path / "trials.csv").read_text()
    assert "Traceback" in records(tmp_path)[0]["message"]


def test_if_all_fail_the_cause_is_given_and_a_rerun_tries_again(folder, tmp_path, pretend):
    pretend(lambda *_: 1 / 0)
    space = SMALL | {"learning_rate": np.linspace(0.01, 0.1, 12)}
    with pytest.raises(wk.JobError, match=r"(?s)All 10 trials failed.*ZeroDivisionError"):
        tune(folder, tmp_path, space, trials=2)
    pretend(lambda *_: 0.5)
    assert len(tune(folder, tmp_path, space, trials=2).trials) == 2


def test_ten_failures_in_a_row_pause_a_search(folder, tmp_path, pretend):
    pretend(lambda model, recipe, epoch: 0.5 if recipe.learning_rate in (1, 12) else 1 / 0)
    space = SMALL | {"learning_rate": range(1, 13)}
    with pytest.raises(wk.JobError, match="last 10 trials failed"):
        tune(folder, tmp_path, space)
    assert len(tune(folder, tmp_path, space).trials) == 2
    shutil.rmtree(tmp_path / "trial_0003")
    with pytest.raises(wk.InputError, match="lacks trial_0003"):
        tune(folder, tmp_path, space)


def test_a_full_disk_stops_the_search_and_fails_no_trial(folder, tmp_path, pretend):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    pretend(full)
    with pytest.raises(OSError, match="No space"):
        tune(folder, tmp_path)
    assert [record["status"] for record in records(tmp_path)] == ["RUNNING"]


def test_hyperband_stops_the_laggards_and_keeps_the_best(folder, tmp_path, pretend):
    pretend(lambda model, recipe, epoch: recipe.learning_rate + epoch / 100)
    space = SMALL | {"learning_rate": np.linspace(0.1, 0.9, 9).round(1)}
    search = tune(folder, tmp_path, space, algorithm="hyperband", trials=9, epochs=9)
    assert (search.best, search.trials[0]["epochs"]) == ({"learning_rate": 0.9}, 9)
    assert len(search.trials) == 9
    assert sum(trial["epochs"] for trial in search.trials) < 81 * 0.6


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"algorithm": "genetic"}, "not one of 'greedy'"),
        ({"objective": "test"}, "not one of 'accuracy', 'scales'"),
        ({"trials": 0}, "trials=0"),
        ({"workers": 10_000}, "workers=10000"),
        ({"algorithm": "grid", "only": None}, "The grid has"),
    ],
)
def test_wrong_arguments_are_named(arguments, message, folder, tmp_path):
    with pytest.raises(wk.InputError, match=message):
        tune(folder, tmp_path, **arguments)


def test_importing_the_package_leaves_keras_tuner_alone():
    code = "import sys, wsms_keras.cli; print('keras_tuner' in sys.modules)"
    assert python("-c", code).stdout == "False\n"

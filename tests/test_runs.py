import errno
import json
import os
import signal

import keras
import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import wsms_keras as wk
from tests import job
from tests.helpers import as_if_trained, assert_same_weights, python, shapes, tiny
from wsms_keras.training.run_folder import RunFolder


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    out = tmp_path_factory.mktemp("unbroken")
    return out, job.train(out)


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_run_folder_holds_the_whole_record(unbroken):
    out, result = unbroken
    record = json.loads((out / "settings.json").read_text())
    assert (record["format"], record["versions"]["keras"]) == (2, keras.__version__)
    assert record["settings"]["recipe"]["epochs"] == job.EPOCHS
    assert len((out / "history.csv").read_text().splitlines()) == job.EPOCHS + 1
    assert (out / "curves.png").read_bytes().startswith(b"\x89PNG")
    events = EventAccumulator(str(out / "tensorboard")).Reload().Tensors("val_accuracy")
    assert [event.step for event in events] == [1, 2, 3, 4]
    assert_same_weights(wk.load_model(out).get_weights(), result.model.get_weights())


def test_killed_twice_it_ends_as_an_unbroken_run_does(unbroken, tmp_path):
    same_kernels = {"TF_ENABLE_ONEDNN_OPTS": os.environ["TF_ENABLE_ONEDNN_OPTS"]}
    for how, epochs_kept in ("die-training", 1), ("die-writing", 2):
        killed = python("-m", "tests.job", tmp_path, how, check=False, **same_kernels)
        assert killed.returncode == -signal.SIGKILL
        assert len(RunFolder(tmp_path).load().history) == epochs_kept
    resumed, expected = job.train(tmp_path), unbroken[1]
    assert (resumed.history, resumed.best_epoch) == (expected.history, expected.best_epoch)
    assert_same_weights(resumed.model.get_weights(), expected.model.get_weights())
    assert not list(tmp_path.glob(".partial*"))


def test_a_finished_run_is_loaded_and_never_overwritten(unbroken):
    out, first = unbroken
    before = snapshot(out)
    again = job.train(out, seed=1)
    assert_same_weights(again.model.get_weights(), first.model.get_weights())
    with pytest.raises(wk.InputError, match=r"recipe\.epochs: 4 there, 5 now"):
        job.train(out, epochs=5)
    with pytest.raises(wk.InputError, match=r"data\.train\.content"):
        wk.train(tiny("wsms_nin"), shapes(120, seed=1), out, epochs=4)
    with pytest.raises(wk.InputError, match=r"model\.architecture"):
        wk.train(tiny("wsms_nin", dropout=0.1), shapes(120), out, epochs=4)
    assert snapshot(out) == before


def test_the_same_call_can_be_made_again_with_the_model_that_it_trained(tmp_path):
    model = tiny("nin")
    first, second = (wk.train(model, shapes(30), tmp_path, epochs=1) for _ in range(2))
    assert first.history == second.history


def test_other_peoples_files_are_safe(tmp_path):
    (tmp_path / "model.keras").write_text("mine")
    with pytest.raises(wk.InputError, match="would be lost"):
        job.train(tmp_path)
    (tmp_path / "settings.json").write_text('{"format": 1}')
    with pytest.raises(wk.InputError, match="not written by wsms-keras"):
        job.train(tmp_path)
    (tmp_path / "settings.json").write_text('{"format": 3, "settings": {}}')
    with pytest.raises(wk.InputError, match="later wsms-keras"):
        job.train(tmp_path)


def test_a_nan_stops_the_run_and_leaves_the_last_good_checkpoint(tmp_path):
    with pytest.raises(wk.JobError, match=r"NaN.*last good checkpoint"):
        job.train(tmp_path, optimizer="sgd", schedule=((0.5, 1), (0.5, 1e30)))
    checkpoint = RunFolder(tmp_path).load()
    assert len(checkpoint.history) == 2
    assert all(np.isfinite(array).all() for array in checkpoint.state)
    assert np.isfinite(wk.load_model(tmp_path / "best.keras")(shapes(1)[0])).all()


def test_a_full_disk_stops_the_run_and_it_can_go_on(unbroken, tmp_path, monkeypatch):
    savez = np.savez

    def fills_up(path, *args, **kwargs):
        savez(path, *args, **kwargs)
        if (tmp_path / "checkpoint.npz").exists():
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(wk.JobError, match="disk is full"):
        patch.setattr(np, "savez", fills_up)
        job.train(tmp_path)
    assert job.train(tmp_path).history == unbroken[1].history


def test_other_peoples_logs_are_safe(tmp_path):
    (tmp_path / "tensorboard").mkdir()
    with pytest.raises(wk.InputError, match="would be lost"):
        job.train(tmp_path)


def test_a_run_that_never_began_does_not_block_the_corrected_call(tmp_path):
    with pytest.raises(wk.InputError, match="class_weights"):
        job.train(tmp_path, class_weights={"typo": 2})
    assert job.train(tmp_path, epochs=1).best_epoch == 1


@keras.saving.register_keras_serializable("tests")
class Scale(keras.layers.Layer):
    def call(self, x):
        return x / 255


def own_model(activation="relu", rate=0.1, factor=2.0, frozen=False, skip=0, l2=0.1):
    layers = keras.layers
    conv = layers.Conv2D(3, 1, activation=activation, kernel_regularizer=keras.regularizers.L2(l2))
    inner = keras.Sequential([keras.Sequential([conv, layers.Dropout(rate)])])
    conv.trainable = not frozen
    images = keras.Input((16, 16, 3))
    steps = [Scale()(images)]
    steps += [layers.ReLU()(steps[0])]
    x = layers.Add()([inner(steps[1]) * factor, steps[skip]])
    return keras.Model(images, layers.Dense(3)(layers.Flatten()(x)))


def test_any_change_to_the_model_at_any_depth_is_other_settings(tmp_path, monkeypatch):
    def train(model):
        return wk.train(model, shapes(30), tmp_path, epochs=1, verbose=False)

    assert train(own_model()).history == train(own_model()).history
    edits = {"activation": "tanh", "rate": 0.2, "factor": 3.0, "frozen": True, "skip": 1, "l2": 0.2}
    for name, value in edits.items():
        with pytest.raises(wk.InputError, match=r"model\.architecture"):
            train(own_model(**{name: value}))
    monkeypatch.setattr(Scale, "call", lambda self, x: x / 128)
    with pytest.raises(wk.InputError, match=r"model\.architecture"):
        train(own_model())


def test_other_trained_weights_are_other_settings_and_a_fresh_head_is_not(trained, tmp_path):
    def start():
        return wk.wsms(wk.with_classes(as_if_trained(plain), 3), integration_channels=4)

    plain = tiny("preresnet29")
    for _ in range(2):
        wk.train(start(), shapes(30), tmp_path, epochs=1, verbose=False)
    plain.get_layer("block2_0_b_conv").kernel.assign_add(np.full((3, 3, 8, 8), 0.1, "float32"))
    with pytest.raises(wk.InputError, match="initial_weights"):
        wk.train(start(), shapes(30), tmp_path, epochs=1, verbose=False)


def test_a_rate_from_a_callback_and_a_users_augmentation_survive_a_resume(tmp_path):
    def halve(epoch, logs):
        if epoch == 0:
            watch.model.optimizer.learning_rate = 0.001

    def stop(epoch, logs):
        if epoch == 1:
            raise KeyboardInterrupt

    def train(out, **hooks):
        layer = keras.layers.RandomBrightness(0.3)
        hooks = [watch, keras.callbacks.LambdaCallback(**hooks)]
        return job.train(tmp_path / out, epochs=2, augmentation=layer, callbacks=hooks)

    watch = keras.callbacks.LambdaCallback(on_epoch_end=halve)
    with pytest.raises(KeyboardInterrupt):
        train("stopped", on_epoch_begin=stop)
    assert train("stopped").history == train("unbroken").history
    with pytest.raises(wk.InputError, match=r"augmentation\.custom"):
        job.train(tmp_path / "stopped", epochs=2, augmentation=keras.layers.RandomBrightness(0.1))

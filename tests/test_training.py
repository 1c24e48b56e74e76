import keras
import numpy as np
import pytest

import wsms_keras as wk
from tests.helpers import CLASSES, assert_same_weights, python, shapes, tiny, write_folder
from wsms_keras import runtime
from wsms_keras.evaluation.classifier import Classifier
from wsms_keras.training.batches import Batches
from wsms_keras.training.callbacks import Progress
from wsms_keras.training.distribution import Devices
from wsms_keras.training.optimizers import optimizer_for
from wsms_keras.training.precision import default_precision
from wsms_keras.training.recipes import recipe_for


@pytest.mark.parametrize(
    ("model", "epochs", "batch", "decay", "rates"),
    [
        (
            "wsms_densenet40_k12",
            300,
            32,
            1e-4,
            {0: 0.1, 149: 0.1, 150: 0.01, 224: 0.01, 225: 0.001},
        ),
        ("preresnet29", 200, 64, 1e-4, {81: 0.1, 82: 0.01, 122: 0.01, 123: 0.001, 199: 0.001}),
        ("pooled_resnet18", 90, 256, 1e-4, {29: 0.1, 30: 0.01, 60: 0.001}),
        ("nin", 230, 100, 5e-4, {0: 0.5, 80: 0.5, 130: 0.2525, 180: 0.005, 230: 0.00005}),
    ],
)
def test_paper_recipes_are_as_printed(model, epochs, batch, decay, rates):
    recipe = recipe_for(tiny(model), "paper")
    assert (recipe.epochs, recipe.batch_size, recipe.weight_decay) == (epochs, batch, decay)
    assert (recipe.momentum, recipe.label_smoothing, recipe.augmentation.zoom) == (0.9, 0, (1, 1))
    optimizer = optimizer_for(recipe, steps=epochs * 10)
    for epoch, rate in rates.items():
        optimizer.iterations.assign(epoch * 10)
        assert float(optimizer.learning_rate) == pytest.approx(rate, rel=1e-3)


def test_defaults_never_mirror():
    assert not any(wk.RECIPES[name].augmentation.flip for name in ("default", "finetune"))


def test_the_model_keeps_the_best_epoch_and_its_class_names(folder):
    model, seen = tiny(), []
    watch = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda *_: seen.append(watch.model.get_weights())
    )
    result = wk.train(
        model, folder, epochs=4, schedule=((0, 1), (0.7, 1), (0.75, 200)), callbacks=[watch]
    )
    assert result.best_epoch < 4
    assert result.evaluation.accuracy == max(row["val_accuracy"] for row in result.history)
    (*kept, kernel, _), (*best, uncalibrated, _) = model.get_weights(), seen[result.best_epoch - 1]
    assert_same_weights(kept, best)
    np.testing.assert_allclose(kernel / uncalibrated, np.median(kernel / uncalibrated), rtol=1e-5)
    assert wk.layers.Preprocess.of(model).class_names == CLASSES


def test_the_test_split_has_no_say():
    (x, y), weights = shapes(60), []
    for test_labels in y, (y + 1) % 3:
        keras.utils.set_random_seed(0)
        weights.append(
            wk.train(tiny("nin"), ((x, y), (x, test_labels)), epochs=2).model.get_weights()
        )
    assert_same_weights(*weights, atol=1e-5)


def test_class_weights_rescue_a_rare_class():
    x, y = np.full((220, 8, 8, 3), 9), np.repeat([0, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1], 20)

    def chance_of_rare(**changes):
        model = keras.Sequential(
            [
                keras.Input((8, 8, 3)),
                keras.layers.Rescaling(0),
                keras.layers.Flatten(),
                keras.layers.Dense(2),
            ]
        )
        last = keras.callbacks.LambdaCallback()
        wk.train(model, (x, y), epochs=8, learning_rate=0.1, callbacks=[last], **changes)
        return wk.predict(last.model, x[:1])[0]["probabilities"][0]

    assert chance_of_rare() < 0.25
    assert chance_of_rare(class_weights="balanced") == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize("precision", ["mixed_float16", "mixed_bfloat16"])
def test_mixed_precision_learns_and_leaves_a_float32_model(precision, folder):
    watch = keras.callbacks.LambdaCallback()
    result = wk.train(
        tiny("cic1d", dropout=0.0), folder, epochs=5, precision=precision, callbacks=[watch]
    )
    assert watch.model.get_layer("block1_a_conv").dtype_policy.name == precision
    assert {layer.compute_dtype for layer in result.model.layers} == {"float32"}
    assert result.history[-1]["loss"] < 0.8 * result.history[0]["loss"]


def test_mistakes_are_named_before_training(folder, tmp_path):
    with pytest.raises(wk.InputError, match="5 unnamed classes and the data has 3"):
        wk.train(tiny(classes=5), folder)
    with pytest.raises(wk.InputError, match="no 'epoch'"):
        wk.train(tiny(), folder, epoch=3)
    x, y = shapes(9)
    with pytest.raises(wk.InputError, match="two classes or more"):
        wk.train(tiny(), (x, y * 0))
    write_folder(tmp_path / "train", x[y > 0], y[y > 0])
    write_folder(tmp_path / "test", x, y)
    with pytest.raises(wk.InputError, match=r"train lacks: \['across'\]"):
        wk.train(tiny(), tmp_path)


ON_JAX = """
import sys
sys.modules["tensorflow"] = None
import numpy as np, wsms_keras as wk
from tests.helpers import shapes, tiny
import keras
keras.utils.set_random_seed(0)
x, y = shapes(150)
result = wk.train(tiny("wsms_cic3d", dropout=0.1), (x, y), sys.argv[1], epochs=8)
assert result.evaluation.accuracy > 0.8, result.history
np.save(sys.argv[1] + "/y.npy", result.model.predict_on_batch(x[:8].astype("float32")))
"""


def test_jax_trains_with_no_tensorflow_and_its_model_exports_here(tmp_path):
    python("-c", ON_JAX, tmp_path, KERAS_BACKEND="jax")
    model = wk.load_model(tmp_path)
    np.testing.assert_allclose(model(shapes(150)[0][:8]), np.load(tmp_path / "y.npy"), atol=1e-4)
    assert wk.export_tflite(model, tmp_path / "model.tflite").agreement == 1


def test_no_pipeline_autotunes_since_that_stalls_between_epochs():
    data = wk.load_data(shapes(30))
    batches = Batches(data.splits["train"], data.input_shape, wk.Recipe(batch_size=8), 0, seed=0)
    for pipeline in data.train, batches.for_fit():
        assert pipeline.options().autotune.enabled is False
        assert len(list(pipeline)) == len(pipeline)


def test_reduce_lr_on_plateau_lowers_the_rate():
    reduce = keras.callbacks.ReduceLROnPlateau(factor=0.1, patience=1, min_delta=99)
    wk.train(tiny("nin"), shapes(30), epochs=3, schedule=((0, 1),), callbacks=[reduce])
    assert float(reduce.model.optimizer.learning_rate) == pytest.approx(0.03 * 0.1**2)


def test_a_users_augmentation_runs_after_the_recipes_and_is_checked():
    seen = []

    def invert(x):
        seen.append(x)
        return 255 - x

    recipe = wk.RECIPES["cifar"].but(augmentation=invert)
    assert recipe.augmentation.flip
    split = wk.load_data(shapes(30)).splits["train"]
    batch = Batches(split, (16, 16, 3), recipe.for_images(30), 0, seed=0)[0][0]
    np.testing.assert_array_equal(batch, 255 - seen[0])
    with pytest.raises(wk.InputError, match="range of 0–255"):
        wk.train(tiny("nin"), shapes(30), augmentation=keras.layers.Rescaling(1 / 255))


def test_a_small_start_grows_to_the_full_size_where_the_model_allows(folder):
    def sides_seen(model):
        sides = []
        note = lambda x: sides.append(x.shape[1]) or x  # noqa: E731
        wk.train(model, folder, epochs=4, small_start=0.5, augmentation=note)
        return list(dict.fromkeys(sides))

    assert sides_seen(tiny("pooled_nin")) == [8, 12, 16]
    top = [keras.layers.Rescaling(1 / 255), keras.layers.Flatten(), keras.layers.Dense(3)]
    assert sides_seen(keras.Sequential([keras.Input((16, 16, 3)), *top])) == [16]


def test_bfloat16_is_the_default_only_where_it_gains_and_a_run_keeps_its_own(
    folder, tmp_path, monkeypatch
):
    def precision_for(model):
        return default_precision(Classifier.of(model), Devices())

    monkeypatch.setattr(runtime, "has_fast_bfloat16", lambda: False)
    assert precision_for(tiny("nin")) == "float32"
    first = wk.train(tiny("nin"), folder, tmp_path, epochs=1)
    monkeypatch.setattr(runtime, "has_fast_bfloat16", lambda: True)
    assert precision_for(tiny("nin")) == "mixed_bfloat16"
    assert precision_for(tiny("mobilenetv4_small")) == "float32"
    assert wk.train(tiny("nin"), folder, tmp_path, epochs=1).history == first.history


def test_model_checkpoint_saves_a_model_that_loads(tmp_path):
    save = keras.callbacks.ModelCheckpoint(str(tmp_path / "last.keras"))
    result = wk.train(tiny("nin"), shapes(30), epochs=1, callbacks=[save])
    saved = keras.saving.load_model(tmp_path / "last.keras")
    assert_same_weights(saved.get_weights()[:3], result.model.get_weights()[:3])


def test_alternate_flips_show_each_side_once_in_two_epochs():
    split = wk.load_data(shapes(30)).splits["train"]
    recipe = wk.Recipe(batch_size=len(split), augmentation=wk.Augmentation(flip=True))
    batches, seen = Batches(split, (16, 16, 3), recipe.but(alternate_flips=True), 0, seed=0), []
    for epoch in 0, 1:
        batches.start(epoch)
        seen.append(batches[0][0][np.argsort(batches.order.ravel())])
    np.testing.assert_allclose(seen[0], seen[1][:, :, ::-1], atol=1e-3)


def test_the_time_left_allows_for_a_small_start(capsys, monkeypatch):
    progress = Progress(first_epoch=0, pixels=[16 * 16, 32 * 32, 32 * 32], steps=1)
    progress.on_train_begin()
    monkeypatch.setattr("time.monotonic", lambda: progress.began + 10.01)
    progress.on_epoch_end(0, {"loss": 1, "accuracy": 1, "val_accuracy": 1})
    assert capsys.readouterr().err.endswith("01:20 left\n")

"""What a model says of itself, and how one from elsewhere comes to say it."""

import keras
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from keras import layers

import wsms_keras as wk
from benchmarks.cpp_loader import Servable
from tests.helpers import CLASSES, as_if_trained, python, shapes, tiny, write_folder
from wsms_keras.deploy.tflite import runner

X, Y = shapes(60)


def net(*first, top=None, middle=()):
    body = [layers.Conv2D(6, 3, padding="same", activation="relu"), *middle, layers.MaxPooling2D()]
    body += [layers.Conv2D(8, 3, padding="same"), layers.GlobalAveragePooling2D()]
    top = top or [layers.Dense(3, activation="softmax")]
    return keras.Sequential([keras.Input((16, 16, 3)), *first, *body, *top])


def answers(model, x=X[:6]):
    return np.array([each["probabilities"] for each in wk.predict(model, x)])


@pytest.mark.parametrize("says", [[0.99, 0.05], [0.99, 0.01], [0.99] + [0.05] * 9, [0.99]])
def test_sigmoids_are_unchanged_and_one_is_two_classes(says, tmp_path):
    model = net(layers.Rescaling(1 / 255), top=[layers.Dense(len(says), activation="sigmoid")])
    logits = np.log(says) - np.log1p(-np.array(says))
    model.layers[-1].set_weights([np.zeros((8, len(says))), logits])
    expected = says if len(says) > 1 else [0.01, 0.99]
    np.testing.assert_allclose(answers(model)[0], expected, atol=1e-5)
    export = wk.export_tflite(model, tmp_path / "m.tflite")
    np.testing.assert_allclose(runner(export.path)(X[:1])["probabilities"][0], expected, atol=1e-5)


def test_one_sigmoid_trains_and_grows_into_three_classes():
    model = net(layers.Rescaling(1 / 255), top=[layers.Dense(1, activation="sigmoid")])
    x = np.concatenate([X // 3, shapes(60, seed=1)[0]])
    result = wk.train(model, (x, np.repeat(["bar", "square"], 60)), epochs=12)
    assert result.evaluation.accuracy > 0.85
    np.testing.assert_allclose(answers(wk.wsms(model, stages=2)), answers(model), atol=1e-5)
    three = answers(wk.with_classes(model, ["square", "new", "bar"]))
    np.testing.assert_allclose(three[:, 0] / three[:, ::2].sum(1), answers(model)[:, 1], atol=1e-5)


def test_a_single_linear_output_must_be_declared():
    model = net(layers.Rescaling(1 / 255), top=[layers.Dense(1)])
    with pytest.raises(wk.InputError, match=r"as_classifier\(model, output="):
        wk.predict(model, X[0])
    expected = keras.ops.sigmoid(model(X[:6]))[:, 0]
    np.testing.assert_allclose(answers(wk.as_classifier(model, output="logits"))[:, 1], expected)
    model.compile("adam", keras.losses.BinaryCrossentropy(from_logits=True))
    np.testing.assert_allclose(answers(model)[:, 1], expected, atol=1e-6)


@pytest.mark.parametrize(
    ("pixels", "given"),
    [
        ((0, 1), X / 255),
        ((-1, 1), X / 127.5 - 1),
        ((0, 255), X),
        (keras.applications.resnet.preprocess_input, None),
    ],
)
def test_an_open_range_is_refused_by_every_job_until_it_is_declared(pixels, given, tmp_path):
    model = as_if_trained(net())
    jobs = [
        lambda: wk.predict(model, X),
        lambda: wk.evaluate(model, (X / 255, Y)),
        lambda: wk.train(model, (X, Y)),
        lambda: wk.export_tflite(model, tmp_path / "m.tflite"),
        lambda: wk.wsms(model, stages=2),
        lambda: wk.with_classes(model),
    ]
    for job in jobs:
        with pytest.raises(wk.InputError, match=r"wk\.as_classifier\(model, pixels="):
            job()
    expected = model(pixels(X.astype("float32")) if given is None else given)[:6]
    mine = wk.as_classifier(model, CLASSES, pixels)
    np.testing.assert_allclose(answers(mine), expected, atol=1e-4)
    np.testing.assert_allclose(answers(wk.wsms(mine, stages=2)), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("scale", "activation", "is_proven"),
    [(1, None, True), (1 / 255, None, False), (1 / 255, "tanh", False)],
)
def test_batch_statistics_prove_raw_pixels_and_nothing_else(scale, activation, is_proven):
    model = net(middle=[layers.Activation(activation), layers.BatchNormalization(momentum=0)])
    model(X * scale, training=True)
    if is_proven:
        np.testing.assert_allclose(answers(model), model(X[:6]), atol=1e-5)
    else:
        with pytest.raises(wk.InputError, match="pixels="):
            wk.predict(model, X)


def test_a_rescaling_from_the_unit_range_proves_nothing():
    with pytest.raises(wk.InputError, match="pixels="):
        wk.predict(as_if_trained(net(layers.Rescaling(2, -1))), X)


def test_numbered_folders_have_two_orders_so_one_must_be_declared(tmp_path):
    names = sorted(str(i) for i in range(12))
    x = np.random.default_rng(0).integers(256, size=(12, 4, 4, 3), dtype="uint8")
    top = layers.Dense(12)
    model = keras.Sequential(
        [keras.Input((4, 4, 3)), layers.Rescaling(1 / 255, -0.5), layers.Flatten(), top]
    )
    top.set_weights([x.reshape(12, -1).T / 255 - 0.5, np.full(12, 0.1)])
    write_folder(tmp_path, x, range(12), names)
    with pytest.raises(wk.InputError, match=r"two ways: 0, 1, 10, 11.*classes=\["):
        wk.evaluate(model, tmp_path)
    assert wk.evaluate(wk.as_classifier(model, names), tmp_path).accuracy == 1
    assert wk.evaluate(model, (x, np.arange(12))).accuracy == 1


@pytest.mark.parametrize(
    "first", [layers.GaussianNoise(0.5), layers.RandomContrast(0.2), layers.RandAugment()]
)
def test_an_augmentation_layer_does_not_turn_preprocessing_off(first):
    base = keras.applications.MobileNet((32, 32, 3), alpha=0.25, include_top=False, weights=None)
    base = keras.Model(base.input, base.get_layer("conv_pw_2_relu").output)
    images = keras.Input((32, 32, 3))
    staged = wk.wsms(keras.Model(images, base(first(images))), classes=5, stages=2)
    x = shapes(4, side=32)[0].astype("float32")
    seen = keras.Model(staged.input, staged.get_layer("conv1").input)
    np.testing.assert_allclose(seen(x, training=False), x / 127.5 - 1, atol=1e-4)
    assert np.min(seen(x, training=True)) < -0.5, "the augmentation has clipped it to 0–255"


@pytest.mark.slow
@pytest.mark.parametrize(("name", "mean"), [("B0", 123.675), ("B3", 123.675), ("S", 127.5)])
def test_efficientnet_v2_gets_the_range_that_it_was_trained_on(name, mean):
    build = getattr(keras.applications, f"EfficientNetV2{name}")
    base = build(False, None, input_shape=(64, 64, 3), include_preprocessing=False)
    first = wk.wsms(base, classes=5, stages=2).get_layer("preprocess")
    assert first.mean.numpy()[0] == pytest.approx(mean, abs=0.01)


def test_the_model_passed_in_and_all_made_from_it_know_their_classes_and_pictures(folder, tmp_path):
    model = net(layers.Rescaling(1 / 255))
    count = len(model.layers)
    result = wk.train(model, folder, epochs=2, verbose=False)
    model.save(tmp_path / "mine.keras")
    made = [
        model,
        tmp_path / "mine.keras",
        wk.wsms(model, stages=2),
        wk.with_classes(model),
        keras.Sequential([keras.Input((16, 16, 3)), layers.RandomFlip(), model]),
    ]
    for each in made:
        scored = wk.evaluate(each, folder)
        assert (scored.images, list(scored.per_class)) == (36, CLASSES)
        assert scored.accuracy == result.evaluation.accuracy
    assert len(model.layers) == count
    stock = "import keras, sys; keras.saving.load_model(sys.argv[1])"
    python("-c", stock, tmp_path / "mine.keras")


def test_a_new_top_on_our_layers_drops_the_names_and_keeps_the_pictures(trained, folder):
    top = layers.Dense(3)(trained.layers[-2].output)
    card = wk.card_of(keras.Model(trained.input, top))
    assert (card.classes, card.output) == (None, "logits")
    assert card.pictures == wk.card_of(trained).pictures


def test_a_models_own_fit_shows_on_its_card():
    model = tiny("nin")
    assert not wk.card_of(model).trained
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(X, Y, verbose=0)
    assert wk.card_of(model).trained
    assert not wk.card_of(keras.models.clone_model(model)).trained


@pytest.mark.parametrize("name", ["preresnet29", "cic1d", "pooled_nin"])
def test_each_class_keeps_its_weights_by_name(name, caplog):
    old = as_if_trained(tiny(name, classes=["a", "b", "c"]))
    before = answers(old)
    np.testing.assert_allclose(answers(wk.with_classes(old, [*"cab"])), before[:, [2, 0, 1]], 1e-4)
    assert not caplog.text
    grown = answers(wk.with_classes(old, [*"adbc"]))[:, [0, 2, 3]]
    np.testing.assert_allclose(grown / grown.sum(axis=1, keepdims=True), before, rtol=1e-4)
    assert "is reinitialised for 1 of 4 classes" in caplog.text


def test_a_head_with_no_names_takes_them():
    old = as_if_trained(tiny("preresnet29"))
    for named in wk.with_classes(old, CLASSES), wk.wsms(old, CLASSES):
        np.testing.assert_allclose(answers(named), answers(old), atol=1e-6)
        assert list(wk.card_of(named).classes) == CLASSES


class Times(layers.Layer):
    def __init__(self, k):
        super().__init__()
        self.k = k

    def call(self, x):
        return x * self.k


def test_a_layer_that_takes_no_keywords_trains_and_exports(tmp_path):
    model = net(Times(1 / 255))
    wk.train(model, (X, Y), epochs=1, verbose=False)
    assert wk.export_tflite(model, tmp_path / "m.tflite").difference < 1e-4


@pytest.mark.parametrize(
    ("first", "message"),
    [
        (lambda: layers.Lambda(lambda x: x / 255), "Python lambda"),
        (lambda: Times(1 / 255), "register_keras_serializable"),
    ],
)
def test_a_run_that_could_not_be_opened_is_refused_before_it_begins(first, message, tmp_path):
    with pytest.raises(wk.InputError, match=message):
        wk.train(net(first()), (X, Y), tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_an_h5_file_opens(tmp_path):
    model = net(layers.Rescaling(1 / 255))
    model.save(tmp_path / "m.h5")
    np.testing.assert_allclose(answers(tmp_path / "m.h5"), answers(model), atol=1e-6)


@pytest.fixture(scope="module")
def starts(folder):
    own = [net(layers.Rescaling(1 / 255), top=[layers.Dense(3, top)]) for top in (None, "sigmoid")]
    models = [tiny("preresnet29"), *own]
    for model in models:
        wk.train(model, folder, epochs=1, verbose=False)
    return models


@settings(max_examples=8)
@given(
    st.integers(0, 2),
    st.lists(st.sampled_from(["save", "wsms", "reverse", "declare"]), min_size=1, max_size=3),
    st.booleans(),
)
def test_any_chain_keeps_the_card_and_the_answers(starts, tmp_path_factory, start, steps, served):
    model, place = starts[start], tmp_path_factory.mktemp("chain")
    card, expected, names = wk.card_of(model), answers(model), CLASSES
    for step in steps:
        if step == "save":
            model.save(place / "model.keras")
            model = wk.load_model(place)
        elif step == "reverse":
            names, expected = names[::-1], expected[:, ::-1]
            model = wk.with_classes(model, names)
        elif step == "declare":
            model = wk.as_classifier(model)
        elif not wk.card_of(model).transforms:
            model = wk.wsms(model, stages=2, integration_channels=4)
    for each in model, *([] if wk.card_of(model).transforms else [wk.scale_pool(model)]):
        kept = wk.card_of(each)
        assert (list(kept.classes), kept.pictures) == (names, card.pictures)
        assert (kept.size, kept.trained) == ((16, 16), True)
    if served:
        with Servable(wk.export_saved_model(model, place / "served").path) as servable:
            exported = servable.run("serving_pixels", images=X[:6])["probabilities"]
    else:
        exported = runner(wk.export_tflite(model, place / "m.tflite").path)(X[:6])["probabilities"]
    for got in answers(model), exported:
        np.testing.assert_allclose(got, expected, atol=1e-4)

import keras
import numpy as np
import pytest
import tensorflow as tf

import wsms_keras as wk
from tests.helpers import as_if_trained, assert_same_weights, layers_of, python, shapes, tiny

X = shapes(4)[0].astype("float32")


def test_convolutions_are_shared_and_norms_are_not():
    plain, staged = tiny("preresnet29"), tiny()
    convs, norms = layers_of(plain, keras.layers.Conv2D), layers_of(plain)
    assert len(layers_of(staged, keras.layers.Conv2D)) == len(convs) + 1
    per_block = (len(norms) - 1) // 3
    assert len(layers_of(staged)) == (3 + 2 + 1) * per_block + 2


def test_a_stage_is_the_backbone_on_a_smaller_image():
    plain = as_if_trained(tiny("densenet40_k12"))
    staged = wk.wsms(plain)
    half = wk.with_classes(plain, input_shape=(8, 8))
    expected = keras.Model(half.input, half.get_layer("block2_end").output)
    actual = keras.Model(staged.input, staged.get_layer("stage2_block2_end").output)
    np.testing.assert_allclose(actual(X), expected(keras.ops.average_pool(X, 2)), atol=1e-4)


@pytest.mark.parametrize(
    ("name", "layer"), [("wsms_preresnet29", "stem_conv"), ("wsms_cic3d", "block1_b_sparse")]
)
def test_a_shared_kernels_gradient_is_the_sum_over_stages(name, layer):
    options = {"dropout": 0.0} if "cic" in name else {}
    shared, apart = tiny(name, **options), tiny(name, share=False, **options)
    names = {each.name for each in shared.layers}
    for each in apart.layers:
        twin = each.name if each.name in names else each.name.split("_", 1)[1]
        each.set_weights(shared.get_layer(twin).get_weights())

    def gradients(model, layers):
        with tf.GradientTape() as tape:
            loss = -tf.reduce_sum(tf.math.log(model(X, training=True)[:, 0]))
        return tape.gradient(loss, [model.get_layer(name).kernel for name in layers])

    by_stage = gradients(apart, [layer, f"stage2_{layer}", f"stage3_{layer}"])
    assert all(np.abs(gradient).max() > 1e-4 for gradient in by_stage)
    np.testing.assert_allclose(gradients(shared, [layer])[0], sum(by_stage), atol=1e-3, rtol=1e-3)


RELOAD = """
import sys, numpy as np, wsms_keras, keras
model = keras.saving.load_model(sys.argv[1] + "/model.keras")
np.save(sys.argv[1] + "/y.npy", model(np.load(sys.argv[1] + "/x.npy")))
print(len(model.weights), model.count_params())
"""


@pytest.mark.parametrize("depth", [11, pytest.param(1001, marks=pytest.mark.slow)])
def test_sharing_and_separate_norms_survive_a_new_process(depth, tmp_path):
    model = as_if_trained(tiny(depth=depth))
    for norm in layers_of(model):  # or a thousand layers would saturate the softmax
        norm.gamma.assign(norm.gamma * 0.3)
    model.save(tmp_path / "model.keras")
    np.save(tmp_path / "x.npy", X)
    printed = python("-c", RELOAD, tmp_path).stdout.split()
    assert printed == [str(len(model.weights)), str(model.count_params())]
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), model(X), atol=1e-5)


def test_layers_of_the_result_belong_to_its_graph():
    model = tiny()
    assert keras.Model(model.input, [layer.output for layer in model.layers[1:]])(X)


def test_an_open_input_size_stays_open():
    model = tiny(input_shape=(None, None, 3))
    for side in 17, 40:
        assert model.predict_on_batch(np.zeros((1, side, 33, 3))).shape == (1, 3)


def test_a_users_own_fit_learns():
    data = wk.load_data(shapes(300), batch_size=16)
    model = tiny(classes=data.class_names)
    model.compile(
        keras.optimizers.Adam(0.01), "sparse_categorical_crossentropy", metrics=["accuracy"]
    )
    history = model.fit(data.train, validation_data=data.validation, epochs=6, verbose=0).history
    assert history["val_accuracy"][-1] > 0.9
    assert wk.evaluate(model, data).accuracy == pytest.approx(history["val_accuracy"][-1])


def test_a_stock_keras_export_of_channel_conv_works(tmp_path):
    model = as_if_trained(tiny("cic3d"))
    model.export(tmp_path, verbose=False)
    loaded = tf.saved_model.load(tmp_path)
    np.testing.assert_allclose(loaded.serve(X), model(X), atol=1e-5)


def test_scale_pooling_shares_everything_and_widens():
    pooled = as_if_trained(tiny("pooled_preresnet29", zooms=(0.5, 1)))
    assert pooled.count_params() == tiny("preresnet29").count_params()
    np.testing.assert_allclose(wk.with_zooms(pooled, (0.5, 1))(X), pooled(X), atol=1e-6)

    wider = wk.with_zooms(pooled, (0.25, 0.5, 1, 2))
    assert_same_weights(wider.get_weights(), pooled.get_weights())
    assert wk.cost_of(wider).multiplications > 4 * wk.cost_of(pooled).multiplications


def test_a_level_sees_a_doubled_object_as_the_next_level_sees_the_original():
    small = wk.with_zooms(as_if_trained(tiny("pooled_preresnet29")), [1])
    large = wk.scale_pool(tiny("preresnet29", input_shape=(32, 32, 3)), zooms=[0.5])
    large.set_weights(small.get_weights())
    np.testing.assert_allclose(large(X.repeat(2, axis=1).repeat(2, axis=2)), small(X), atol=1e-5)


def test_only_a_pooled_model_widens():
    with pytest.raises(wk.InputError, match="not scale-pooled"):
        wk.with_zooms(tiny(), [1])

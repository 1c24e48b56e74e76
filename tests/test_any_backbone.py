import keras
import numpy as np
import pytest
from keras import applications, layers

import wsms_keras as wk
from tests.helpers import as_if_trained, assert_same_weights, layers_of, shapes

X, Y = shapes(6, side=32)
X = X.astype("float32")
FAMILIES = {  # a member, and the module with its preprocess_input
    "MobileNetV3Small": "mobilenet_v3",
    "MobileNet": "mobilenet",
    "ConvNeXtTiny": "convnext",
    "DenseNet121": "densenet",
    "EfficientNetB0": "efficientnet",
    "EfficientNetV2B0": "efficientnet_v2",
    "InceptionResNetV2": "inception_resnet_v2",
    "InceptionV3": "inception_v3",
    "MobileNetV2": "mobilenet_v2",
    "NASNetMobile": "nasnet",
    "ResNet50": "resnet",
    "ResNet50V2": "resnet_v2",
    "VGG16": "vgg16",
    "Xception": "xception",
}


def block(filters, name):
    return [
        layers.Conv2D(filters, 3, name=f"{name}_conv"),
        layers.BatchNormalization(name=f"{name}_bn"),
        layers.ReLU(name=f"{name}_relu"),
    ]


def sequential(*first):
    """With "valid" padding and a flattening top."""
    return keras.Sequential(
        [
            *(keras.Input((32, 32, 3)), *first, *block(4, "one")),
            *(layers.MaxPooling2D(), *block(6, "two")),
            *(layers.MaxPooling2D(), *block(8, "three")),
            *(layers.Flatten(), layers.Dense(3, activation="softmax")),
        ]
    )


def functional():
    """With nested models, bare operations, LayerNormalization and squeeze-and-excite."""
    x = images = keras.Input((32, 32, 3))
    x = x / 255.0
    for filters in 4, 6, 8:
        inner = keras.Input(x.shape[1:])
        y = layers.Conv2D(filters, 3, strides=2, padding="same", name="conv")(inner)
        x = keras.Model(inner, layers.BatchNormalization(name="bn")(y))(x)
        x = keras.Sequential([layers.LayerNormalization(), layers.ReLU()])(x)
        gate = layers.Dense(filters, activation="sigmoid")(layers.GlobalAveragePooling2D()(x))
        x = x + keras.ops.tanh(x * layers.Reshape((1, 1, filters))(gate))
    x = layers.Dense(3, activation="softmax")(layers.GlobalAveragePooling2D()(x))
    return keras.Model(images, x)


def first_stage(model):
    return keras.Model(model.input, model.get_layer("stages_concat").input[0])


@pytest.mark.parametrize("transform", [wk.wsms, wk.scale_pool])
@pytest.mark.parametrize("build", [sequential, functional])
def test_a_users_model_is_left_unchanged_and_its_copy_is_flat(build, transform, tmp_path):
    original = as_if_trained(build())
    original.compile("adam", "mse")
    config, weights = original.get_config(), original.get_weights()
    staged = transform(original, **({"zooms": (1, 2)} if transform is wk.scale_pool else {}))
    staged.compile("adam", "sparse_categorical_crossentropy")
    staged.fit(X, Y, epochs=2, verbose=0)

    assert original.get_config() == config
    assert_same_weights(original.get_weights(), weights)
    assert not layers_of(staged, keras.Model)
    staged.save(tmp_path / "model.keras")
    np.testing.assert_allclose(wk.load_model(tmp_path)(X), staged(X), atol=1e-6)
    assert wk.export_tflite(staged, tmp_path / "model.tflite").difference < 1e-3


def test_a_trained_backbone_starts_with_its_own_answers():
    original = as_if_trained(functional())
    np.testing.assert_allclose(wk.wsms(original)(X), original(X), atol=1e-5)


def test_frozen_layers_stay_frozen_in_every_stage():
    original = sequential()
    original.get_layer("one_conv").trainable = original.get_layer("one_bn").trainable = False
    staged = wk.wsms(original)
    frozen = {layer.name for layer in staged.layers if layer.weights and not layer.trainable}
    assert frozen == {"one_conv", "one_bn", "stage2_one_bn", "stage3_one_bn"}


def test_cuts_choose_where_stages_end():
    staged = wk.wsms(sequential(), stages=2, cuts=["one_conv", "two_relu"])
    assert [x.shape[-1] for x in staged.get_layer("stages_concat").input] == [6, 4]


def test_a_models_own_rescaling_and_augmentation_run_once():
    staged = wk.wsms(sequential(layers.RandomFlip(), layers.Rescaling(1 / 255)))
    assert len(layers_of(staged, layers.RandomFlip | layers.Rescaling)) == 2
    assert not wk.layers.Preprocess.of(staged).normalises


def test_a_preprocess_function_goes_inside_the_model():
    original, function = sequential(), applications.resnet.preprocess_input
    features = keras.Model(original.inputs[0], original.get_layer("three_relu").output)
    staged = wk.wsms(original, preprocess=function)
    np.testing.assert_allclose(first_stage(staged)(X), features(function(X.copy())), atol=1e-2)
    with pytest.raises(wk.InputError, match="only scale, shift or reverse"):
        wk.wsms(original, preprocess=np.sqrt)


class Block(layers.Layer):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.norm = layers.BatchNormalization()

    def call(self, x):
        return self.norm(x)


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        (lambda: [Block(name="mine")], "mine keeps a BatchNormalization inside"),
        (
            lambda: [layers.Conv2D(3, 1), layers.Reshape((32, 32, 3), name="rigid")],
            "Stage 2.*rigid",
        ),
    ],
)
def test_a_graph_that_cannot_be_staged_is_refused_with_the_layer(extra, message):
    with pytest.raises(wk.InputError, match=message):
        wk.wsms(sequential(*extra()))


def test_other_things_that_are_no_backbone_are_refused():
    with pytest.raises(wk.InputError, match="not a Functional or Sequential"):
        wk.wsms(keras.Sequential([layers.Conv2D(3, 1)]), classes=3)
    with pytest.raises(wk.InputError, match="Pass classes="):
        wk.wsms(keras.Sequential([keras.Input((8, 8, 3)), layers.Conv2D(3, 1)]), stages=1)
    with pytest.raises(wk.InputError, match="'nowhere'"):
        wk.wsms(sequential(), cuts=["nowhere"])


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.slow] * (i > 0)) for i, n in enumerate(FAMILIES)]
)
def test_every_family_in_keras_applications(name, tmp_path):
    build, module = getattr(applications, name), getattr(applications, FAMILIES[name])
    x = shapes(2, side=225)[0].astype("float32")
    bare = as_if_trained(build(include_top=False, weights=None, input_shape=x.shape[1:]))
    staged = wk.wsms(bare, classes=5)

    maps = staged.get_layer("stages_concat").input
    assert len(maps) == 3
    assert all(abs(each.shape[1] - maps[0].shape[1]) <= 2 for each in maps)
    expected = np.array(bare(module.preprocess_input(x.copy())))
    np.testing.assert_allclose(first_stage(staged)(x), expected, atol=1e-3 * np.abs(expected).max())
    staged.save(tmp_path / "model.keras")
    assert_same_weights(wk.load_model(tmp_path).get_weights(), staged.get_weights())

    topped = wk.wsms(build(weights=None, classes=7))
    assert topped.output_shape == (None, 7)
    assert [m.shape[-1] for m in topped.get_layer("stages_concat").input][1:] == [
        m.shape[-1] for m in maps
    ][1:]

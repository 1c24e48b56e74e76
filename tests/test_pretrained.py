import shutil

import huggingface_hub
import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import save_file
from sklearn.datasets import load_sample_images

import wsms_keras as wk
from benchmarks import tables, weights
from benchmarks.cpp_loader import Servable
from tests.helpers import CLASSES, ROOT, as_if_trained, assert_same_weights, shapes, tiny
from wsms_keras.graph.copying import features_of
from wsms_keras.zoo.weights import cifar10_files

# What timm gives for `photographs()`: the logits of classes 1 to 3, less that of class 0.
TIMM_LOGITS = {
    "resnet18": [[-0.2888, 1.0368, 0.9224], [1.583, 2.6271, 1.081]],
    "resnet50": [[-0.2677, -0.2283, -0.6618], [1.0342, -0.9198, 0.2607]],
    "mobilenetv3_large": [[-1.554, 0.4447, -0.7552], [-0.021, 1.6693, 2.0054]],
    "mobilenetv4_small": [[0.4884, -0.288, 1.0458], [0.1744, 0.2608, 0.0617]],
    "efficientnet_b0": [[1.632, -0.4461, 0.4742], [0.8118, 1.23, 0.9874]],
    "convnext_tiny": [[-0.2667, -0.5078, -0.6395], [0.7654, 1.3281, 1.0757]],
}
DINOV2_FEATURES = [[-5.5098, -1.1207, -0.8125, -3.5358], [4.7338, -0.1151, 0.3916, -2.152]]


def photographs():
    """Parts of the two that come with scikit-learn."""
    return np.stack([x[100:324, 200:424] for x in load_sample_images().images]).astype("float32")


@pytest.mark.slow
@pytest.mark.parametrize("name", TIMM_LOGITS)
def test_the_port_gives_timms_logits_and_its_wsms_form_starts_there(name):
    plain = wk.create_model(name, weights="pretrained")
    for model in plain, wk.wsms(plain, stages=2):
        logs = np.log(model(photographs()))
        np.testing.assert_allclose(logs[:, 1:4] - logs[:, :1], TIMM_LOGITS[name], atol=1e-3)


@pytest.mark.slow
def test_dinov2_gives_the_originals_features_and_knows_no_classes():
    features = features_of(wk.create_model("dinov2_small", classes=2))(photographs())
    np.testing.assert_allclose(features[:, :4], DINOV2_FEATURES, atol=1e-3)
    with pytest.raises(wk.InputError, match="knows no classes"):
        wk.predict("dinov2_small", photographs())


@pytest.mark.slow
def test_an_imagenet_model_answers_by_name_and_is_served_with_its_own_crop(tmp_path):
    Image.fromarray(load_sample_images().images[1]).save(flower := tmp_path / "flower.jpg")
    model = wk.load_model("mobilenetv4_small")
    (answer,) = wk.predict(model, flower)
    number = int(np.argmax(answer["probabilities"]))
    assert answer["label"] == wk.card_of(model).classes[number]
    assert wk.card_of(model).classes[1] == "goldfish"
    with Servable(wk.export_saved_model(model, tmp_path / "served").path) as servable:
        served = servable.run("serving_default", image_bytes=[flower.read_bytes()])
    np.testing.assert_allclose(served["probabilities"][0], answer["probabilities"], atol=0.01)

    renamed = wk.with_classes(model, [f"class {i}" for i in range(1000)])
    assert wk.predict(renamed, flower)[0]["label"] == f"class {number}"
    few = wk.create_model("mobilenetv4_small", ["goldfish", "daisy"])
    assert wk.predict(few, flower)[0]["label"] == "daisy"
    assert wk.evaluate(model, ([flower], [number])).per_class == {answer["label"]: 1}


def test_only_the_new_families_come_pretrained_and_their_layers_are_then_fixed():
    assert not wk.card_of(wk.create_model("resnet18", width=1)).trained
    with pytest.raises(wk.InputError, match=r"Leave out width.*--weights none"):
        wk.create_model("mobilenetv3_large", width=0.5)
    with pytest.raises(wk.InputError, match="nin has no pretrained weights"):
        wk.create_model("nin", weights="pretrained")
    assert wk.card_of(wk.create_model("cic3d", weights="pretrained")).trained


def test_offline_the_error_names_the_file_and_the_way_out(monkeypatch):
    def offline(*args, **kwargs):
        raise ConnectionError

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", offline)
    with pytest.raises(wk.JobError, match=r"model\.safetensors of timm/resnet18.*--weights"):
        wk.create_model("wsms_resnet18", weights="imagenet")


def test_a_file_of_other_weights_is_refused(tmp_path):
    save_file({"conv1.weight": np.zeros((2, 2), "float32")}, tmp_path / "other.safetensors")
    with pytest.raises(wk.InputError, match="does not hold the weights of timm/resnet18"):
        wk.create_model("resnet18", weights=tmp_path / "other.safetensors")


@pytest.mark.parametrize("name", ["wsms_preresnet29", "cic1d", "pooled_nin"])
def test_new_classes_keep_the_features_and_restart_the_classifier(name):
    old = as_if_trained(tiny(name, classes=CLASSES))
    new = wk.with_classes(old, ["yes", "no"], (20, 20) if name == "cic1d" else None)
    assert new.output_shape == (None, 2)
    np.testing.assert_array_equal(new.trainable_weights[0], old.trainable_weights[0])
    assert wk.layers.Preprocess.of(old).class_names == CLASSES


def test_an_earlier_run_fine_tunes_on_new_classes(run, trained):
    x, y = shapes(90, seed=1)
    data = wk.load_data((x, np.where(y == 2, "box", "bar")))
    model = wk.create_model("wsms_preresnet29", data.class_names, weights=run)
    result = wk.train(model, data, epochs=6, zoom=(1, 1), verbose=False)
    assert result.evaluation.accuracy > 0.9
    norm = "block1_0_a_bn"  # The fine-tuning recipe holds trained statistics still.
    np.testing.assert_array_equal(
        model.get_layer(norm).moving_mean, trained.get_layer(norm).moving_mean
    )
    assert model.get_layer(norm).trainable


def test_weights_from_a_file_are_for_their_own_model_or_its_staged_form(tmp_path):
    plain = as_if_trained(tiny("nin"))
    plain.save(tmp_path / "model.keras")
    staged = wk.create_model("wsms_nin", 5, weights=tmp_path, stages=2)
    np.testing.assert_array_equal(staged.trainable_weights[0], plain.trainable_weights[0])
    with pytest.raises(wk.InputError, match="holds nin"):
        wk.create_model("cic3d", weights=tmp_path)


@pytest.mark.parametrize("name", ["wsms_preresnet29", "cic3d"])
def test_a_cifar10_model_comes_by_name_with_its_classes(name):
    model = wk.create_model(name, weights="cifar10")
    assert wk.cost_of(model) == wk.cost_of(wk.create_model(name))
    assert wk.card_of(model).classes[::9] == ("airplane", "truck")
    assert_same_weights(model.get_weights(), wk.load_model(name).get_weights())

    picture = np.full((32, 32, 3), (130, 180, 240), "uint8")  # grey wings and a fuselage, on sky
    picture[14:17, 3:29] = picture[10:15, 3:6] = 90
    for row in range(7, 24):
        left = 17 - abs(row - 15) * 3 // 4
        picture[row, left : left + 3] = 90
    assert wk.predict(name, picture)[0]["label"] == "airplane"
    numbered = {"x_test": np.stack([picture] * 10), "y_test": np.arange(10)}
    assert wk.evaluate(model, numbered).per_class["airplane"] == 1


def test_cifar10_weights_start_other_forms_and_say_who_has_none():
    assert wk.create_model("pooled_cic3d", 4, weights="cifar10").output_shape == (None, 4)
    with pytest.raises(wk.InputError, match="cic3d and wsms_preresnet29 have"):
        wk.create_model("nin", weights="cifar10")


def test_a_users_folder_comes_before_a_trained_models_name(run, tmp_path, monkeypatch):
    shutil.copytree(run, tmp_path / "cic3d")
    monkeypatch.chdir(tmp_path)
    assert wk.load_model("cic3d").output_shape == (None, 3)


def test_the_shipped_weights_are_small_and_their_record_is_in_the_manual():
    assert sum(path.stat().st_size for path in cifar10_files().values()) < 15e6
    assert {row["model"] for row in tables.read(weights.RESULTS)} == cifar10_files().keys()
    assert weights.table() in (ROOT / "docs/results.md").read_text()

import huggingface_hub
import numpy as np
import pytest
from safetensors.numpy import save_file

import wsms_keras as wk
from tests.helpers import CLASSES, as_if_trained, photo, shapes, tiny

# What timm gives for `photo(224, 224)`: the logits of classes 1 to 4, less that of class 0.
TIMM_LOGITS = {
    "resnet18": [4.5499, 1.7934, 1.1516, 1.8823],
    "resnet50": [1.5124, -1.46, -0.8089, 0.5105],
}


@pytest.mark.slow
@pytest.mark.parametrize("name", TIMM_LOGITS)
def test_the_port_gives_timms_logits_and_its_wsms_form_starts_there(name):
    x = np.asarray(photo(224, 224), "float32")[None]
    for prefix in "", "wsms_":
        logs = np.log(wk.create_model(prefix + name, weights="imagenet")(x))[0]
        np.testing.assert_allclose(logs[1:5] - logs[0], TIMM_LOGITS[name], atol=1e-3)


def test_offline_the_error_names_the_file_and_the_way_out(monkeypatch):
    def offline(*args):
        raise ConnectionError

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", offline)
    with pytest.raises(wk.JobError, match=r"model\.safetensors of timm/resnet18.*--weights"):
        wk.create_model("wsms_resnet18", weights="imagenet")


def test_a_file_of_other_weights_is_refused(tmp_path):
    save_file({"conv1.weight": np.zeros((2, 2), "float32")}, tmp_path / "other.safetensors")
    with pytest.raises(wk.InputError, match="does not hold the weights of timm's resnet18"):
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

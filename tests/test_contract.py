"""What every registered model must do."""

import keras
import numpy as np
import pytest

import wsms_keras as wk
from tests.helpers import as_if_trained, shapes, tiny

QUICK = {"wsms_densenet40_k12", "preresnet29", "wsms_resnet18", "wsms_cic3d", "pooled_cic1d"}
QUICK |= {"dinov2_small", "wsms_mobilenetv4_small"}
# `tiny` makes of each of these the same model as of a shallower one.
DEEPER = ("_k24", "_k26", "164", "1001", "1019", "resnet101", "resnet152")
# Focus does the same around every backbone, so it is tried on one of each kind.
NAMES = [n for n in wk.list_models() if not (n.startswith("focus_") or n.endswith(DEEPER))]
NAMES += ["focus_dinov2_small", "focus_wsms_resnet18", "focus_pooled_cic3d"]


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.slow] * (n not in QUICK)) for n in NAMES]
)
def test_build_fit_save_reload_export(name, tmp_path):
    x, y = shapes(12, side=20)
    x = x[:, :19].astype("float32")
    model = as_if_trained(tiny(name, input_shape=x.shape[1:]))
    assert not any(isinstance(layer, keras.Model) for layer in model.layers)

    model.compile(keras.optimizers.SGD(1e-3), "sparse_categorical_crossentropy")
    stem = model.trainable_weights[0].numpy()
    assert np.isfinite(model.fit(x, y, verbose=0).history["loss"]).all()
    assert (model.trainable_weights[0].numpy() != stem).any()

    model.save(tmp_path / "model.keras")
    again = keras.saving.load_model(tmp_path / "model.keras")
    np.testing.assert_allclose(again(x), model(x), atol=1e-6)

    assert wk.export_saved_model(again, tmp_path / "served").difference < 1e-3
    assert wk.export_tflite(again, tmp_path / "model.tflite").difference < 1e-3

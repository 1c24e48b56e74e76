"""Exports in the programs that really load them."""

import json
import shutil
import subprocess
import sys

import keras
import numpy as np
import onnxruntime
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from keras import layers

import wsms_keras as wk
from benchmarks.cpp_loader import Servable
from tests.helpers import CLASSES, ROOT, as_if_trained, shapes, tiny, write_folder
from wsms_keras import litert, runtime
from wsms_keras.deploy import onnx_file
from wsms_keras.evaluation.classifier import Classifier

can_isolate = shutil.which("unshare") and not subprocess.run(["unshare", "-rn", "true"]).returncode


def with_body(*body):
    top = [layers.GlobalAveragePooling2D(), layers.Dense(3, activation="softmax")]
    first = [keras.Input((16, 16, 3)), layers.Rescaling(1 / 255), layers.Conv2D(8, 3)]
    return as_if_trained(keras.Sequential([*first, *body, *top]))


@pytest.mark.skipif(not can_isolate, reason="MediaPipe reports its use, so it gets no network")
def test_mediapipe_gives_the_label_that_predict_gives(trained, folder, tmp_path):
    x, y = shapes(90, seed=2)
    pooled = tiny("pooled_preresnet29", input_shape=(16, 16, 1), zooms=(0.71, 1))
    grey = wk.train(pooled, (x, np.array(CLASSES)[y]), epochs=12).model
    pictures = sorted(write_folder(tmp_path / "new", *shapes(9, seed=3)).glob("*/*.png"))
    exports = [
        (trained, None),
        (trained, "float16"),
        (trained, "int8"),
        (grey, None),
        (grey, "int8"),
    ]
    paths = [
        wk.export_tflite(model, tmp_path / f"{i}.tflite", quantize, folder, rgb=True).path
        for i, (model, quantize) in enumerate(exports)
    ]
    script = ROOT / "benchmarks/in_mediapipe.py"
    words = "unshare", "-rn", sys.executable, script, "--models", *paths, "--pictures", *pictures
    answers = json.loads(subprocess.check_output(words, text=True))
    assert answers == [[x["label"] for x in wk.predict(model, pictures)] for model, _ in exports]


@pytest.mark.parametrize("name", ["cic3d", "pooled_preresnet29", "dinov2_small"])
def test_every_tensor_has_a_fixed_shape(name, tmp_path):
    export = wk.export_tflite(as_if_trained(tiny(name)), tmp_path / "m.tflite")
    interpreter = Interpreter(str(export.path))
    assert all(-1 not in x["shape_signature"] for x in interpreter.get_tensor_details())
    assert "SHAPE" not in {operation["op_name"] for operation in interpreter._get_ops_details()}


def test_a_file_with_an_open_shape_is_refused(trained, tmp_path, monkeypatch):
    convert = litert.convert
    monkeypatch.setattr(
        litert,
        "convert",
        lambda network, shape, *rest: convert(network, (None, *shape[1:]), *rest),
    )
    with pytest.raises(wk.JobError, match="no fixed shape"):
        wk.export_tflite(trained, tmp_path / "m.tflite")


def test_where_int8_would_change_the_answers_a_form_that_keeps_them_is_written(tmp_path):
    """One channel has a vast range that nothing reads, which leaves no steps for the others."""
    model, data = with_body(layers.ReLU(), layers.Conv2D(160, 1)), shapes(30)
    first, second, last = model.layers[1], model.layers[3], model.layers[-1]
    first.bias.assign(first.bias + np.eye(8)[0] * 1e4)
    second.kernel.assign(second.kernel * (1 - np.eye(8)[0])[:, None])
    features = keras.Model(model.inputs[0], last.input)(data[0])
    last.kernel.assign(last.kernel / np.std(features @ last.kernel, axis=0))
    last.bias.assign(-np.mean(features @ last.kernel, axis=0))
    export = wk.export_tflite(model, tmp_path / "m.tflite", "int8", data)
    assert export.form != "int8"
    assert export.agreement > 0.9
    description = json.loads((tmp_path / "m.tflite.json").read_text())
    assert (description["form"], description["input"]["dtype"]) == (export.form, "uint8")


@pytest.mark.parametrize(("filters", "groups"), [(8, 4), (8, 8), (16, 8)])
def test_a_grouped_convolution_needs_no_xla(filters, groups, tmp_path):
    convolution = layers.Conv2D(filters, 3, 2, "same", groups=groups)
    model = with_body(convolution, layers.BatchNormalization(), layers.ReLU())
    export, x = wk.export_saved_model(model, tmp_path), shapes(2)[0]
    assert b"_XlaMustCompile" not in (export.path / "saved_model.pb").read_bytes()
    with Servable(export.path) as servable:
        served = servable.run("serving_pixels", images=x)["probabilities"]
    np.testing.assert_allclose(served, model(x), atol=1e-5)


class Doubling(keras.Layer):
    def __init__(self, how, **kwargs):
        super().__init__(**kwargs)
        self.how = how

    def call(self, x):
        if self.how == "XLA":
            return tf.function(lambda y: 2 * y, jit_compile=True)(x)
        return tf.ensure_shape(tf.numpy_function(lambda y: 2 * y, [x], x.dtype), x.shape)

    def compute_output_shape(self, shape):
        return shape


@pytest.mark.parametrize("how", ["XLA", "Python"])
def test_the_check_refuses_what_a_server_would(how, tmp_path):
    with pytest.raises(wk.JobError, match=f"TF Serving would refuse.*{how}"):
        wk.export_saved_model(with_body(Doubling(how)), tmp_path / "served")
    assert not list(tmp_path.iterdir())


def test_an_export_needs_no_cpp_library_and_no_tf32(trained, tmp_path, monkeypatch):
    finder, states = Classifier.finder, []

    def watched(*arguments):
        states.append(tf.config.experimental.tensor_float_32_execution_enabled())
        return finder(*arguments)

    monkeypatch.setattr(Classifier, "finder", watched)
    monkeypatch.setattr("ctypes.CDLL", None)
    assert wk.export_saved_model(trained, tmp_path).agreement == 1
    assert states == [False]
    assert tf.config.experimental.tensor_float_32_execution_enabled()


def test_the_config_names_the_path_that_the_shell_would_mount(trained, tmp_path, monkeypatch):
    (tmp_path / "disk").mkdir()
    (tmp_path / "link").symlink_to(tmp_path / "disk")
    monkeypatch.chdir(tmp_path / "link")
    monkeypatch.setenv("PWD", str(tmp_path / "link"))
    wk.export_saved_model(trained, "serving/shapes")
    assert (
        f'"{tmp_path}/link/serving/shapes"'
        in (tmp_path / "disk/serving/shapes/models.config").read_text()
    )


def test_the_server_and_onnx_say_what_predict_says(trained, served, tmp_path):
    x = np.concatenate([shapes(4, seed=3)[0], np.full((1, 16, 16, 3), 255, "uint8")])
    expected = wk.predict(trained, x)
    known = [row["known"] for row in expected]
    assert any(known) and not known[-1]
    with Servable(served.path) as servable:
        assert servable.run("serving_pixels", images=x)["known"].tolist() == known

    session = onnxruntime.InferenceSession(wk.export_onnx(trained, tmp_path / "m.onnx").path)
    assert json.loads(session.get_modelmeta().custom_metadata_map["labels"]) == CLASSES
    probabilities, flags = session.run(None, {"images": x.astype("float32")})
    np.testing.assert_allclose(probabilities, [row["probabilities"] for row in expected], atol=1e-5)
    assert flags.tolist() == known


@pytest.mark.parametrize("name", ["dinov2_small", "wsms_cic3d", "pooled_mobilenetv3_large"])
def test_onnx_takes_each_kind_of_layer(name, tmp_path):
    assert wk.export_onnx(as_if_trained(tiny(name)), tmp_path / "m.onnx").difference < 1e-4


def test_a_wrong_onnx_file_is_caught_and_the_old_one_stays(trained, tmp_path, monkeypatch):
    other = onnx_file.frozen(Classifier.of(as_if_trained(tiny())))
    monkeypatch.setattr(onnx_file, "frozen", lambda _: other)
    (tmp_path / "m.onnx").write_text("old")
    with pytest.raises(wk.JobError, match="does not match"):
        wk.export_onnx(trained, tmp_path / "m.onnx")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.skipif(runtime.gpu_count() > 0, reason="needs a machine that trains on its CPU")
def test_a_run_names_its_device_and_a_gpu_that_it_does_not_use(monkeypatch, capsys):
    monkeypatch.setattr(shutil, "which", lambda name: f"/usr/bin/{name}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    wk.train(tiny("nin"), shapes(12), epochs=1)
    first, second = capsys.readouterr().err.splitlines()[:2]
    assert first.endswith("using the CPU")
    assert ".[gpu]" in second
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert not runtime.has_unused_gpu()

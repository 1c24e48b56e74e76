import json

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

import wsms_keras as wk
from tests.helpers import CLASSES, as_if_trained, shapes, tiny
from wsms_keras import litert
from wsms_keras.deploy import tflite
from wsms_keras.evaluation.classifier import Classifier


@pytest.mark.parametrize("quantize", [None, "float16", "int8"])
def test_the_file_takes_raw_pixels_and_comes_with_its_labels(quantize, trained, folder, tmp_path):
    export = wk.export_tflite(trained, tmp_path / "model.tflite", quantize, folder)
    assert export.accuracy == export.keras_accuracy
    description = json.loads((tmp_path / "model.tflite.json").read_text())
    assert description["labels"] == CLASSES

    interpreter = Interpreter(str(export.path))
    (given,) = interpreter.get_input_details()
    assert np.dtype(given["dtype"]).name == description["input"]["dtype"]
    assert given["quantization"] == ((1, 0) if quantize == "int8" else (0, 0))
    x = shapes(1, seed=3)[0]
    answers = interpreter.get_signature_runner()(images=x.astype(given["dtype"]))
    np.testing.assert_allclose(*answers.values(), trained(x), atol=0.1 if quantize else 1e-4)


@pytest.mark.parametrize("name", ["wsms_cic3d", "wsms_densenet40_k12", "pooled_resnet18"])
def test_int8_is_whole_and_on_xnnpack_for_every_family(name, tmp_path):
    export = wk.export_tflite(as_if_trained(tiny(name)), tmp_path / "m.tflite", "int8", shapes(30))
    interpreter = Interpreter(str(export.path))
    interpreter.allocate_tensors()
    tensors, operations = interpreter.get_tensor_details(), interpreter._get_ops_details()
    on_xnnpack = {i for op in operations if op["op_name"] == "DELEGATE" for i in op["inputs"]}
    kernels = {op["inputs"][1] for op in operations if op["op_name"].endswith("CONV_2D")}
    assert kernels and kernels <= on_xnnpack
    assert sum(tensor["dtype"] == np.float32 for tensor in tensors) == 1  # the output
    assert b"Flex" not in export.path.read_bytes()


def test_keeping_kernels_shared_makes_a_smaller_file(tmp_path):
    model = as_if_trained(tiny("wsms_nin", width=0.5))
    folded, kept = (
        wk.export_tflite(model, tmp_path / "m.tflite", keep_shared=k) for k in (False, True)
    )
    assert kept.size < 0.7 * folded.size


@pytest.mark.parametrize("damage", ["weights", "bytes"])
def test_a_damaged_file_is_caught_and_the_old_one_stays(damage, trained, tmp_path, monkeypatch):
    convert, other = litert.convert, tflite.frozen(Classifier.of(as_if_trained(tiny())))
    damaged = {"weights": lambda _, *rest: convert(other, *rest), "bytes": lambda *_: b"TFL3" * 9}
    monkeypatch.setattr(litert, "convert", damaged[damage])
    (tmp_path / "model.tflite").write_text("old")
    with pytest.raises(wk.JobError, match="does not match"):
        wk.export_tflite(trained, tmp_path / "model.tflite")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [
        ("model.tflite", "old")
    ]


def test_int8_needs_images(trained, tmp_path):
    with pytest.raises(wk.InputError, match="calibrated on your images"):
        wk.export_tflite(trained, tmp_path / "model.tflite", "int8")

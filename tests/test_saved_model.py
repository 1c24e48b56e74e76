from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import text_format
from hypothesis import given, settings
from hypothesis import strategies as st
from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog
from tensorflow_serving.config.model_server_config_pb2 import ModelServerConfig

import wsms_keras as wk
from benchmarks.cpp_loader import Servable
from tests.helpers import CLASSES, as_if_trained, photo, python, scene, shapes, tiny
from tests.pictures import encode, png, png_header, turned, variants
from wsms_keras.data import decoding
from wsms_keras.deploy import decoding as in_graph
from wsms_keras.deploy import saved_model
from wsms_keras.evaluation.classifier import Classifier
from wsms_keras.view import View

SERVED = {name: file for name, (file, _) in variants().items() if name.endswith((".jpg", ".png"))}


@pytest.fixture(scope="module")
def servable(served):
    with Servable(served.path) as servable:
        yield servable


@pytest.fixture(scope="module", params=[(16, 20, 3), (90, 70, 1)])
def decoders(request):
    graph = tf.function(
        lambda file: in_graph.decode(file, request.param), [tf.TensorSpec([], "string")]
    )
    return graph, lambda file: decoding.decode(file, request.param)


def assert_same_pixels(decoders, file, most):
    difference = np.abs(decoders[0](file) - decoders[1](file).astype(float))
    assert difference.max() <= most
    assert difference.mean() < 0.1 * most


@pytest.mark.parametrize("name", SERVED)
def test_the_graph_decodes_as_pillow_does(decoders, name):
    assert_same_pixels(decoders, SERVED[name], most=8 if "cmyk" in name else 2)


@given(st.integers(1, 400), st.integers(1, 400), st.integers(0, 9), st.sampled_from("<>"))
def test_at_any_size_and_orientation(decoders, height, width, orientation, endian):
    assert_same_pixels(decoders, turned(photo(height, width), orientation, endian=endian), most=2)


# By PNG's colour type, its channels and its depths.
PNG_KINDS = {0: (1, (1, 2, 4, 8, 16)), 2: (3, (8, 16)), 3: (1, (1, 2, 4, 8)), 4: (2, (8, 16))}
PNG_KINDS |= {6: (4, (8, 16))}
PNG_MODES = [(kind, depth) for kind, (_, depths) in PNG_KINDS.items() for depth in depths]


@pytest.mark.parametrize(("kind", "depth"), PNG_MODES)
@settings(max_examples=8)
@given(st.booleans(), st.integers(0, 999))
def test_in_every_mode_and_depth_of_png(decoders, kind, depth, has_clear, seed):
    rng = np.random.default_rng(seed)
    colours = rng.integers(2**depth, size=(5, PNG_KINDS[kind][0]))
    colours[1], colours[2] = 2**depth - 1, colours[0] ^ 1  # white, and nearly the transparent one
    values = colours[rng.permutation(np.arange(35) % 5).reshape(5, 7)]
    palette = rng.bytes(3 * 2**depth) if kind == 3 else b""
    clear = rng.bytes(2**depth - 1) if kind == 3 else colours[0].astype(">u2").tobytes()
    file = png(values, kind, depth, clear * (has_clear and kind < 4), palette)
    assert_same_pixels(decoders, file, most=2)


@pytest.mark.parametrize("size", [(48, 64), (301, 170), (20, 24), (33, 200)])
def test_the_graph_crops_as_pillow_does(size):
    file, view = encode(photo(*size), "PNG"), View((20, 24, 3), crop=0.875)
    served = in_graph.decode(tf.constant(file), view).numpy()
    np.testing.assert_allclose(served, decoding.decode(file, view), atol=2)


@pytest.mark.parametrize(
    "view", [View((s, 60, 3), c) for s, c in [(40, None), (150, 0.9), (300, None)]]
)
def test_a_large_jpeg_is_decoded_small_alike_in_both_and_nearly_as_it_is_whole(view):
    marked = turned(scene(0, 300).resize((1203, 1001)), orientation=6)
    whole = decoding.decode(marked, replace(view, full_decoding=True)).astype(float)
    for file in marked, marked[:-2]:
        pixels = decoding.decode(file, view)
        np.testing.assert_allclose(in_graph.decode(tf.constant(file), view), pixels, atol=2)
        assert 0 < np.abs(pixels - whole).mean() < 2.5


def test_a_served_file_gets_the_answer_that_predict_gives(trained, servable, tmp_path):
    for name, file in SERVED.items():
        (tmp_path / name).write_bytes(file)
    expected = wk.predict(trained, [tmp_path / name for name in SERVED])
    answer = servable.run("serving_default", image_bytes=list(SERVED.values()))
    np.testing.assert_allclose(
        answer["probabilities"], [e["probabilities"] for e in expected], atol=5e-3
    )
    assert [label.decode() for label in answer["label"]] == [e["label"] for e in expected]


def test_pixels_are_served_too(servable):
    labels = servable.run("serving_pixels", images=shapes(3)[0])["label"]
    assert [label.decode() for label in labels] == CLASSES


@pytest.mark.parametrize(
    ("file", "message"),
    [
        (b"", "JPEG or a PNG"),
        (variants()["palette.bmp"][0], "JPEG or a PNG"),
        (png_header(2**31 - 1, 2**31 - 1), "past the limit"),
        (
            encode(photo(), "JPEG").replace(b"\x08\x00\x30\x00\x40", b"\x08\xf0\x00\xf0\x00"),
            "past the limit",
        ),
        (encode(photo(), "JPEG")[:700], "(?i)invalid JPEG|jpeg::Uncompress"),
    ],
    ids=["empty", "bmp", "vast png", "vast jpeg", "cut"],
)
def test_bytes_that_cannot_be_served_get_an_error_and_no_guess(servable, file, message):
    with pytest.raises(wk.JobError, match=message):
        servable.run("serving_default", image_bytes=[file])


def test_it_comes_with_warm_up_requests_and_a_config(served, servable):
    records = tf.data.TFRecordDataset(served.path / "assets.extra/tf_serving_warmup_requests")
    requests = [PredictionLog.FromString(r.numpy()).predict_log.request for r in records]
    assert len(requests) == 2
    for request in requests:
        ((key, tensor),) = request.inputs.items()
        inputs = {key: list(tensor.string_val) or tf.make_ndarray(tensor)}
        assert servable.run(request.model_spec.signature_name, **inputs)["label"].shape == (1,)
    text = (served.path.parent / "models.config").read_text()
    (config,) = text_format.Parse(text, ModelServerConfig()).model_config_list.config
    assert (config.name, config.base_path) == ("my__shapes_", str(served.path.parent))


def test_it_loads_without_this_package_and_holds_no_state(served):
    script = (
        "import sys, tensorflow as tf; print(*sorted(tf.saved_model.load(sys.argv[1]).signatures))"
    )
    assert python("-c", script, served.path).stdout.split() == ["serving_default", "serving_pixels"]
    graph = (served.path / "saved_model.pb").read_bytes()
    assert not any(op in graph for op in (b"PyFunc", b"VarHandleOp", b"_XlaMustCompile", b"_Mkl"))


def test_racing_exports_never_overwrite_a_version(tmp_path):
    (tmp_path / "served/7").mkdir(parents=True)

    def publish(number):
        (tmp_path / f"new{number}").mkdir()
        (tmp_path / f"new{number}/saved_model.pb").write_text(str(number))
        return saved_model._publish(tmp_path / f"new{number}", tmp_path / "served")

    with ThreadPoolExecutor(8) as pool:
        versions = list(pool.map(publish, range(40)))
    assert sorted(int(path.name) for path in versions) == list(range(8, 48))
    assert [(path / "saved_model.pb").read_text() for path in versions] == [*map(str, range(40))]


def test_a_damaged_export_is_caught_and_leaves_no_trace(trained, tmp_path, monkeypatch):
    frozen = saved_model.frozen
    other = Classifier.of(as_if_trained(tiny()))
    monkeypatch.setattr(saved_model, "frozen", lambda _: frozen(other))
    with pytest.raises(wk.JobError, match="does not match"):
        wk.export_saved_model(trained, tmp_path / "served")
    assert not list(tmp_path.iterdir())


def test_a_model_of_five_channels_is_served_from_pixels_and_a_pinned_config_is_kept(tmp_path):
    (tmp_path / "models.config").write_text("pinned")
    export = wk.export_saved_model(tiny("nin", input_shape=(8, 8, 5)), tmp_path)
    with Servable(export.path) as servable:
        assert servable.run("serving_default", images=np.zeros((4, 8, 8, 5)))["label"].shape == (4,)
    assert (tmp_path / "models.config").read_text() == "pinned"

"""Pictures of more than 8 bits."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import wsms_keras as wk
from benchmarks.cpp_loader import Servable
from tests.helpers import shapes, tiny
from tests.pictures import encode
from wsms_keras.data import decoding
from wsms_keras.deploy import decoding as in_graph
from wsms_keras.view import View

X, Y = shapes(60)
X[1] //= 4  # A dark picture must stay dark.


def write(root, bits, suffix="png", dtype="uint16", colour=False):
    for i, (image, label) in enumerate(zip(X.astype("int64") << bits - 8, Y, strict=True)):
        (path := root / str(label) / f"{i:02}.{suffix}").parent.mkdir(parents=True, exist_ok=True)
        if colour:
            path.write_bytes(tf.io.encode_png(image.astype(dtype)).numpy())
        else:
            Image.fromarray(image[..., 0].astype(dtype)).save(path)
    return root


@pytest.mark.parametrize(
    ("bits", "suffix", "dtype", "colour"),
    [
        (8, "tif", "uint16", False),
        (10, "png", "uint16", False),
        (12, "png", "uint16", True),
        (12, "tif", "int32", False),
        (12, "tif", "float32", False),
        (16, "png", "uint16", False),
    ],
)
def test_one_range_is_settled_for_the_dataset(bits, suffix, dtype, colour, tmp_path):
    data = wk.load_data(write(tmp_path, bits, suffix, dtype, colour))
    assert data.white == 2**bits - 1
    order = [int(name[2:4]) for name in data.pool.names]
    read = np.concatenate(list(data.pool.batches(data.input_shape)))
    np.testing.assert_array_equal(read, X[order] if colour else X[order][..., :1].repeat(3, -1))


def test_the_card_keeps_the_range_for_predict_and_the_server(tmp_path):
    photos, model = write(tmp_path / "photos", bits=12), tiny("nin")
    dark = photos / "1/01.png"
    with pytest.raises(wk.InputError, match="would look black"):
        wk.predict(model, dark)
    wk.train(model, photos, tmp_path / "run", epochs=2, verbose=False)
    expected = wk.predict(model, X[1, ..., 0])[0]["probabilities"]
    for image in dark, X[1, ..., 0].astype("uint16") * 16, X[1, ..., 0].astype("float32"):
        assert wk.predict(tmp_path / "run", image)[0]["probabilities"] == pytest.approx(expected)
    with Servable(wk.export_saved_model(model, tmp_path / "served").path) as servable:
        served = servable.run("serving_default", image_bytes=[dark.read_bytes()])
    np.testing.assert_allclose(served["probabilities"][0], expected, atol=1e-4)
    with pytest.raises(wk.InputError, match="above 4,095"):
        wk.predict(model, write(tmp_path / "deeper", bits=16) / "0/00.png")


def test_deep_arrays_get_one_range_too():
    data = wk.load_data((X.astype("uint16") * 4, Y))
    assert data.white == 1023
    np.testing.assert_array_equal(next(data.pool.batches(data.input_shape)), X)


@given(st.sampled_from([8, 10, 12, 16]), st.integers(1, 4), st.booleans(), st.integers(0, 9))
def test_the_two_decoders_agree_at_every_depth_and_mode(bits, channels, keyed, seed):
    values = np.random.default_rng(seed).integers(2**bits, size=(9, 7, channels)).astype("uint16")
    file = tf.io.encode_png(values).numpy()
    if keyed and channels == 1:
        file = encode(Image.fromarray(values[..., 0]), "PNG", transparency=int(values[0, 0, 0]))
    view = View((9, 7, 3), white=2**bits - 1)
    served = in_graph.decode(tf.constant(file), view).numpy()
    np.testing.assert_allclose(served, decoding.decode(file, view), atol=1)


def test_a_tflite_file_knows_that_its_model_was_trained_on_zeros_and_ones(tmp_path):
    bits = (X > 128).astype("uint8")
    model = wk.train(tiny("nin", input_shape=X.shape[1:]), (bits, Y), epochs=1).model
    wk.export_tflite(model, tmp_path / "m.tflite")
    ours, exported = (
        [row["probabilities"] for row in wk.predict(each, bits)]
        for each in (model, tmp_path / "m.tflite")
    )
    np.testing.assert_allclose(exported, ours, atol=1e-4)

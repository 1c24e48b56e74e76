import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import wsms_keras as wk
from tests.helpers import shapes, write_folder

X, Y = shapes(30)


def contents(data):
    whole = data.undivided
    return np.concatenate(list(whole.batches(data.input_shape))), whole.labels


@pytest.mark.parametrize(
    ("x", "y"),
    [
        (X / 255, Y),
        (X.astype("float16"), Y.astype("float32")),
        (X.transpose(0, 3, 1, 2), Y[:, None]),
        (X.astype("int64"), np.eye(3)[Y]),
        (X.tolist(), Y + 1),
        (X, np.array(["a", "b", "c"])[Y]),
        (X, np.array([b"a", b"b", b"c"])[Y]),
    ],
)
def test_common_forms_of_arrays_mean_the_same(x, y):
    pixels, labels = contents(wk.load_data((x, y)))
    np.testing.assert_array_equal(pixels, X)
    np.testing.assert_array_equal(labels, Y)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (((X - 100.0) / 50, Y), "not normalised"),
        ((X * np.nan, Y), "NaN"),
        ((X.reshape(30, -1), Y), r"shaped \(30, 768\)"),
        ((X, Y[:5]), "30 images but 5 labels"),
        ((X, Y + 0.5), "whole numbers"),
        ((X, np.ones((30, 3))), "one-hot"),
        (((X, Y), (X / 255, Y)), "Scale them alike"),
        ({"x_train": X, "y_test": Y}, "Name them x and y"),
        (X, "Cannot load a ndarray"),
    ],
)
def test_other_arrays_get_a_message_that_names_the_cause(source, message):
    with pytest.raises(wk.InputError, match=message):
        wk.load_data(source)


def test_an_npz_with_splits_and_names(tmp_path):
    arrays = {
        "x_train": X[..., 0],
        "y_train": Y,
        "test_images": X[2::3, ..., 0],
        "test_labels": Y[2::3],
    }
    np.savez(tmp_path / "data.npz", **arrays, class_names=["z", "y", "x"])
    data = wk.load_data(tmp_path / "data.npz")
    assert (data.input_shape, data.class_names) == ((16, 16, 1), ["z", "y", "x"])
    assert set(data.splits["test"].labels) == {2}


def test_an_npz_is_never_unpickled(tmp_path):
    np.savez(tmp_path / "data.npz", x=X, y=Y.astype(object))
    with pytest.raises(wk.InputError, match="not Python objects"):
        wk.load_data(tmp_path / "data.npz")


@given(st.lists(st.integers(1, 40), min_size=2, max_size=5), st.floats(0.01, 0.99))
def test_holding_out_leaves_every_class_something_to_train_on(sizes, fraction):
    y = np.repeat(np.arange(len(sizes)), sizes)
    splits = wk.load_data((np.zeros((len(y), 5, 5)), y), validation_fraction=fraction).splits
    assert sorted(np.concatenate([split.rows for split in splits.values()])) == [*range(len(y))]
    kept = np.bincount(splits["train"].labels)
    assert kept.min() >= 1
    assert np.abs(kept - (1 - fraction) * np.array(sizes)).max() <= 1


def test_digits_are_all_there_with_a_test_split():
    data = wk.load_data("digits")
    assert sum(map(len, data.splits.values())) == 1797
    assert (data.input_shape, list(data.splits)) == ((32, 32, 3), ["train", "validation", "test"])


@pytest.fixture
def tfds(tmp_path, monkeypatch):
    import tensorflow_datasets as tfds

    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))
    monkeypatch.setattr(tfds.core.utils.gcs_utils, "_is_gcs_disabled", True)
    return tfds


def test_a_tfds_dataset_by_name(tfds):
    class BarsAndBoxes(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            label = tfds.features.ClassLabel(names=["across", "down", "box"])
            features = tfds.features.FeaturesDict({"image": tfds.features.Image(), "label": label})
            return self.dataset_info_from_configs(
                features=features, supervised_keys=("image", "label")
            )

        def _split_generators(self, manager):
            return {"train": self._generate_examples(Y), "test": self._generate_examples([-1] * 30)}

        def _generate_examples(self, labels):
            return ((i, {"image": X[i], "label": label}) for i, label in enumerate(labels))

    data = wk.load_data("bars_and_boxes")
    assert (data.class_names, data.test) == (["across", "down", "box"], None)
    expected = {(image.tobytes(), label) for image, label in zip(X, Y, strict=True)}
    assert {
        (image.tobytes(), label) for image, label in zip(*contents(data), strict=True)
    } == expected

    with pytest.raises(wk.InputError, match="not a folder"):
        wk.load_data("no_such_photos")


def datasets():
    slices = tf.data.Dataset.from_tensor_slices
    yield slices((X, Y))
    yield slices((X / 255, np.eye(3)[Y])).batch(7)
    yield slices({"image": X, "label": np.array(["a", "b", "c"])[Y]})
    yield slices((X, Y)).shuffle(30).batch(4)


@pytest.mark.parametrize("number", range(4))
def test_a_tf_data_dataset(number):
    pixels, labels = contents(wk.load_data(list(datasets())[number]))
    pairs = zip(map(bytes, pixels), labels, strict=True)
    assert sorted(pairs) == sorted(zip(map(bytes, X), Y, strict=True))


def test_datasets_bring_their_names_and_splits_and_must_end(tmp_path):
    write_folder(tmp_path, X, Y, "zyx")
    dataset = keras.utils.image_dataset_from_directory(tmp_path, image_size=(8, 8), verbose=False)
    data = wk.load_data({"train": dataset, "test": dataset})
    assert (data.class_names, len(data.splits["test"])) == (["x", "y", "z"], 30)
    with pytest.raises(wk.InputError, match="repeats for ever"):
        wk.load_data(dataset.repeat())


def test_lists_of_paths_and_of_pil_images(tmp_path):
    paths = sorted(write_folder(tmp_path, X, Y).glob("*/*"), key=lambda path: path.name)
    for images in paths, [*map(str, paths)], [*map(Image.fromarray, X)], [*map(Image.open, paths)]:
        pixels, labels = contents(wk.load_data((images, list(Y))))
        np.testing.assert_array_equal(pixels, X)
        np.testing.assert_array_equal(labels, Y)


def test_arrays_of_different_sizes_are_resized():
    data = wk.load_data(([x[: 10 + i % 3] for i, x in enumerate(X)], Y), size=8)
    assert contents(data)[0].shape == (30, 8, 8, 3)


def test_floats_a_little_past_one_are_still_a_unit_range():
    np.testing.assert_allclose(contents(wk.load_data((X / 250, Y)))[0], X * 1.02, atol=5.2)
    with pytest.raises(wk.InputError, match="not normalised"):
        wk.load_data((X / 100, Y))

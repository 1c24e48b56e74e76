import os
import shutil

import numpy as np
import pytest
from PIL import Image

import wsms_keras as wk
from tests.helpers import CLASSES, photo, shapes, write_folder
from tests.pictures import encode, png_header, variants
from wsms_keras.data import cache, decoding


def counts(data):
    return {name: len(split) for name, split in data.splits.items()}


def everything(pipeline):
    return [np.concatenate(column) for column in zip(*pipeline.as_numpy_iterator(), strict=True)]


@pytest.mark.parametrize("name", variants())
def test_one_picture_gives_the_same_pixels_however_it_was_saved(name):
    file, shown = variants()[name]
    expected = np.array(shown.resize((20, 16), Image.Resampling.BILINEAR), int)
    assert np.abs(decoding.decode(file, (16, 20, 3)) - expected).max() <= 6


def test_the_validation_split_is_stratified_stable_and_apart(folder, tmp_path):
    data, moved = wk.load_data(folder), wk.load_data(shutil.copytree(folder, tmp_path / "moved"))
    validation = data.splits["validation"]
    assert np.bincount(validation.labels).tolist() == [12, 12, 12]
    assert validation.names == moved.splits["validation"].names
    assert validation.names != wk.load_data(folder, seed=1).splits["validation"].names
    assert len({*validation.names, *data.splits["train"].names}) == 180
    assert data.test is None


def test_each_epoch_has_every_image_once_in_a_new_order(folder):
    pipeline = wk.load_data(folder, batch_size=13).train
    (x, y), (again, _) = everything(pipeline), everything(pipeline)
    assert x.shape == (144, 16, 16, 3)
    assert len(np.unique(x, axis=0)) == 144
    assert np.array_equal(np.unique(x, axis=0), np.unique(again, axis=0))
    assert not np.array_equal(x, again)
    assert len(set(y[:13])) == 3
    assert min(len(labels) for _, labels in pipeline) > 1  # though 144 is 11 × 13 + 1


@pytest.mark.parametrize("validation", ["val", "Valid", "VALIDATION"])
def test_split_folders_match_classes_by_name(validation, tmp_path):
    x, y = shapes(12)
    write_folder(tmp_path / "Train", x, y)
    write_folder(tmp_path / validation, x[y > 0], y[y > 0])
    write_folder(tmp_path / "test", x[y == 2], y[y == 2])
    data = wk.load_data(tmp_path)
    assert counts(data) == {"train": 12, "validation": 8, "test": 4}
    assert set(everything(data.test)[1]) == {2}


def test_a_class_may_be_called_train(tmp_path):
    data = wk.load_data(write_folder(tmp_path, *shapes(9), ["bus", "car", "train"]))
    assert data.class_names == ["bus", "car", "train"]


def test_litter_is_neither_image_nor_class_and_odd_names_are_images(tmp_path):
    write_folder(tmp_path, *shapes(9))
    png = encode(photo(), "PNG")
    litter = "down/.DS_Store down/._0.jpg down/Thumbs.db down/notes.txt __MACOSX/down/._0.png"
    for name in [*litter.split(), ".ipynb_checkpoints/a.png", "README.md"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(png if "ipynb" in name else b"litter")
    (tmp_path / "empty").mkdir()
    (tmp_path / "down/deeper").mkdir()
    (tmp_path / "down/deeper/loop").symlink_to(tmp_path)
    for name in (
        "really_png.JPG",
        "写真.jfif",
        "no_suffix",
        "deeper/a.png",
        os.fsdecode(b"\xe9.png"),
    ):
        (tmp_path / "down" / name).write_bytes(png)
    data = wk.load_data(tmp_path)
    assert (data.class_names, sum(counts(data).values())) == (CLASSES, 14)


def test_every_unreadable_image_is_named_at_once(tmp_path):
    write_folder(tmp_path, *shapes(9))
    bad = {
        "empty.jpg": b"",
        "cut.jpg": encode(photo(), "JPEG")[:700],
        "phone.heic": b"\0\0\0\x18ftypheic",
        "vast.png": png_header(12_000, 12_000),
        "vaster.png": png_header(90_000, 90_000),
    }
    for name, content in bad.items():
        (tmp_path / "down" / name).write_bytes(content)
    (tmp_path / "down/gone.png").symlink_to("nowhere")
    with pytest.raises(wk.InputError, match="6 of 15 images") as error:
        wk.load_data(tmp_path)
    assert all(name in str(error.value) for name in [*bad, "gone.png"])
    assert str(error.value).count("120,000,000 pixels") == 2


def test_images_in_no_class_are_not_dropped_in_silence(tmp_path):
    write_folder(tmp_path / "train", *shapes(9))
    write_folder(tmp_path, *shapes(2), ["test"] * 3)
    with pytest.warns(UserWarning, match="2 images.*not used: test"):
        assert "test" not in wk.load_data(tmp_path).splits


def test_unclear_layouts_are_refused(tmp_path):
    with pytest.raises(wk.InputError, match="no class folders"):
        wk.load_data(tmp_path)
    with pytest.raises(wk.InputError, match="no folder or"):
        wk.load_data(tmp_path / "missing")
    for name in "val", "valid":
        write_folder(tmp_path / name, *shapes(3))
    with pytest.raises(wk.InputError, match="both validation"):
        wk.load_data(tmp_path)


def test_the_cache_is_used_until_a_file_changes(tmp_path, monkeypatch):
    write_folder(tmp_path, *shapes(9))
    path = tmp_path / "down/a.bmp"
    Image.new("RGB", (16, 16), "red").save(path)
    wk.load_data(tmp_path)
    entries = len(list(cache.folder().glob("*/*.u8")))
    with monkeypatch.context() as patch:
        patch.setattr(decoding, "decode", None)
        wk.load_data(tmp_path)

    before = path.stat()  # The same name, size and date.
    Image.new("RGB", (16, 16), "blue").save(path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    whole = wk.load_data(tmp_path).undivided
    assert next(whole.batches((16, 16, 3)))[whole.names.index("down/a.bmp"), 0, 0, 2] == 255
    assert len(list(cache.folder().glob("*/*.u8"))) == entries


def test_large_photographs_shrink_by_default(tmp_path):
    write_folder(tmp_path, [np.array(photo(300 + i, 500)) for i in range(6)], [0, 1, 2] * 2)
    assert wk.load_data(tmp_path).input_shape == (224, 224, 3)
    assert everything(wk.load_data(tmp_path, (8, 12, 1)).train)[0].shape == (3, 8, 12, 1)


def test_numbered_classes_are_in_numerical_order(tmp_path):
    names = [str(i) for i in range(12)]
    assert (
        wk.load_data(write_folder(tmp_path, shapes(12)[0], range(12), names)).class_names == names
    )


def test_splits_with_longer_names_and_bad_files_in_both(tmp_path):
    for name in "training_set", "test_set":
        write_folder(tmp_path / name, *shapes(6))
    assert wk.load_data(tmp_path).class_names == CLASSES
    for name in "training_set", "test_set":
        (tmp_path / name / "down/bad.png").touch()
    with pytest.raises(wk.InputError, match=r"(?s)training_set/down/bad.*test_set/down/bad"):
        wk.load_data(tmp_path)


def test_a_run_inside_the_data_is_no_class(run, tmp_path):
    shutil.copytree(run, write_folder(tmp_path, *shapes(6)) / "runs/first")
    assert wk.load_data(tmp_path).class_names == CLASSES


def tree(root, *folders):
    for seed, name in enumerate(folders):
        write_folder(root, shapes(5, seed=seed)[0], [0] * 5, [name])
    return root


@pytest.mark.parametrize(
    ("first", "second", "kind"),
    [
        ("TrainingSet/{}", "TestSet/{}", "test"),
        ("trainData/{}", "valData/{}", "validation"),
        ("trainset/{}", "testset/{}", "test"),
        ("train/{}", "eval/{}", "validation"),
        ("train/{}", "dev/{}", "validation"),
        ("seg_train/seg_train/{}", "seg_test/seg_test/{}", "test"),
        ("archive/train/{}", "archive/test/{}", "test"),
        ("train/images/{}", "test/images/{}", "test"),
        ("{}/train", "{}/test", "test"),
    ],
)
def test_the_usual_names_and_places_of_splits(first, second, kind, tmp_path):
    folders = [pattern.format(name) for pattern in (first, second) for name in ("cat", "dog")]
    data = wk.load_data(tree(tmp_path, *folders))
    assert data.class_names == ["cat", "dog"]
    expected = np.concatenate([shapes(5, seed=seed)[0] for seed in (2, 3)])
    np.testing.assert_array_equal(next(data.splits[kind].batches((16, 16, 3))), expected)


@pytest.mark.parametrize(
    "folders",
    [
        ("train", "test"),
        ("train2017", "val2017"),
        ("JPEGImages", "SegmentationClass"),
        ("images", "masks"),
        ("train/images", "valid/images"),
        ("images/train", "images/val"),
        ("cat/train", "cat/test", "dog"),
    ],
)
def test_no_layout_becomes_nonsense_classes(folders, tmp_path):
    with pytest.raises(wk.InputError, match=r"do not look like classes|is in none"):
        wk.load_data(tree(tmp_path, *folders))


@pytest.mark.parametrize("inner", ["test", "images"])
def test_an_unlabelled_test_folder_is_no_class(inner, tmp_path):
    with pytest.warns(UserWarning, match="5 images.*not used"):
        data = wk.load_data(tree(tmp_path, "train/cat", "train/dog", f"test/{inner}"))
    assert (data.class_names, data.test) == (["cat", "dog"], None)


def test_classes_may_have_a_splits_word_in_their_names(tmp_path):
    names = ["bullet_train", "dev", "test_tube"]
    assert wk.load_data(tree(tmp_path, *names)).class_names == names


def test_one_pass_with_a_size_gives_what_two_give(tmp_path, monkeypatch):
    for i, (side, suffix) in enumerate(
        [(40, "png"), (300, "jpg"), (1100, "jpg"), (1100, "png")] * 2
    ):
        (tmp_path / f"in/{i // 4}").mkdir(parents=True, exist_ok=True)
        photo(side, side + 3, seed=i).save(tmp_path / f"in/{i // 4}/{i}.{suffix}")
    found = []
    for size in 48, None:
        monkeypatch.setenv("WSMS_KERAS_CACHE", str(tmp_path / str(size)))
        split = wk.load_data(tmp_path / "in", size).pool
        found.append(
            (split.images.records(split.rows).tobytes(), split.digests((48, 48, 3)).tolist())
        )
    assert found[0] == found[1]

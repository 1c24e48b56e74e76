"""Copies and bursts stay on one side, and distinct pictures stay distinct."""

import json
import shutil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageEnhance, ImageOps

import wsms_keras as wk
from tests.helpers import command, scene, shapes, tiny, write_folder
from tests.pictures import encode
from wsms_keras.data import copies
from wsms_keras.data.inspection import inspect_source
from wsms_keras.data.sources import read_source
from wsms_keras.evaluation.metrics import interval_of

EDITS = {
    "same": lambda x: x,
    "smaller": lambda x: x.resize((48, 40)),
    "brighter": lambda x: ImageEnhance.Brightness(x).enhance(1.15),
    "grey": lambda x: x.convert("L"),
    "mirrored": ImageOps.mirror,
    "turned": lambda x: x.transpose(Image.Transpose.ROTATE_90),
    "cropped": lambda x: ImageOps.crop(x, 5),
    "cut at a corner": lambda x: x.crop((5, 5, 96, 96)),
}


def save(root, label, name, image, **options):
    (root / str(label)).mkdir(parents=True, exist_ok=True)
    (root / str(label) / f"{name}.jpg").write_bytes(encode(image, "JPEG", **options))


def sides(data, key):
    return [{key(name) for name in split.names} for split in data.splits.values()]


def original(name):
    return name.rpartition("/")[2].partition(".")[0].rpartition("-")[2]


@pytest.fixture(scope="module")
def edited(tmp_path_factory):
    """Every edit of 40 scenes, with names whose order says nothing."""
    root, rng = tmp_path_factory.mktemp("edited"), np.random.default_rng(0)
    for i in range(40):
        for edit in EDITS.values():
            save(root, i % 2, f"{rng.integers(10**9)}-{i}", edit(scene(i)), quality=70)
    return root


def test_edited_copies_are_one_group_each(edited):
    data = wk.load_data(edited, 16)
    train, validation = sides(data, original)
    assert (len(train), len(validation), train & validation) == (32, 8, set())
    assert len(np.unique(data.pool.groups)) == 40


def test_moving_and_renaming_changes_no_pictures_side(edited, tmp_path):
    for i, path in enumerate(sorted(edited.glob("*/*"), key=lambda path: path.name[::-1][5:])):
        target = tmp_path / path.parent.name / f"day{i % 3}" / f"{i * 7919 % 1009}{path.name}"
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, target)
    assert sides(wk.load_data(tmp_path, 16), original) == sides(wk.load_data(edited, 16), original)


def test_with_random_labels_on_copies_the_accuracy_is_at_chance(edited):
    result = wk.train(tiny("preresnet29", 2), edited, epochs=8, verbose=False)
    assert result.history[-1]["accuracy"] > 0.72
    low, high = result.evaluation.interval
    assert low < 0.5 < high
    assert (result.evaluation.images, result.evaluation.groups) == (64, 8)


def frame(burst, step):
    """The camera pans and closes in, too far for a copy."""
    tint = Image.new("RGB", (200, 200), tuple(np.random.default_rng(burst).integers(256, size=3)))
    whole = Image.blend(scene(burst, 200), tint, 0.5)
    return whole.crop((14 * step, 5 * step, 110 + 8 * step, 110)).resize((64, 64))


def test_bursts_stay_together(tmp_path):
    for i in range(150):
        save(tmp_path, i // 5 % 2, f"IMG_{i}-{i // 5}", frame(i // 5, i % 5))
    train, validation = sides(wk.load_data(tmp_path, 16), original)
    assert len(validation) >= 4
    assert not train & validation


def test_a_few_bursts_among_separate_pictures_are_known_by_their_clock(tmp_path):
    for i in range(100):
        burst, exif = i // 3 if i < 12 else i, Image.Exif()
        time = f"2026:01:01 {burst // 60:02}:{burst % 60:02}:{i % 3:02}"
        exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = time
        save(tmp_path, burst % 2, f"{i * 37 % 100}-{burst}", frame(burst, i % 3), exif=exif)
    assert len(np.unique(wk.load_data(tmp_path, 16).pool.groups)) == 92


def test_copies_side_by_side_are_no_series():
    x = [np.asarray(scene(i // 3)) // 10 * (8 + i % 3) for i in range(180)]
    assert len(np.unique(wk.load_data((x, np.arange(180) // 90)).pool.groups)) == 60


def test_roboflows_versions_are_known_by_their_names(tmp_path):
    for i in range(20):
        save(tmp_path, 0, f"{i // 2}_jpg.rf.{i:032x}", scene(i))
    assert len(np.unique(wk.load_data(tmp_path, 16).pool.groups)) == 10


def fixed_camera():
    """One background, and a tiny subject whose colour is the label."""
    x = np.repeat(np.asarray(scene(0, 128))[None], 80, axis=0)
    for i, image in enumerate(x):
        image[20 + i : 23 + i, 60:63] = (255, 0, 0) if i % 2 else (0, 0, 255)
    return x[(order := np.random.default_rng(0).permutation(80))], order % 2


@pytest.mark.parametrize(
    "source",
    [
        lambda: "digits",
        lambda: shapes(300),
        lambda: ([np.asarray(scene(i)) for i in range(200)], np.arange(200) % 2),
        fixed_camera,
    ],
)
def test_distinct_pictures_stay_distinct(source):
    pool = wk.load_data(source()).pool
    assert len(np.unique(pool.groups)) >= 0.99 * len(pool)


def test_copies_of_training_pictures_are_left_out_and_counted(tmp_path):
    for i in range(30):
        save(tmp_path / "data/train", i % 2, i, scene(i), quality=95)
        save(tmp_path / "again", i % 2, i, scene(i).resize((70, 70)), quality=60)
    for i in range(20, 40):
        save(tmp_path / "data/test", i % 2, i, scene(i), quality=60)
    for i in 0, 1, 50, 51:
        save(tmp_path / "data/val", i % 2, i, scene(i), quality=60)
    model, unrecorded = tiny("nin", 2), tiny("nin", 2)
    result = wk.train(model, tmp_path / "data", epochs=1, verbose=False)
    for scored in (
        result.evaluation,
        *(wk.evaluate(m, tmp_path / "data") for m in (model, unrecorded)),
    ):
        assert (scored.images, scored.left_out) == (10, 10)
    assert wk.evaluate(model, tmp_path / "data", "validation").images == 2
    assert wk.evaluate(model, tmp_path / "data", whole=True).images == 20
    with pytest.raises(wk.InputError, match="no accuracy to give"):
        wk.evaluate(model, tmp_path / "again")


def test_a_run_with_nothing_held_out_gives_no_figure():
    x, y = shapes(3)
    scored = wk.train(tiny("nin"), (x.repeat(6, axis=0), y.repeat(6)), epochs=1).evaluation
    assert (scored.accuracy, scored.images, scored.left_out) == (None, 0, 3)
    assert "no accuracy to give" in scored.table()
    assert "%" not in scored.table()


def test_a_continued_run_never_validates_on_what_it_trained_on(run, folder, tmp_path):
    data = wk.load_data(folder, seed=5)
    result = wk.train("auto", data, weights=run, epochs=1, verbose=False)
    assert (result.evaluation.images, result.evaluation.left_out) == (36, 0)
    assert wk.evaluate(result.model, folder).images == 36


@settings(max_examples=50)
@given(st.integers(1, 30), st.integers(1, 9), st.floats(0, 1))
def test_an_interval_counts_a_group_as_one_picture(groups, size, share):
    members = np.repeat(np.arange(groups), size)
    low, high = interval_of(share, members, groups * size)
    assert (low, high) == pytest.approx(interval_of(share, None, groups))
    assert 0 <= low <= share <= high <= 1


def test_the_hash_that_models_store_has_not_changed():
    x = (np.add.outer(np.arange(32) ** 2, np.arange(32) * 7) % 251).astype("uint8")
    (stored,) = copies.fingerprints(read_source((x[None], [0]))["train"])
    assert (
        stored["hash"].tobytes().hex()
        == "aba97ded181ec54fcbfc26121881c7241ff0e8b8fe013a0815efeffd0d7ff215"
    )


def test_inspect_shows_what_is_wrong(tmp_path):
    x, y = shapes(12)
    write_folder(tmp_path / "train", x, y, "abc")
    write_folder(tmp_path / "test", x[:2], [0, 2], "abc")
    (tmp_path / "train/a/bad.jpg").write_text("text")
    found = json.loads(command("inspect", tmp_path, "--json").stdout)
    assert found["classes"] == ["a", "b", "c"]
    assert [split["images"] for split in found["splits"].values()] == [9, 3, 2]
    assert found["sizes"]["largest"] == [16, 16]
    assert ["bad.jpg" in each for each in found["unreadable"]] == [True]
    assert [each["copy_of"] for each in found["copies_across_splits"]] == ["a/000.png", "b/001.png"]
    assert "c/001.png ['c'] and b/001.png ['b']" in str(inspect_source(tmp_path))

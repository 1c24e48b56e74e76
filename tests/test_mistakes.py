"""The figures by class, the mistakes, the wrong labels, and the page that shows them."""

import json
import pickle
import re
import shutil

import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from sklearn import metrics as reference

import wsms_keras as wk
from tests.helpers import (
    CLASSES,
    HOSTILE,
    as_if_trained,
    browse,
    command,
    photo,
    shapes,
    tiny,
    write_folder,
)
from wsms_keras.data import Split
from wsms_keras.data.images import ArrayImages
from wsms_keras.evaluation import metrics
from wsms_keras.evaluation.held_out import HeldOut
from wsms_keras.evaluation.suspects import _Ridge

FLIPPED = [3, 10, 17, 20]


@pytest.fixture(scope="module")
def mislabelled(tmp_path_factory):
    x, y = shapes(90, seed=4)
    y[FLIPPED] = (y[FLIPPED] + 1) % 3
    return write_folder(tmp_path_factory.mktemp("mislabelled"), x, y)


def numbers(rows):
    return sorted(int(row["file"][-7:-4]) for row in rows)


@given(st.integers(2, 6), st.integers(1, 80), st.integers(0, 99))
def test_the_figures_are_scikit_learns(classes, count, seed):
    rng = np.random.default_rng(seed)
    p, y = rng.dirichlet(np.ones(classes), count), rng.integers(classes, size=count)
    images, names = ArrayImages(np.zeros((count, 1, 1, 1), "uint8")), list("abcdef"[:classes])
    scored = metrics.score([p], HeldOut(Split(images, np.arange(count), y, names), "all"))
    matrix = reference.confusion_matrix(y, p.argmax(1), labels=range(classes))
    assert scored.confusion == matrix.tolist()
    wrong = np.flatnonzero(p.argmax(1) != y)
    assert [int(x["file"]) for x in scored.mistakes] == sorted(wrong, key=lambda i: -p[i].max())
    for point in scored.coverage:
        answered = p.max(1) >= point["threshold"]
        assert point["share"] == pytest.approx(answered.mean())
        assert point["accuracy"] == pytest.approx((p.argmax(1) == y)[answered].mean())


def test_a_held_out_answer_is_that_of_a_fit_without_the_picture():
    rng = np.random.default_rng(0)
    x, truth = rng.normal(size=(400, 6)), rng.random((400, 2)) < 0.5
    x -= x.mean(axis=0)
    rest = np.c_[x, np.ones(400)][1:]
    fitted = np.linalg.solve(rest.T @ rest + np.diag([3] * 6 + [0]), rest.T @ truth[1:])
    held = _Ridge(x, truth).leave_one_out(np.array([0]), 3)
    np.testing.assert_allclose(held[0], np.r_[x[0], 1] @ fitted, atol=1e-3)


def test_the_mistakes_and_the_suspects_are_the_flipped_files(run, mislabelled):
    record = json.loads(command("evaluate", run, "--data", mislabelled, "--json").stdout)
    assert set(numbers(record["mistakes"])) >= set(FLIPPED)
    assert record["mistakes"][0].keys() == {"file", "truth", "label", "probability"}
    assert Image.open(record["mistakes"][0]["file"]).size == (16, 16)
    assert "by_scale" not in record
    assert numbers(wk.find_wrong_labels(run, mislabelled)[:4]) == FLIPPED


def test_a_run_ends_with_its_page_and_draws_itself(mislabelled, tmp_path):
    result = wk.train(tiny(classes=CLASSES), mislabelled, tmp_path, epochs=6, verbose=False)
    page = (tmp_path / "report.html").read_text()
    assert len(set(numbers(result.suspects[:6])) & set(FLIPPED)) >= 3
    assert result.suspects[0]["file"].rpartition("/")[2] in page
    titles = re.findall("<h[12]>(.*?)</h", page)
    assert titles[0] == f"Accuracy {result.evaluation.accuracy:.1%}"
    assert titles[1:4] == ["The most confident mistakes", "Confusion", "Likely wrong labels"]
    assert not re.search(r'(src|href)="(?!data:)', page)
    assert "Likely wrong labels" in result._repr_html_()
    assert "&lt;b&gt;" in pickle.loads(pickle.dumps(result))._repr_html_()


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_a_browser_shows_hostile_class_and_file_names_as_text(tmp_path):
    x, y = shapes(30)
    paths = [tmp_path / f"{i} '\"><img src=x onerror=alert(1)>.png" for i in range(30)]
    for path, image in zip(paths, x, strict=True):
        Image.fromarray(image).save(path)
    model = as_if_trained(tiny(classes=HOSTILE))
    wk.make_report(model, (paths, np.array(HOSTILE)[y])).save(tmp_path / "page.html")
    dom = browse(tmp_path / "page.html")
    assert "<bdi>&lt;script&gt;document.title='owned'&lt;/script&gt;</bdi>" in dom
    assert not re.search('<script|<img src="x"', re.sub(r'(alt|title)="[^"]*"', "", dom))


def test_a_model_with_no_names_gets_a_page_despite_a_damaged_training_file(tmp_path):
    write_folder(tmp_path / "train", *shapes(30))
    write_folder(tmp_path / "test", *shapes(9, seed=1))
    (tmp_path / "train/down/bad.png").write_text("not a picture")
    assert "each beside where the model looked" in wk.make_report(tiny("nin"), tmp_path).page


def test_the_page_stays_small_with_many_classes_and_mistakes():
    x = np.random.default_rng(0).integers(256, size=(20_000, 4, 4, 3), dtype="uint8")
    top = [keras.layers.Flatten(), keras.layers.Dense(1000, activation="softmax")]
    model = keras.Sequential([keras.Input((4, 4, 3)), *top])
    report = wk.make_report(model, {"x_test": x, "y_test": np.arange(20_000) % 1000})
    assert len(report.evaluation.mistakes) > 19_000
    assert len(report.page) < 600_000
    assert "The 30 hardest of 1,000 classes" in report.page


def test_runs_with_other_classes_are_compared_on_those_they_share(run, tmp_path):
    x, y = shapes(90, seed=5)
    other = write_folder(tmp_path / "other", x, y, [*CLASSES[:2], "a new one"])
    wk.train(tiny(), other, tmp_path / "run", epochs=3, flip=True, verbose=False)
    fresh = write_folder(tmp_path / "fresh", *shapes(30, seed=6))
    page = tmp_path / "page.html"
    words = "evaluate", run, "--data", fresh, "--against", tmp_path / "run", "--report", page
    record = json.loads(command(*words, "--json").stdout)
    assert record["images"] == record["against"][0]["images"] == 20
    assert "a new one" not in {x["label"] for x in record["against"][0]["mistakes"]}
    assert record["settings"]["recipe.augmentation.flip"] == [False, True]
    assert "recipe.momentum" not in record["settings"]
    assert "<td>recipe.epochs</td><td>10</td><td>3</td>" in page.read_text()


def test_the_command_scores_in_clutter_down_to_a_given_size(run, mislabelled, tmp_path):
    (tmp_path / "others").mkdir()
    photo().save(tmp_path / "others/photo.jpg")
    words = "--clutter", tmp_path / "others", "--smallest", "1/4", "--report", tmp_path / "r.html"
    record = json.loads(command("evaluate", run, "--data", mislabelled, *words, "--json").stdout)
    assert [row["scale"] for row in record["by_scale"]] == [0.25, 0.5, 1]
    assert (
        record["by_scale"][0]["accuracy"] < record["by_scale"][2]["accuracy"] == record["accuracy"]
    )
    assert "laid in clutter" in (tmp_path / "r.html").read_text()

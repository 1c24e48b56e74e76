"""What commit 11ee890 stored opens, gives the same answers, and resumes."""

import json
import shutil

import keras
import numpy as np
import pytest

import wsms_keras as wk
from tests.format1 import write
from tests.helpers import CLASSES, ROOT


@pytest.fixture
def root(tmp_path):
    shutil.unpack_archive(ROOT / "tests/format1/stored.zip", tmp_path)
    return tmp_path


def expected(root):
    return json.loads((root / "expected.json").read_text())


def answers(model, root):
    return [each["probabilities"] for each in wk.predict(model, root / "photos")[::10]]


@pytest.mark.parametrize("name", write.JOBS)
def test_a_finished_run_answers_the_same_and_an_unfinished_one_ends_the_same(name, root):
    then, photos = expected(root)[name], root / "photos"
    np.testing.assert_allclose(answers(root / name, root), then["probabilities"], atol=1e-5)
    scored = wk.evaluate(root / name, photos)
    assert (scored.accuracy, scored.images) == (then["accuracy"], 12)

    for out in name, f"{name}_unfinished":
        result = wk.train(write.JOBS[name](root), photos, root / out, epochs=3)
        assert result.history == [pytest.approx(row, abs=1e-3) for row in then["history"]]
        np.testing.assert_allclose(answers(result.model, root), then["probabilities"], atol=1e-3)
        assert wk.evaluate(result.model, photos).images == 12


@pytest.mark.parametrize("out", ["own", "own_unfinished"])
def test_an_edited_model_is_other_settings_there_too(out, root):
    with pytest.raises(wk.InputError, match=r"model\.architecture"):
        wk.train(write.own_model("sigmoid"), root / "photos", root / out, epochs=3)


def test_a_model_gets_a_whole_card(root):
    card = wk.card_of(wk.load_model(root / "ours"))
    assert (list(card.classes), card.family, card.transforms) == (CLASSES, "nin", ("wsms",))
    untrained = wk.card_of(keras.saving.load_model(root / "untrained.keras"))
    assert (untrained.trained, untrained.transforms) == (False, ("pooled",))


def test_a_new_run_goes_on_from_an_old_one_and_validates_on_none_of_its_pictures(root):
    result = wk.train("auto", root / "photos", root / "next", weights=root / "own", epochs=1)
    assert result.evaluation.images == 12
    assert wk.evaluate(root / "next", root / "photos").images == 12


@pytest.mark.parametrize("name", ["search", "search_unfinished"])
def test_a_search_resumes_and_extends(name, root):
    assert write.search(root, name, trials=2).trials == expected(root)["search"]
    assert len(write.search(root, name, trials=3).trials) == 3


def test_a_card_of_format_2_has_no_test_for_known():
    values = json.loads(wk.Card(classes=("a", "b"), trained=True).to_json()) | {"format": 2}
    del values["familiar"]
    assert wk.Card.from_json(json.dumps(values)) == wk.Card(classes=("a", "b"), trained=True)

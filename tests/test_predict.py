import csv
import functools
import json
import shutil
import signal
import subprocess
import sys
import time
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import wsms_keras as wk
from tests.helpers import CLASSES, as_if_trained, command, photo, shapes, tiny
from wsms_keras.cli import predict as cli
from wsms_keras.cli import writers


@pytest.fixture
def mixed(tmp_path):
    (tmp_path / "in").mkdir()
    for name, image in zip(["=1+1", "a", "c"], shapes(3, seed=8)[0], strict=True):
        Image.fromarray(image).save(tmp_path / f"in/{name}.png")
    (tmp_path / "in/b.png").write_text("not a picture")
    return tmp_path / "in"


def test_one_bad_file_cancels_nothing(run, mixed):
    words = "predict", run, ".", "gone.jpg", "--json", "--csv", "../out.csv", "--top-k", 2
    done = command(*words, cwd=mixed, check=False)
    assert done.returncode == 1
    assert all(name in done.stderr for name in ("b.png", "gone.jpg", "2 of 5"))
    rows = json.loads(done.stdout)
    assert [row.get("label") for row in rows] == [*CLASSES[:2], None, CLASSES[2], None]
    assert rows[2].keys() == {"file", "error"}

    with (mixed.parent / "out.csv").open(newline="", encoding="utf-8") as file:
        first, _, bad, last, _ = csv.DictReader(file)
    assert [*first] == [
        "file",
        "label",
        "probability",
        "label_2",
        "probability_2",
        "known",
        "error",
    ]
    assert (first["file"], last["label"], bad["label"]) == ("'=1+1.png", CLASSES[2], "")
    assert float(first["probability_2"]) == pytest.approx(
        rows[0]["top"][1]["probability"], abs=1e-6
    )


def test_python_gets_a_row_for_a_bad_file_or_an_error_if_all_are(trained, mixed):
    with pytest.warns(UserWarning, match="b.png"):
        assert ["error" in row for row in wk.predict(trained, mixed)] == [False, False, True, False]
    for function, images in (wk.predict, mixed / "b.png"), (wk.embed, mixed):
        with pytest.raises(wk.InputError, match=r"b\.png"):
            function(trained, images)


@given(st.text())
def test_no_cell_is_a_formula(text):
    cell = writers._inert(text)
    assert cell in (text, f"'{text}")
    assert not cell.lstrip().startswith(tuple("=+-@")) or float(cell) == float(text)


def test_embeddings_put_a_class_together(trained):
    x, y = shapes(30, seed=8)
    vectors = wk.embed(trained, x)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    assert (y[np.argsort(vectors @ vectors.T)[:, -2]] == y).mean() > 0.9


def test_a_heat_map_lights_the_object_and_no_picture_replaces_another(trained, tmp_path):
    for place, corner in ("a", 1), ("b", 9):
        image = np.full((16, 16, 3), 60, "uint8")
        image[corner : corner + 6, corner : corner + 6] = 220
        (tmp_path / place).mkdir()
        Image.fromarray(image).save(tmp_path / place / f"{'同' * 81}.png")
    rows = wk.explain(trained, [tmp_path / "a", tmp_path / "b"], tmp_path / "why")
    first, second = (np.asarray(Image.open(row["explanation"]), float) for row in rows)
    assert min(first[60:160, 60:160].mean(), second[290:390, 290:390].mean()) > 150
    assert max(first[-20:, -20:].mean(), second[:20, :20].mean()) < 45


@pytest.mark.parametrize("name", ["dinov2_small", "pooled_cic1d", "resnet18"])
def test_every_kind_of_model_has_a_heat_map(name, tmp_path):
    model = as_if_trained(tiny(name, input_shape=(70, 84, 3)))
    (row,) = wk.explain(model, photo(300, 600), tmp_path)
    shown, plain = np.asarray(Image.open(row["explanation"])), np.asarray(photo(300, 600))
    assert shown.shape == plain.shape
    assert 0.24 < shown.mean() / plain.mean() < 0.99


def many(mixed, count):
    (folder := mixed.parent / str(count)).mkdir()
    for i in range(count):
        shutil.copy(mixed / "a.png", folder / f"{i}.png")
    return folder


def test_the_command_keeps_no_answers(mixed, tmp_path):
    tiny(classes=500).save(tmp_path / "wide.keras")
    folder = many(mixed, 4000)
    tracemalloc.start()
    cli.predict(tmp_path / "wide.keras", [folder], table=tmp_path / "out.csv")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len((tmp_path / "out.csv").read_text().splitlines()) == 4001
    assert peak < 40e6  # The rows of probabilities alone would be 64 MB.


@pytest.mark.slow
def test_what_was_answered_before_an_interrupt_is_kept(run, mixed, tmp_path):
    table, folder = tmp_path / "out.csv", many(mixed, 2000)
    words = sys.executable, "-m", "wsms_keras", "predict", run, *[folder] * 50, "--csv", table
    with (tmp_path / "out.json").open("w") as output:
        # A shell's background job ignores interrupts, and its children would inherit that.
        heed = functools.partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
        process = subprocess.Popen([*words, "--json"], stdout=output, preexec_fn=heed)
        while process.poll() is None and not (table.exists() and table.stat().st_size > 10_000):
            time.sleep(0.02)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) != 0
    rows = json.loads((tmp_path / "out.json").read_text())
    assert 0 < len(rows) < 100_000
    assert len(table.read_text().splitlines()) - len(rows) in (1, 2)

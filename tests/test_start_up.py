"""What is imported when, and what reaches the log."""

import json
import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import wsms_keras as wk
from tests.helpers import CLASSES, python
from wsms_keras import runtime

WITH_NO_FRAMEWORK = """
import sys
sys.modules.update(dict.fromkeys(["keras", "tensorflow", "scipy", *sys.argv.pop(1).split()]))
from wsms_keras.cli import main
main()
"""


@pytest.mark.parametrize(
    ("words", "text"),
    [("--help", "export"), ("train --help", "--epochs"), ("models", "cic3d"), ("train --x", "--x")],
)
def test_help_and_mistakes_import_nothing_heavy(words, text):
    done = python("-c", WITH_NO_FRAMEWORK, "numpy", *words.split(), check=False)
    assert text in done.stdout + done.stderr
    assert "Traceback" not in done.stderr


def test_a_tflite_file_needs_no_tensorflow(trained, folder, tmp_path):
    file = wk.export_tflite(trained, tmp_path / "m.tflite", "int8", folder).path
    words = "predict", file, folder / CLASSES[2], "--json", "--csv", tmp_path / "answers.csv"
    done = python("-c", WITH_NO_FRAMEWORK, "", *words)
    assert sum(row["label"] == CLASSES[2] for row in json.loads(done.stdout)) > 50
    assert done.stderr == ""


IN_ANY_ORDER = """
import importlib.util, sys
{}
print("loaded", file=sys.stderr, flush=True)
import keras
model = keras.saving.load_model(sys.argv[1])
data = wsms_keras.load_data(sys.argv[2])
model.predict(data.validation, verbose=0)
"""


@pytest.mark.parametrize(
    "imports",
    [
        "import keras, wsms_keras",
        "import wsms_keras; importlib.util.find_spec('keras'); import tensorflow",
    ],
)
def test_the_layers_are_registered_and_the_log_is_quiet_in_any_order(imports, run, folder):
    before, after = python(
        "-c", IN_ANY_ORDER.format(imports), run / "model.keras", folder
    ).stderr.split("loaded\n")
    assert after == ""
    assert before == "" or imports.startswith("import keras")


def test_threads_that_hide_the_log_at_once_give_it_back():
    def hide(_):
        with runtime.routine_log_hidden():
            time.sleep(0.001)

    before = os.fstat(2)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(hide, range(100)))
    assert os.path.samestat(before, os.fstat(2))

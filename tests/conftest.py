import os

import hypothesis
import pytest

os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")  # as for the command, on any processor

import wsms_keras as wk

# isort: split
import keras

from tests.helpers import CLASSES, shapes, tiny, write_folder

os.environ["NO_GCE_CHECK"] = "true"
hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=25
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["WSMS_KERAS_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def seeded():
    keras.utils.set_random_seed(0)


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    """Class folders with no splits, 60 images each."""
    return write_folder(tmp_path_factory.mktemp("shapes"), *shapes(180))


@pytest.fixture(scope="session")
def run(folder, private_cache, tmp_path_factory):
    """A finished run of a small multi-stage model on `folder`."""
    keras.utils.set_random_seed(0)
    out = tmp_path_factory.mktemp("run")
    result = wk.train(tiny(classes=CLASSES), folder, out, epochs=10, verbose=False)
    assert result.evaluation.accuracy > 0.9
    return out


@pytest.fixture(scope="session")
def trained(run):
    return wk.load_model(run)


@pytest.fixture(scope="session")
def served(trained, folder, tmp_path_factory):
    return wk.export_saved_model(
        trained, tmp_path_factory.mktemp("serving") / 'my "shapes"', folder
    )

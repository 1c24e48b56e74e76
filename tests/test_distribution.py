import json
import shutil
import subprocess
import sys

import numpy as np
import pytest

import wsms_keras as wk
from tests.helpers import ROOT, assert_same_weights, python, shapes
from tests.job import STILL
from wsms_keras.training.batches import Batches
from wsms_keras.training.run_folder import RunFolder

# Workers listen on every interface, so they run in a network namespace that has only loopback.
TWO_WORKERS = """
ip link set lo up
for i in 0 1; do
  export TF_CONFIG='{"cluster": {"worker": ["localhost:7000", "localhost:7001"]},
                     "task": {"type": "worker", "index": '$i'}}'
  timeout -s KILL 200 "$0" -m tests.job "$@" &
  workers[$i]=$!
done
wait ${workers[1]}; second=$?
wait ${workers[0]}; echo $? $second
"""


def two_workers(out, how):
    """Their exit statuses."""
    command = ["unshare", "-rn", "bash", "-c", TWO_WORKERS, sys.executable, out, how]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True)
    print(done.stderr)
    return [int(status) for status in done.stdout.split()[-2:]]


@pytest.fixture(scope="module")
def mirrored(tmp_path_factory):
    python("-m", "tests.job", out := tmp_path_factory.mktemp("mirrored"), "mirror")
    return lambda name: wk.load_model(out / name).get_weights()


def test_two_devices_take_the_same_steps_as_one(mirrored):
    assert_same_weights(mirrored("one"), mirrored("two"), atol=1e-5)


@pytest.mark.parametrize("name", ["staged", "float16"])
def test_two_devices_finish_even_if_one_overflows(name, mirrored):
    assert all(np.isfinite(weight).all() for weight in mirrored(name))


def test_each_replica_normalises_its_own_half_and_their_statistics_are_averaged(mirrored):
    batches = Batches(wk.load_data(shapes(40)).splits["train"], (16, 16, 3), STILL, 0, seed=0)
    mean, variance = np.zeros((2, 3)), np.ones((2, 3))
    for step in range(len(batches)):
        halves = batches[step][0].reshape(2, -1, 3) / 255
        mean, variance = (mean + halves.mean(axis=1)) / 2, (variance + halves.var(axis=1)) / 2
    expected = mean.mean(axis=0), variance.mean(axis=0)
    assert_same_weights(mirrored("norm")[4:6], expected, atol=1e-5)


@pytest.mark.skipif(not (shutil.which("unshare") and shutil.which("ip")), reason="needs namespaces")
def test_two_workers_share_the_data_agree_and_resume_after_one_is_killed(tmp_path):
    chief, killed = two_workers(tmp_path, "work-and-die")
    assert killed == 137
    assert chief not in (0, 137), "the chief must stop by itself"
    assert len(RunFolder(tmp_path / "run").load().history) == 2

    assert two_workers(tmp_path, "work") == [0, 0]
    first, second = (json.loads((tmp_path / f"rows{i}.json").read_text()) for i in (0, 1))
    assert len(first) == 2
    for mine, yours in zip(first, second, strict=True):
        assert sorted(mine + yours) == list(range(96))
    weights = [list(np.load(tmp_path / f"weights{i}.npz").values()) for i in (0, 1)]
    assert_same_weights(*weights)
    assert_same_weights(weights[0], wk.load_model(tmp_path / "run").get_weights())
    assert len((tmp_path / "run/history.csv").read_text().splitlines()) == 5
    assert len(list((tmp_path / "run/tensorboard").iterdir())) == 1

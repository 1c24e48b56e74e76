"""Searches as real processes, which get killed."""

import json
import os
import socket
import subprocess
import sys
import time

import psutil
import pytest

from tests.helpers import ROOT, python
from tests.test_search import records

SEARCH = "--model cic1d --only= --algorithm grid --space kernel_length=2,3,4 --option width=0.04"


@pytest.fixture
def start(folder, tmp_path):
    def launch(*more, **env):
        words = ["tune", *SEARCH.split(), "--data", folder, "--out", tmp_path, "--epochs", "4"]
        process = psutil.Popen(
            [sys.executable, "-m", "wsms_keras", *map(str, words), *more],
            cwd=ROOT,
            env=os.environ | env,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        started.append(process)
        return process

    started = []
    yield launch
    for process in started:
        with process:
            if process.poll() is None:
                process.kill()


def until(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


def finishes(process):
    output = process.communicate(timeout=300)[0]
    assert process.returncode == 0, output
    return output


def statuses(out):
    return [record["status"] for record in records(out)]


def busy_worker(out):
    """The name of a worker that is part of the way through a trial."""
    if (out / "oracle.json").exists():
        for name, trial in json.loads((out / "oracle.json").read_text())["ongoing_trials"].items():
            if (out / f"trial_{trial}/run/checkpoint.npz").exists():
                return name
    return None


def gone(processes):
    return all(not p.is_running() or p.status() == psutil.STATUS_ZOMBIE for p in processes)


def cluster():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    address = {"KERASTUNER_ORACLE_IP": "127.0.0.1", "KERASTUNER_ORACLE_PORT": port}
    return lambda name: address | {"KERASTUNER_TUNER_ID": name}


@pytest.mark.slow
def test_a_killed_search_goes_on_and_repeats_no_finished_trial(start, tmp_path):
    first = start()
    until(lambda: "COMPLETED" in statuses(tmp_path) and busy_worker(tmp_path))
    first.kill()
    first.wait()
    done = tmp_path / "trial_0000/trial.json"
    stamp = done.stat().st_mtime_ns
    assert "To train it in full" in finishes(start())
    assert statuses(tmp_path) == ["COMPLETED"] * 3
    assert done.stat().st_mtime_ns == stamp


def test_local_workers_use_loopback_and_survive_the_death_of_one(start, tmp_path):
    chief = start("--workers", "2", "--set", "min_area=0.2")  # which reads larger images
    name = until(lambda: busy_worker(tmp_path))
    listening = {c.laddr.ip for c in chief.net_connections() if c.status == psutil.CONN_LISTEN}
    assert listening
    assert listening <= {"127.0.0.1", "::ffff:127.0.0.1"}
    workers = chief.children()
    next(w for w in workers if w.environ()["KERASTUNER_TUNER_ID"] == name).kill()
    workers += until(lambda: [w for w in chief.children() if w not in workers])
    finishes(chief)
    assert statuses(tmp_path) == ["COMPLETED"] * 3
    assert (tmp_path / "model.keras").exists()
    assert gone(workers)


@pytest.mark.slow
def test_local_workers_do_not_outlive_their_chief(start, tmp_path):
    chief = start("--workers", "2", "--epochs", "500")
    until(lambda: busy_worker(tmp_path))
    workers = chief.children()
    chief.kill()
    assert len(workers) == 2
    until(lambda: gone(workers), seconds=60)


@pytest.mark.slow
def test_a_cluster_survives_a_worker_and_tells_of_a_dead_chief(start, tmp_path):
    named = cluster()
    worker, chief = start(**named("early")), start(**named("chief"))
    until(lambda: busy_worker(tmp_path))
    chief.kill()
    assert "The chief stopped" in worker.communicate(timeout=60)[0]
    assert worker.returncode == 1

    processes = {name: start(**named(name)) for name in ("chief", "a", "b")}
    victim = until(lambda: (name := busy_worker(tmp_path)) in processes and name)
    processes.pop(victim).kill()
    assert len({finishes(process).partition("rank")[2] for process in processes.values()}) == 1
    assert statuses(tmp_path) == ["COMPLETED"] * 3


@pytest.mark.slow
def test_a_search_whose_trials_all_fail_exits_with_the_cause(start):
    process = start("--set", "optimizer=sgd", "--set", "learning_rate=1e30", "--workers", "2")
    output = process.communicate(timeout=300)[0]
    assert process.returncode == 1
    assert "All 3 trials failed" in output
    assert "NaN" in output.splitlines()[-1]


MEMORY = """
import sys, psutil, wsms_keras as wk
for trials in 6, 30:
    space = {"width": 0.06, "kernel_length": range(1, 7), "channels": range(160, 320, 32)}
    wk.tune("cic3d", *sys.argv[1:], space=space, only=(), trials=trials, epochs=1)
    print(psutil.Process().memory_info().rss / 2**20)
"""


@pytest.mark.slow
def test_memory_and_disk_are_flat_over_thirty_trials(folder, tmp_path):
    early, late = map(float, python("-c", MEMORY, folder, tmp_path).stdout.split())
    assert late < 1.1 * early
    assert statuses(tmp_path) == ["COMPLETED"] * 30
    assert len(list(tmp_path.rglob("*.keras"))) == 2

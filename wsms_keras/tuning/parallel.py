"""keras-tuner's chief and workers, made to notice each other's death.

Left alone, its chief waits for ever for a dead worker, and its workers an hour for a dead chief.
They share the search's folder in any case, so each shows that it lives by holding a lock there.
"""

import _thread
import contextlib
import itertools
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import cloudpickle
import filelock
import grpc
import keras_tuner as kt
from keras_tuner.engine.base_tuner import BaseTuner

from wsms_keras import job_folder, runtime
from wsms_keras.errors import InputError, JobError
from wsms_keras.tuning.job import Job
from wsms_keras.tuning.ledger import Ledger

IP, PORT, ID = VARIABLES = "KERASTUNER_ORACLE_IP", "KERASTUNER_ORACLE_PORT", "KERASTUNER_TUNER_ID"
LOOPBACK = "127.0.0.1"
WAIT_FOR_WORKERS = 600  # seconds
REPLACEMENTS = 3  # for each local worker


def name_in_cluster() -> str | None:
    """This process's name, if keras-tuner's variables make it part of a cluster."""
    if IP not in os.environ:
        return None
    if missing := [name for name in VARIABLES if not os.environ.get(name)]:
        raise InputError(f"{IP} is set, so {' and '.join(missing)} must be too.")
    if not (os.environ[PORT].isdecimal() and int(os.environ[PORT]) < 2**16):
        raise InputError(f"{PORT}={os.environ[PORT]} is not a port's number.")
    return os.environ[ID]


def run_chief(ledger: Ledger, workers: int) -> None:
    """Hand out trials: to the cluster in the environment, or else to new processes on loopback."""
    job = ledger.job
    with contextlib.ExitStack() as stack:
        if name_in_cluster():
            if port_answers():  # gRPC would share it, and mix up two searches' workers.
                raise InputError(f"{address()} is in use. Set another {PORT}.")
            check = _watch_for_workers(job)
        else:
            job.decode_for_others()
            with socket.create_server((LOOPBACK, 0)) as probe:
                local = {IP: LOOPBACK, PORT: str(probe.getsockname()[1]), ID: "chief"}
            stack.enter_context(_environment_with(local))
            check = stack.enter_context(contextlib.closing(_Pool(job, workers))).check
        with _interrupted_by(check):
            _Transport(ledger, job).search()


def run_worker(job: Job, name: str) -> None:
    """Work for the chief in the environment until it has no more to do, or has gone."""

    def check() -> None:
        if not has_chief(job):
            raise _ChiefGone

    os.environ.setdefault("no_grpc_proxy", os.environ[IP])
    with contextlib.suppress(_ChiefGone), alive(job, name), _interrupted_by(check):
        try:
            job.work(_Transport(kt.Oracle(), job).oracle, name)
        except grpc.RpcError as error:
            if error.code() not in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED):
                raise JobError(f"The chief failed. {error.details()}") from error


def has_chief(job: Job) -> bool:
    return job_folder.is_held(job.lock_of("chief"))


def address() -> str:
    return f"{os.environ[IP]}:{os.environ[PORT]}"


def port_answers() -> bool:
    try:
        with socket.create_connection((os.environ[IP].strip("[]"), int(os.environ[PORT])), 5):
            return True
    except OSError:
        return False


@contextlib.contextmanager
def _environment_with(variables: dict[str, str]) -> Iterator[None]:
    """keras-tuner takes its address from nowhere else."""
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            del os.environ[name]
        os.environ.update(before)


class _ChiefGone(Exception):
    pass


class _Transport(BaseTuner):
    """A tuner that only starts keras-tuner's gRPC server or client, which are private."""

    def __init__(self, oracle: kt.Oracle, job: Job) -> None:
        with contextlib.redirect_stdout(None):
            super().__init__(oracle, directory=str(job.folder.parent), project_name=job.folder.name)

    def save(self) -> None: ...

    def reload(self) -> None: ...


class _Pool:
    """Workers on this machine, with a share of its cores and one of its GPUs each."""

    def __init__(self, job: Job, size: int) -> None:
        self.job, self.numbers, self.spare = job, itertools.count(), REPLACEMENTS * size
        self.threads = str(max(1, runtime.core_count() // size))
        self.gpus = os.environ.get(
            "CUDA_VISIBLE_DEVICES", ",".join(map(str, range(runtime.gpu_count())))
        )
        self.processes = [self._start(slot) for slot in range(size)]

    def check(self) -> None:
        for slot, process in enumerate(self.processes):
            if not (code := process.poll()):
                continue
            if 0 < code <= 128 or not self.spare:  # It was not killed, or too many have been.
                raise JobError(
                    f"A worker ended with status {code}. Run the same command to resume."
                )
            self.spare -= 1
            self.processes[slot] = self._start(slot)

    def close(self) -> None:
        for process in self.processes:
            process.kill()
            process.wait()

    def _start(self, slot: int) -> subprocess.Popen[bytes]:
        gpus = self.gpus.split(",")
        env = {"TF_NUM_INTRAOP_THREADS": self.threads, **os.environ}
        env |= {ID: f"worker{next(self.numbers)}", "no_grpc_proxy": LOOPBACK}
        env |= {"CUDA_VISIBLE_DEVICES": gpus[slot % len(gpus)], "PYTHONSAFEPATH": "1"}
        # So that it finds the module of a builder or a layer of the user's own.
        env["PYTHONPATH"] = os.pathsep.join(str(Path(place).resolve()) for place in sys.path)
        with tempfile.TemporaryFile() as file:
            cloudpickle.dump(self.job, file)  # which can take a builder from a notebook
            file.seek(0)
            command = [sys.executable, "-m", "wsms_keras.tuning.worker"]
            return subprocess.Popen(command, stdin=file, env=env)


def _watch_for_workers(job: Job) -> Callable[[], None]:
    last_seen = time.monotonic()

    def check() -> None:
        nonlocal last_seen
        chief = job.lock_of("chief")
        if any(job_folder.is_held(lock) for lock in chief.parent.iterdir() if lock != chief):
            last_seen = time.monotonic()
        if time.monotonic() - last_seen > WAIT_FOR_WORKERS:
            raise JobError(f"No worker has been at work in {job.folder} for {WAIT_FOR_WORKERS} s.")

    return check


@contextlib.contextmanager
def alive(job: Job, name: str) -> Iterator[None]:
    try:
        lock = filelock.FileLock(job.lock_of(name)).acquire(timeout=5)  # Others test it briefly.
    except filelock.Timeout:
        raise InputError(f"A process called {name} is at work already. Set another {ID}.") from None
    with lock:
        yield


class _Interrupt(BaseException):
    """No `except Exception` takes it for a trial's failure."""


@contextlib.contextmanager
def _interrupted_by(check: Callable[[], None]) -> Iterator[None]:
    """Call `check` twice a second beside the block, and end the block with what it raises."""
    errors: list[Exception] = []
    ended = threading.Event()

    def watch() -> None:
        try:
            while not ended.wait(0.5):
                check()
        except Exception as error:
            errors.append(error)
            while not ended.wait(0.1):  # Python drops an exception that lands in a finaliser.
                _thread.interrupt_main(signal.SIGTERM)
                ended.wait(2)

    def interrupt(*_: Any) -> None:
        if not ended.is_set():
            raise _Interrupt if errors else SystemExit(128 + signal.SIGTERM)

    before, watcher = signal.signal(signal.SIGTERM, interrupt), threading.Thread(target=watch)
    watcher.start()
    try:
        yield
    except BaseException as error:
        traceback.clear_frames(error.__traceback__)  # They keep the gRPC server listening.
        if isinstance(error, _Interrupt):
            raise errors[0] from None
        raise
    finally:
        ended.set()
        watcher.join()
        signal.signal(signal.SIGTERM, before)

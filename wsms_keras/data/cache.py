"""Decoded images on disk, a row each, so that an epoch needs neither decoding nor memory."""

import hashlib
import math
import os
import shutil
import tempfile
import threading
import time
import weakref
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import filelock
import numpy as np
import platformdirs

from wsms_keras import files
from wsms_keras.errors import JobError

KEEP_UNUSED_SECONDS = 30 * 24 * 3600
DECODING_VERSION = 2  # Raise it when `decode` gives other pixels.


def folder() -> Path:
    root = os.environ.get("WSMS_KERAS_CACHE") or platformdirs.user_cache_dir("wsms_keras")
    return Path(root) / "decoded"


def digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:24]


def open_rows(
    origin: str, version: str, shape: tuple[int, ...], rows: Iterable[np.ndarray]
) -> Callable[[np.ndarray], np.ndarray]:
    """Return a reader of the cached rows. `rows` is consumed only if they are not there yet."""
    folder().mkdir(mode=0o700, parents=True, exist_ok=True)  # The pictures may be private.
    slot = folder() / digest((origin, shape[1:]))
    path = slot / f"{digest((version, DECODING_VERSION))}.u8"
    with filelock.FileLock(f"{slot}.lock"):
        if not path.exists() or path.stat().st_size != math.prod(shape):
            _make_room(slot, math.prod(shape))
            with files.replacing(path) as partial, partial.open("wb") as output:
                output.writelines(row.tobytes() for row in rows)
        slot.touch()
        # It is held open, so that eviction cannot hurt a run.
        return _RowFile(path.open("rb", buffering=0), shape[1:])


def spooled_rows(
    row_shape: tuple[int, ...], rows: Iterable[np.ndarray]
) -> Callable[[np.ndarray], np.ndarray]:
    """The same for rows with no origin to find them by, in a temporary file if they are many."""
    file = tempfile.SpooledTemporaryFile(max_size=2**22)  # noqa: SIM115, as the reader closes it
    for row in rows:
        file.write(row.tobytes())
    return _RowFile(file, row_shape)


def _make_room(slot: Path, size: int) -> None:
    for other in folder().glob("*/"):
        if other == slot or time.time() - other.stat().st_mtime > KEEP_UNUSED_SECONDS:
            shutil.rmtree(other, ignore_errors=True)
    if size > (free := shutil.disk_usage(folder()).free):
        raise JobError(
            f"The decoded images need {size / 1e9:.1f} GB and {folder()} has {free / 1e9:.1f} GB "
            "free. Point WSMS_KERAS_CACHE at a larger disk, or use a smaller input size."
        )


class _RowFile:
    """Reads rather than maps, since mapped pages count against a job's memory limit."""

    def __init__(self, file: Any, row_shape: tuple[int, ...]) -> None:
        self._file = file
        self._row_shape = row_shape
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.close)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        batch = np.empty((len(rows), *self._row_shape), "uint8")
        with self._lock:
            for row, pixels in zip(rows.tolist(), batch, strict=True):
                self._file.seek(row * pixels.nbytes)
                self._file.readinto(pixels.data)
        return batch

"""Writing that a crash cannot leave half done."""

import contextlib
import json
import os
import secrets
import shutil
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from wsms_keras.errors import JobError

PathLike = str | os.PathLike[str]
PARTIAL_PREFIX = ".partial-"


@contextlib.contextmanager
def scratch_in(folder: Path, suffix: str = "") -> Iterator[Path]:
    """A free, hidden path in `folder`. Whatever is still there afterwards is removed."""
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{PARTIAL_PREFIX}{secrets.token_hex(6)}{suffix}"
    try:
        yield path
    finally:
        remove(path)


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A path to write to, which takes `path`'s place if the block ends without an error."""
    with scratch_in(path.parent, path.suffix) as partial:
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(path)


def write_json(path: Path, value: Any) -> None:
    with replacing(path) as partial:
        partial.write_text(json.dumps(value, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


@contextlib.contextmanager
def reading_npz(path: Path, advice: str) -> Iterator[Any]:
    """A job's own archive. A missing or broken array is reported as damage, with `advice`."""
    import numpy as np

    try:
        with np.load(path) as archive:
            yield archive
    except (EOFError, KeyError, ValueError, zipfile.BadZipFile) as error:
        raise JobError(f"{path} is damaged. {advice}") from error

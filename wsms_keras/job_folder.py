"""A folder that belongs to one job: one set of settings, and one writer at a time."""

import contextlib
import json
import platform
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from typing import Any

import filelock

from wsms_keras import files
from wsms_keras.errors import InputError

FORMAT_VERSION = 2
PROGRESS = ("checkpoint.npz", "features.npz", "scout.npz", "oracle.json", "result.json")
OUTPUTS = (
    *PROGRESS,
    *("model.keras", "best.keras", "history.csv", "curves.png", "report.html", "tensorboard"),
    *("trial_*", "trials.csv", "search.png", "tuner0.json"),
)
PACKAGES = ("wsms-keras", "keras", "tensorflow", "jax", "numpy", "pillow")


@contextlib.contextmanager
def claim(folder: Path, settings: dict[str, Any], defaults: dict[str, Any]) -> Iterator[None]:
    """Hold `folder` for a job with these settings, which is new or is being resumed."""
    check(folder, settings, defaults)
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(folder / ".lock").acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(f"Another process is using {folder}. Wait for it to end.") from None
    with lock:
        for stale in folder.glob(f"{files.PARTIAL_PREFIX}*"):
            files.remove(stale)
        if not _has_begun(folder):
            record = {"format": FORMAT_VERSION, "settings": settings, "versions": _versions()}
            files.write_json(folder / "settings.json", record)
        yield


def check(folder: Path, settings: dict[str, Any], defaults: dict[str, Any]) -> None:
    """Refuse a folder that holds other work. `defaults` fill in settings that it predates."""
    if folder.is_file():
        raise InputError(f"{folder} is a file. Give a folder for the results.")
    if not (folder / "settings.json").exists():
        if found := next((path for pattern in OUTPUTS for path in folder.glob(pattern)), None):
            raise InputError(f"{found} is there already, and would be lost. Use another folder.")
        return
    if (record := record_in(folder)) is None:
        return
    given, usual = (flat(json.loads(json.dumps(each))) for each in (settings, defaults))
    stored = {key: value for key, value in usual.items() if key in given}
    stored |= flat(record["settings"])
    if changed := [key for key in stored | given if stored.get(key) != given.get(key)]:
        lines = [f"\n  {key}: {stored.get(key)!r} there, {given.get(key)!r} now" for key in changed]
        if (folder / "result.json").exists() and "space" not in record["settings"]:
            lines.append(
                f"\nThat run is finished. To train its model further, for more epochs or on more "
                f"data, give --weights {folder} and a new --out (weights= in Python)."
            )
        raise InputError(f"{folder} holds a job with other settings. Use another.{''.join(lines)}")


def record_in(folder: Path) -> dict[str, Any] | None:
    """The folder's settings.json, or None if no progress was saved, so settings may change."""
    if not (folder / "settings.json").is_file():
        return None
    try:
        record = files.read_json(folder / "settings.json")
        if not isinstance(record["settings"], dict):
            raise TypeError("the settings are no mapping")
        is_later = record["format"] > FORMAT_VERSION
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{folder}/settings.json was not written by wsms-keras. Use another folder."
        ) from error
    if is_later:
        raise InputError(
            f"{folder} has format {record['format']}, from a later wsms-keras. Upgrade."
        )
    return record if _has_begun(folder) else None


def is_held(lock: Path) -> bool:
    """Whether a living process has this lock."""
    if not lock.exists():
        return False
    try:
        with filelock.FileLock(lock).acquire(timeout=0.05, poll_interval=0.01):
            return False
    except filelock.Timeout:
        return True


def is_job_folder(folder: Path) -> bool:
    return (folder / "settings.json").exists() and _has_begun(folder)


def _has_begun(folder: Path) -> bool:
    return any((folder / name).exists() for name in PROGRESS)


def flat(settings: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """With dotted names in place of nesting."""
    found: dict[str, Any] = {}
    for key, value in settings.items():
        name = prefix + key
        found |= flat(value, f"{name}.") if isinstance(value, dict) else {name: value}
    return found


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for package in PACKAGES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions

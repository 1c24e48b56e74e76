"""Finding image files: all those in a folder, or the one that an index means."""

import functools
import os
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath

from wsms_keras.data.opening import TooLargeError, open_image
from wsms_keras.data.sources.names import split_called, text_of
from wsms_keras.errors import InputError
from wsms_keras.job_folder import is_job_folder

LITTER = {"__macosx", "__pycache__", "thumbs.db", "@eadir"}  # and whatever starts with a dot
# A file with one of these must decode. Any other counts only if it turns out to be an image.
IMAGE_SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif"),
    *(".avif", ".heic", ".heif", ".jxl", ".jp2", ".ppm", ".pgm", ".dng"),
}
INDEX_SUFFIXES = {".txt", ".xml", ".json", ".csv", ".tsv", ".yaml"}


def find_images(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[str]:
    """The images below `folder`, sorted, as relative paths with forward slashes."""
    if (real := folder.resolve()) in above:  # a link back to a folder that contains it
        return
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if is_litter(entry.name):
            continue
        if entry.is_dir():
            if is_job_folder(Path(entry.path)):  # A run's curves are no class.
                continue
            inside = find_images(Path(entry.path), above | {real})
            yield from (f"{entry.name}/{name}" for name in inside)
        elif _suffix(entry.name) in IMAGE_SUFFIXES or _is_image(entry):
            yield entry.name


def is_litter(name: str) -> bool:
    return name.startswith(".") or name.lower() in LITTER


def files_in(folder: Path, *patterns: str) -> list[Path]:
    found = {path for pattern in patterns for path in folder.glob(pattern) if path.is_file()}
    return sorted(p for p in found if not any(map(is_litter, p.relative_to(folder).parts)))


class Finder:
    """Turns the way that an index writes a file into that file's path, where only one fits."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def __call__(self, written: str, split: str = "") -> str:
        """`split` keeps a bare name out of the folders of other splits."""
        fitting = self._matches(written, split)
        if len(fitting) > 1:
            raise InputError(f"{written!r} could be {' or '.join(fitting)}. Write its whole path")
        if not fitting:
            raise InputError(f"there is no file {written!r} in {self.folder}")
        return os.path.join(self.folder, fitting[0])  # noqa: PTH118, since a Path for each is slow

    def has(self, written: str) -> bool:
        """Whether one file or more fits."""
        return bool(self._matches(written, split=""))

    def _matches(self, written: str, split: str) -> list[str]:
        plain = written.replace("\\", "/")
        if os.path.isfile(os.path.join(self.folder, plain)):  # noqa: PTH113, PTH118
            return [plain]
        parts = [part for part in _key(plain).split("/") if part not in ("", ".")]
        is_absolute = plain.startswith("/") or PureWindowsPath(written).is_absolute()
        fitting = {}
        for name in self._by_name.get(parts[-1] if parts else "", ()):
            folders, wanted = _key(name).split("/")[:-1], parts[:-1]
            shared = min(len(folders), len(wanted))
            covers = is_absolute or len(folders) >= len(wanted)
            if covers and folders[len(folders) - shared :] == wanted[len(wanted) - shared :]:
                fitting[name] = {split_called(folder) for folder in folders} - {""}
        if split in self._splits:
            fitting = {name: kinds for name, kinds in fitting.items() if kinds <= {split}} or {
                name: kinds for name, kinds in fitting.items() if split in kinds
            }
        return list(fitting)

    @functools.cached_property
    def _by_name(self) -> dict[str, list[str]]:
        """Every image below the folder, by its own name with and without the extension."""
        found = defaultdict(list)
        for name in find_images(self.folder):
            bare = _key(name).rpartition("/")[2]
            for key in {bare, bare.removesuffix(_suffix(bare))}:
                found[key].append(name)
        return found

    @functools.cached_property
    def _splits(self) -> set[str]:
        folders = {name.rpartition("/")[0] for names in self._by_name.values() for name in names}
        return {split_called(part) for folder in folders for part in folder.split("/")} - {""}


def _key(name: str) -> str:
    return text_of(name).casefold()


def _suffix(name: str) -> str:
    return name[name.rfind(".") :].lower() if "." in name else ""


def _is_image(entry: os.DirEntry[str]) -> bool:
    if not entry.is_file() or _suffix(entry.name) in INDEX_SUFFIXES:
        return False
    try:
        open_image(Path(entry.path)).close()
    except InputError as error:
        return isinstance(error, TooLargeError)
    return True

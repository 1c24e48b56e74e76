"""Find images, classes and splits in a folder."""

import os
import re
import unicodedata
import warnings
from collections.abc import Iterator
from pathlib import Path

from PIL import Image

from wsms_keras.data import cache, decoding
from wsms_keras.data.images import EncodedImages
from wsms_keras.data.splits import Split
from wsms_keras.errors import InputError
from wsms_keras.job_folder import is_job_folder

SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}
LITTER = {"__macosx", "__pycache__", "thumbs.db", "@eadir"}  # and whatever starts with a dot
# A file with one of these must decode. Any other counts only if it turns out to be an image.
IMAGE_SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif"),
    *(".avif", ".heic", ".heif", ".jxl", ".jp2", ".ppm", ".pgm", ".dng"),
}


def read_folder(root: Path) -> dict[str, Split]:
    """The splits under `root`. Class folders with no split above them count as "train"."""
    found = [name.split("/") for name in find_images(root)]
    groups = {
        split: _with_classes(folder, members)
        for split, (folder, members) in _by_split(root, found).items()
    }
    class_names = sorted({_text(parts[0]) for _, members in groups.values() for parts in members})
    if all(name.isdecimal() for name in class_names):
        class_names.sort(key=int)  # so that class "10" is output 10 of a model with no names
    if not class_names:
        raise InputError(
            f"{root} has no class folders with images in them. Lay it out as "
            f"{root / '<class>' / '<image>'}, with or without train, val and test above."
        )
    return {
        split: Split.of(_images(folder, members), [_text(p[0]) for p in members], class_names)
        for split, (folder, members) in groups.items()
        if members
    }


def find_images(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[str]:
    """The images below `folder`, sorted, as relative paths with forward slashes."""
    if (real := folder.resolve()) in above:  # a link back to a folder that contains it
        return
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.name.startswith(".") or entry.name.lower() in LITTER:
            continue
        if entry.is_dir():
            if is_job_folder(Path(entry.path)):  # A run's curves are no class.
                continue
            inside = find_images(Path(entry.path), above | {real})
            yield from (f"{entry.name}/{name}" for name in inside)
        elif entry.name[entry.name.rfind(".") :].lower() in IMAGE_SUFFIXES or _is_image(entry):
            yield entry.name


Group = tuple[Path, list[list[str]]]  # a folder, and its images' path components


def _by_split(root: Path, found: list[list[str]]) -> dict[str, Group]:
    # A folder of pictures called "train" is a class, as it is beside "bus" and "car".
    split_folders = set(filter(_split_called, {p[0] for p in found if len(p) > 2}))
    if not split_folders:
        return {"train": (root, found)}
    others = {name for name in {p[0] for p in found if len(p) > 1} if not _split_called(name)}
    if others and len(split_folders) == 1:
        raise InputError(
            f"In {root}, {min(split_folders)!r} looks like a split and {min(others)!r} like a "
            "class. Put every class folder inside a split's folder, or none."
        )
    groups: dict[str, Group] = {}
    for name in sorted(split_folders):
        if (split := _split_called(name)) in groups:
            raise InputError(f"{groups[split][0]} and {root / name} are both {split}. Keep one.")
        groups[split] = root / name, [p[1:] for p in found if p[0] == name]
    _warn_of(root, [p for p in found if p[0] not in split_folders])
    return groups


def _split_called(name: str) -> str:
    """The split that a name such as Train, training_set or seg_train means, if any."""
    words = re.findall("[a-z]+", name.lower())
    return next((SPLIT_NAMES[word] for word in words if word in SPLIT_NAMES), "")


def _with_classes(folder: Path, members: list[list[str]]) -> Group:
    labelled = [parts for parts in members if len(parts) > 1]
    if labelled:
        _warn_of(folder, [parts for parts in members if len(parts) == 1])
    return folder, labelled


def _warn_of(folder: Path, unused: list[list[str]]) -> None:
    if unused:
        places = sorted({parts[0] for parts in unused})
        warnings.warn(
            f"{len(unused)} images in {folder} are in no class folder of a split, so they are not "
            f"used: {', '.join(places[:10])}{', …' if len(places) > 10 else ''}",
            stacklevel=2,
        )


def _images(folder: Path, members: list[list[str]]) -> EncodedImages:
    names = ["/".join(parts) for parts in members]
    folder = folder.resolve()
    version = cache.digest([(name, _stamp(f"{folder}/{name}")) for name in names])
    return EncodedImages(names, lambda: (folder / name for name in names), str(folder), version)


def _stamp(path: str) -> int | None:
    """What changes with a file's content. The ctime moves even where a copy keeps the mtime."""
    try:
        stat = os.stat(path)  # noqa: PTH116, since a Path for each of a million files is slow
    except OSError:  # such as a broken link, which decoding then names with the rest
        return None
    return hash((stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino))


def _is_image(entry: os.DirEntry[str]) -> bool:
    if not entry.is_file():
        return False
    try:
        Image.open(entry.path, formats=decoding.FORMATS).close()
    except Image.DecompressionBombError:
        return True
    except (OSError, ValueError):
        return False
    return True


def _text(name: str) -> str:
    """One spelling of a class, whether macOS or Linux wrote its accents."""
    return unicodedata.normalize("NFC", os.fsencode(name).decode(errors="backslashreplace"))

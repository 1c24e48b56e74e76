"""Class folders, with or without folders for the splits."""

import warnings
from pathlib import Path
from typing import NamedTuple

from wsms_keras.data.images import EncodedImages
from wsms_keras.data.sources.finding import find_images
from wsms_keras.data.sources.names import only_a_split, split_called, text_of
from wsms_keras.data.splits import Split, in_class_order, some
from wsms_keras.errors import InputError

# Folders that hold the pictures of every class.
NO_CLASS = {"images", "imgs", "jpegimages", "pngimages", "segmentationclass", "segmentationobject"}
WAYS = (
    "Put each class's pictures in a folder of its own, or give the CSV table, COCO .json, YOLO "
    ".yaml or Pascal VOC folder that labels them."
)

Parts = list[str]  # of a path


class Members(NamedTuple):
    folder: Path
    paths: list[Parts]  # from `folder`, so that each starts with its class


def read_folder(root: Path) -> dict[str, Split]:
    """The splits under `root`. Class folders with no split above them count as "train"."""
    splits = _layout(root)
    class_names = in_class_order(text_of(p[0]) for each in splits.values() for p in each.paths)
    return {
        name: Split.of(_images(name, each), [text_of(p[0]) for p in each.paths], class_names)
        for name, each in splits.items()
    }


def are_classes(root: Path) -> bool:
    """Whether `root` reads as the folders of two classes or more."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return len({p[0] for each in _layout(root).values() for p in each.paths}) > 1
    except InputError:
        return False


def _layout(root: Path) -> dict[str, Members]:
    whole = _unwrapped(Members(root, [name.split("/") for name in find_images(root)]), top=True)
    splits = {name: _with_classes(_unwrapped(each)) for name, each in _by_split(whole).items()}
    if "train" in splits and "test" in splits:  # A competition's test/test/ holds every class.
        folder, paths = splits["test"]
        if all(only_a_split(name) or name.lower() in NO_CLASS for name in {p[0] for p in paths}):
            _warn_of(folder, paths)
            del splits["test"]
    splits = {name: each for name, each in splits.items() if each.paths}
    if not splits:
        raise InputError(
            f"{root} has no class folders with images in them. Lay it out as "
            f"{root / '<class>' / '<image>'}, with or without train, val and test above, or give "
            "the table or the annotations that label its pictures."
        )
    for each in splits.values():
        _check_classes(each)
    return splits


def _unwrapped(members: Members, top: bool = False) -> Members:
    """Without the folders that hold nothing but the next, as unpacking an archive leaves them."""
    folder, paths = members
    while len({p[0] for p in paths}) == 1 and all(len(p) > 2 for p in paths):
        name = paths[0][0]
        repeats = name == folder.resolve().name or (not top and split_called(name))
        above_splits = any(only_a_split(p[1]) for p in paths if len(p) > 3)
        if not (repeats or above_splits or name.lower() in NO_CLASS):
            break
        folder, paths = folder / name, [p[1:] for p in paths]
    return Members(folder, paths)


def _by_split(whole: Members) -> dict[str, Members]:
    root, found = whole
    # A folder of pictures called "train" is a class, as it is beside "bus" and "car".
    split_folders = set(filter(split_called, {p[0] for p in found if len(p) > 2}))
    inner = {name: only_a_split(name) for name in {p[1] for p in found if len(p) > 2}}
    if len(set(inner.values()) - {""}) > 1 and not any(map(only_a_split, split_folders)):
        return _within_classes(whole, inner)
    if not split_folders:
        return {"train": whole}
    others = {name for name in {p[0] for p in found if len(p) > 1} if not split_called(name)}
    if others and len(split_folders) == 1:
        raise InputError(
            f"In {root}, {min(split_folders)!r} looks like a split and {min(others)!r} like a "
            "class. Put every class folder inside a split's folder, or none."
        )
    splits: dict[str, Members] = {}
    for name in sorted(split_folders):
        if (split := split_called(name)) in splits:
            raise InputError(
                f"{splits[split].folder} and {root / name} are both {split}. Keep one."
            )
        splits[split] = Members(root / name, [p[1:] for p in found if p[0] == name])
    _warn_of(root, [p for p in found if p[0] not in split_folders])
    return splits


def _within_classes(whole: Members, split_of: dict[str, str]) -> dict[str, Members]:
    """<class>/train, <class>/test and so on."""
    splits: dict[str, Members] = {}
    for parts in (p for p in whole.paths if len(p) > 1):
        if len(parts) < 3 or not split_of[parts[1]]:
            raise InputError(
                f"The classes in {whole.folder} have folders for the splits, but "
                f"{'/'.join(parts)} is in none. Move it into one."
            )
        splits.setdefault(split_of[parts[1]], Members(whole.folder, [])).paths.append(parts)
    return splits


def _with_classes(members: Members) -> Members:
    labelled = [parts for parts in members.paths if len(parts) > 1]
    _warn_of(members.folder, [parts for parts in members.paths if len(parts) == 1] * bool(labelled))
    return Members(members.folder, labelled)


def _check_classes(members: Members) -> None:
    names = sorted({parts[0] for parts in members.paths})
    splits = {only_a_split(name) for name in names}
    holds_all = [name for name in names if name.lower() in NO_CLASS]
    if holds_all or len(splits - {""}) > 1 or ("" not in splits and len(names) > 1):
        raise InputError(
            f"The folders in {members.folder} do not look like classes: {some(names)}. {WAYS}"
        )


def _warn_of(folder: Path, unused: list[Parts]) -> None:
    if unused:
        places = sorted({parts[0] for parts in unused})
        warnings.warn(
            f"{len(unused)} images in {folder} are in no class folder of a split, so they are not "
            f"used: {', '.join(places[:10])}{', …' if len(places) > 10 else ''}",
            stacklevel=2,
        )


def _images(split: str, members: Members) -> EncodedImages:
    names, folder = ["/".join(parts) for parts in members.paths], members.folder.resolve()
    paths = [f"{folder}/{name}" for name in names]
    return EncodedImages.of(names, paths, f"{folder} {split}", places=paths)

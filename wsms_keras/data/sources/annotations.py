"""From what a table or an annotation file says of each picture to splits."""

import os
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from wsms_keras.data.images import EncodedImages, listing
from wsms_keras.data.splits import Box, Split, in_class_order, some
from wsms_keras.errors import InputError

SLACK = 0.01  # A box may pass an edge by this share of the side and a pixel, as rounding leaves it.


@dataclass
class Annotation:
    """What one place in an index says of one picture. A picture may have several."""

    path: str
    place: str  # such as "labels.csv, line 7"
    labels: list[str] = field(default_factory=list)
    objects: list[tuple[str, Box]] = field(default_factory=list)
    split: str = ""
    group: str = ""
    size: tuple[float, float] | None = None  # the (height, width) in which its boxes were drawn
    upright: bool = True  # False where the boxes may be on the pixels as they are stored


def check(problems: list[str], source: Path) -> None:
    if problems:
        count = "a fault" if len(problems) == 1 else f"{len(problems):,} faults"
        raise listing(f"{source} has {count}:", problems)


def splits_of(annotations: Iterable[Annotation], source: Path, several: bool) -> dict[str, Split]:
    by_split: dict[str, dict[str, list[Annotation]]] = {}
    for each in annotations:
        pictures = by_split.setdefault(each.split or "train", {})
        pictures.setdefault(os.path.abspath(each.path), []).append(each)  # noqa: PTH100
    # A test split with no label anywhere is for a competition's answers.
    by_split = {
        name: pictures
        for name, pictures in by_split.items()
        if any(map(_labels, pictures.values()))
    }
    if not by_split:
        raise InputError(f"{source} gives no picture a label.")
    if not several:
        by_split = {name: _with_one_label(pictures, source) for name, pictures in by_split.items()}
    class_names = in_class_order(
        label for split in by_split.values() for each in split.values() for label in _labels(each)
    )

    splits, problems = {}, list[str]()
    trained_groups = {x.group for notes in by_split.get("train", {}).values() for x in notes} - {""}
    root = os.path.abspath(source if source.is_dir() else source.parent)  # noqa: PTH100
    for name, pictures in by_split.items():
        paths = sorted(pictures)
        names = [path.removeprefix(root + os.sep).replace(os.sep, "/") for path in paths]
        notes = [pictures[path] for path in paths]
        places = [f"{each[0].place}, {file}" for each, file in zip(notes, names, strict=True)]
        images = EncodedImages.of(names, paths, f"{source.resolve()} {name}", places)
        labels = [_labels(each) for each in notes]
        if several:
            split = Split.of_several(images, labels, class_names)
        else:
            split = Split.of(images, [label for (label,) in labels], class_names)
        objects = _objects(images, notes, problems)
        shared = [
            name != "train" and any(x.group in trained_groups for x in each) for each in notes
        ]
        splits[name] = replace(
            split, groups=_groups(notes), objects=objects, in_trained_group=np.array(shared)
        )
    check(problems, source)
    return splits


def _labels(notes: list[Annotation]) -> list[str]:
    return sorted({label for each in notes for label in each.labels})


def _with_one_label(
    pictures: dict[str, list[Annotation]], source: Path
) -> dict[str, list[Annotation]]:
    if several := [notes for notes in pictures.values() if len(_labels(notes)) > 1]:
        raise InputError(
            f"{len(several):,} pictures in {source} have several labels, as {several[0][-1].place} "
            f"has {some(_labels(several[0]))}. To learn them all, pass multi_label=True, or "
            "--multi-label."
        )
    if empty := [Path(path).name for path, notes in pictures.items() if not _labels(notes)]:
        warnings.warn(
            f"{len(empty):,} pictures in {source} have no object, so they are not used: "
            f"{some(empty, 5)}. With multi_label=True (--multi-label) they are.",
            stacklevel=2,
        )
    return {path: notes for path, notes in pictures.items() if _labels(notes)}


def _groups(pictures: list[list[Annotation]]) -> np.ndarray | None:
    """The declared groups. A picture with none is alone in its own."""
    names = [next((each.group for each in notes if each.group), "") for notes in pictures]
    if not any(names):
        return None
    first: dict[str, int] = {}
    return np.array([first.setdefault(name, i) if name else i for i, name in enumerate(names)])


def _objects(
    images: EncodedImages, pictures: list[list[Annotation]], problems: list[str]
) -> list[list[tuple[str, Box]]] | None:
    if not any(each.objects for notes in pictures for each in notes):
        return None
    sizes, turns = images.column("size").tolist(), images.column("orientation").tolist()
    objects: list[list[tuple[str, Box]]] = [[] for _ in pictures]
    for found, notes, (height, width), turn in zip(objects, pictures, sizes, turns, strict=True):
        for each in notes if height else ():  # An unreadable picture is named with the others.
            for label, box in each.objects:
                shares = _shares(box, each, (height, width), turn)
                slack = SLACK + 1 / np.array([width, height] * 2)
                if (shares[:2] < shares[2:]).all() and (abs(shares - 0.5) <= 0.5 + slack).all():
                    pixels = (shares.clip(0, 1) * [width, height, width, height]).round(3)
                    found.append((label, Box(*pixels.tolist())))
                else:
                    problems.append(
                        f"{each.place}: the box {[round(x, 3) for x in box]} is empty, or outside "
                        f"the {width}×{height} pixels of {Path(each.path).name}"
                    )
    return objects


def _shares(box: Box, notes: Annotation, upright: tuple[int, int], turn: int) -> np.ndarray:
    """The box in the upright picture, from 0 to 1."""
    stored = upright[::-1] if turn > 4 else upright
    height, width = notes.size or (upright if notes.upright else stored)
    corners = np.reshape(box, (2, 2)) / (width, height)
    # Where a picture lies on its side, the size that the file gives shows how the tool saw it.
    seen_upright = turn > 4 and (height - width) * (upright[0] - upright[1]) > 0
    if notes.upright or seen_upright or turn == 1 or (corners[0] >= corners[1]).any():
        return corners.ravel()
    corners = corners[:, ::-1] if turn > 4 else corners
    corners = np.where([turn in (2, 3, 6, 7), turn in (3, 4, 7, 8)], 1 - corners, corners)
    return np.sort(corners, axis=0).ravel()

"""YOLO: a text file for each picture, with a line for each object, and the classes in a YAML."""

from pathlib import Path
from typing import Any

import numpy as np

from wsms_keras.data.sources.annotations import Annotation, check
from wsms_keras.data.sources.finding import files_in, find_images
from wsms_keras.data.sources.names import only_a_split, text_of
from wsms_keras.data.splits import Box
from wsms_keras.errors import InputError

NAME_FILES = ("classes.txt", "obj.names", "_darknet.labels")


def read_in(root: Path) -> list[Annotation]:
    indexes = [path for path in files_in(root, "*.yaml", "*.yml") if b"names" in path.read_bytes()]
    has_names = indexes or files_in(root, *(f"{up}{n}" for n in NAME_FILES for up in ("", "*/")))
    has_folders = any(root.glob("labels/")) or any(root.glob("*/labels/"))
    if not (has_names or has_folders):
        return []
    if not any(_labels_of(root / name).exists() for name in find_images(root)):
        return []
    if len(indexes) > 1:
        names = ", ".join(path.name for path in indexes)
        raise InputError(f"{root} has several YOLO files: {names}. Give the one to use.")
    return read_yolo(root, next(iter(indexes), None))


def read_yolo(root: Path, index_path: Path | None) -> list[Annotation]:
    index = _load(index_path) if index_path else {}
    names = index.get("names") or _names_from_file(root)
    classes = dict(enumerate(names)) if isinstance(names, list) else names
    annotations, problems = [], list[str]()
    for split, picture in _pictures(root, index, problems):
        path = _labels_of(picture)
        annotations.append(Annotation(str(picture), picture.name, split=split))
        lines = path.read_text("utf-8-sig").splitlines() if path.exists() else []
        for number, line in enumerate(lines, start=1):
            place = f"{path.parent.name}/{path.name}, line {number}"
            try:
                if line.strip():
                    label, box = _object(line, classes)
                    annotations.append(
                        Annotation(str(picture), place, [label], [(label, box)], split, size=(1, 1))
                    )
            except (KeyError, ValueError):
                problems.append(f"{place}: {line!r} is not a listed class's number and a box")
    check(problems, index_path or root)
    if not annotations:
        raise InputError(f"{index_path or root} leads to no pictures.")
    return annotations


def _load(path: Path) -> dict[str, Any]:
    import yaml

    try:  # As text alone, or the classes "no" and "010" would become False and 8.
        index = yaml.load(path.read_bytes(), yaml.BaseLoader)
        if isinstance(names := index["names"], dict):
            index["names"] = {int(number): name for number, name in names.items()}
        return index
    except (KeyError, TypeError, ValueError, yaml.YAMLError) as error:
        raise InputError(f"{path} is not a YOLO file with the classes' names: {error}") from error


def _names_from_file(root: Path) -> list[str] | None:
    found = files_in(root, *(f"{up}{name}" for name in NAME_FILES for up in ("", "*/")))
    return found[0].read_text("utf-8-sig").strip().splitlines() if found else None


def _pictures(root: Path, index: dict[str, Any], problems: list[str]) -> list[tuple[str, Path]]:
    """Each picture with its split: as the index lists them, or else by the folders' names."""
    keys = [key for key in index if only_a_split(key) and index[key] not in ("", "null", "~")]
    if not keys:
        return [
            (next(filter(None, map(only_a_split, name.split("/")[:-1])), ""), root / name)
            for name in find_images(root)
        ]
    pictures, used = [], set()
    for key in sorted(keys, key=lambda key: only_a_split(key) != "train"):
        for written in [index[key]] if isinstance(index[key], str) else index[key]:
            place = _locate(root, index.get("path", ""), written)
            has_folder = any(
                only_a_split(path.name) == only_a_split(key)
                for up in ("*/", "images/*/")
                for path in root.glob(up)
            )
            if place is None and (has_folder or only_a_split(key) == "train"):
                problems.append(f"{key}: there is no {written} in {root}")
            # Roboflow lists splits that it has not made, and many files give train again as val.
            if place is not None and place not in used:
                used.add(place)
                pictures += [(only_a_split(key), path) for path in _listed(place, root)]
    return pictures


def _locate(root: Path, base: str, written: str) -> Path | None:
    """Its paths are often those of another machine, or start with a "../" that Roboflow adds."""
    parts = Path(written.replace("\\", "/")).parts
    ways = [Path(base, *parts), *(Path(*parts[i:]) for i in range(len(parts)))]
    ways.sort(key=lambda way: ".." in way.parts or way.is_absolute())
    is_other_split = len(parts) > 1 and any(map(only_a_split, parts))
    ways = [way for way in ways if not is_other_split or any(map(only_a_split, way.parts))]
    return next(((root / way).resolve() for way in ways if (root / way).exists()), None)


def _listed(place: Path, root: Path) -> list[Path]:
    if place.is_dir():
        return [place / name for name in find_images(place)]
    lines = filter(None, map(str.strip, place.read_text("utf-8-sig").splitlines()))
    return [_locate(place.parent, "", line) or root / line for line in lines]


def _labels_of(picture: Path) -> Path:
    """In the `labels` folder that stands for the last `images`, or else beside the picture."""
    before, images, after = f"/{picture.as_posix()}".rpartition("/images/")
    apart = Path(f"{before}/labels/{after}"[1:]).with_suffix(".txt")
    return apart if images and apart.exists() else picture.with_suffix(".txt")


def _object(line: str, classes: dict[int, str] | None) -> tuple[str, Box]:
    number, *values = map(float, line.split())
    label = text_of(str(classes[int(number)]).strip()) if classes else str(int(number))
    if len(values) >= 6 and len(values) % 2 == 0:  # an outline
        points = np.reshape(values, (-1, 2))
        return label, Box(*points.min(axis=0).tolist(), *points.max(axis=0).tolist())
    x, y, width, height = values[:4]
    return label, Box(x - width / 2, y - height / 2, x + width / 2, y + height / 2)

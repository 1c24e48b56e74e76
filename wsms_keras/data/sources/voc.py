"""Pascal VOC: an XML file for each picture, and perhaps lists of the splits in ImageSets/Main."""

import os
import warnings
from pathlib import Path
from xml.etree import ElementTree

from wsms_keras.data.sources import folders
from wsms_keras.data.sources.annotations import Annotation, check
from wsms_keras.data.sources.finding import Finder, files_in
from wsms_keras.data.sources.names import only_a_split, text_of
from wsms_keras.data.splits import Box
from wsms_keras.errors import InputError

PICTURES = ("JPEGImages", "images", "Images")


def read_in(root: Path) -> list[Annotation]:
    if kits := files_in(root, "VOC*/Annotations/*.xml", "VOCdevkit/VOC*/Annotations/*.xml"):
        years = sorted({path.parent.parent for path in kits})
        if len(years) > 1:
            raise InputError(f"{root} holds {' and '.join(map(str, years))}. Give one of them.")
        root = years[0]
    paths = files_in(root, "[Aa]nnotations/**/*.xml", "*/[Aa]nnotations/*.xml")
    if not paths:  # They may lie beside their pictures, unless those are in class folders.
        paths = [path for path in files_in(root, "*.xml", "*/*.xml") if _is_voc(path)]
        if paths and folders.are_classes(root):
            return []
    if paths and root.resolve().name.lower() == "annotations":
        root = root.resolve().parent
    listed = _listed_splits(root) if paths else {}
    if listed and (unlisted := sum(path.stem not in listed for path in paths)):
        warnings.warn(
            f"{unlisted:,} annotations in {root} are in no list of ImageSets/Main, so they are not "
            "used.",
            stacklevel=2,
        )
    return _read(root, paths, listed)


def read_listed(listing: Path) -> list[Annotation]:
    """The pictures that one file of ImageSets/Main names."""
    root = next(p for p in listing.resolve().parents if p.name == "ImageSets").parent
    paths = files_in(root, "[Aa]nnotations/**/*.xml")
    return _read(root, paths, dict.fromkeys(_names_in(listing), ""))


def _read(root: Path, paths: list[Path], listed: dict[str, str]) -> list[Annotation]:
    annotations, problems = [], []
    find = Finder(next((root / name for name in PICTURES if (root / name).is_dir()), root))
    if listed:
        paths = [path for path in paths if path.stem in listed]
        absent = sorted(listed.keys() - {path.stem for path in paths})
        problems += [
            f"{name} is listed, but has no XML file" for name in absent if listed[name] != "test"
        ]
    for path in paths:
        place = Path(os.path.relpath(path, root))
        split = listed.get(path.stem) or next(filter(None, map(only_a_split, place.parts[:-1])), "")
        try:
            annotations.append(_annotation(path, str(place), split, find))
        except InputError as error:
            problems.append(f"{place}: {error}")
        except (ElementTree.ParseError, TypeError, ValueError) as error:
            problems.append(f"{place}: it is not a whole VOC annotation ({error})")
    check(problems, root)
    return annotations


def _annotation(path: Path, place: str, split: str, find: Finder) -> Annotation:
    tree = ElementTree.parse(path).getroot()
    # The file's own name comes first, since renaming a dataset leaves <filename> as it was.
    written = path.stem if find.has(path.stem) else tree.findtext("filename", "").strip()
    height, width = (float(tree.findtext(f"size/{side}") or 0) for side in ("height", "width"))
    size = (height, width) if height and width else None
    annotation = Annotation(
        find(written or path.stem, split), place, [], [], split, "", size, False
    )
    for each in tree.iterfind("object"):
        if not (label := text_of(each.findtext("name", "").strip())):
            raise InputError("an object has no name")
        annotation.labels.append(label)
        if (box := each.find("bndbox")) is not None:
            corners = (float(box.findtext(name, "")) for name in Box._fields)
            annotation.objects.append((label, Box(*corners)))
    return annotation


def _listed_splits(root: Path) -> dict[str, str]:
    listed: dict[str, str] = {}
    paths = [path for path in files_in(root, "ImageSets/Main/*.txt") if only_a_split(path.stem)]
    if (root / "ImageSets/Main/train_train.txt").exists():  # These list VOC's class "train".
        paths = [path for path in paths if not path.stem.startswith("train_")]
    for path in sorted(paths, key=lambda path: path.stem != "trainval"):  # The others override it.
        listed |= dict.fromkeys(_names_in(path), only_a_split(path.stem))
    return listed


def _names_in(listing: Path) -> list[str]:
    return [line.strip() for line in listing.read_text("utf-8-sig").splitlines() if line.strip()]


def _is_voc(path: Path) -> bool:
    with path.open("rb") as file:
        return b"<annotation" in file.read(1000)

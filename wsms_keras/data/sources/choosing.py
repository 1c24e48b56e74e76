"""Which reader a source needs."""

import logging
import os
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from wsms_keras.data.sources import arrays, coco, folders, tables, tf_data, tfds, voc, yolo
from wsms_keras.data.sources.annotations import Annotation, splits_of
from wsms_keras.data.sources.names import split_called, text_of
from wsms_keras.data.splits import Split
from wsms_keras.errors import InputError

log = logging.getLogger(__name__)

Source = Any  # a path or a name, (images, labels), a mapping of arrays, or a tf.data.Dataset


def read_source(source: Source, multi_label: bool = False) -> dict[str, Split]:
    splits = _read(source, multi_label)
    if multi_label:  # One label each is a case of several.
        return {name: replace(split, labels=split.flags()) for name, split in splits.items()}
    return splits


def _read(source: Source, multi_label: bool) -> dict[str, Split]:
    if tf_data.is_dataset(source):
        source = {"train": source}
    if isinstance(source, Mapping):
        if source and all(map(tf_data.is_dataset, source.values())):
            source = tf_data.as_arrays(source)
        return arrays.read_arrays(source, multi_label)
    if isinstance(source, tuple | list):
        return arrays.read_arrays(tuple(source), multi_label)
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"Cannot load a {type(source).__name__}. Give a path, a name or (x, y).")

    path, columns = Path(source).expanduser(), getattr(source, "columns", {})
    if path.is_dir():
        found = _annotations_in(path, columns, multi_label)
        return _by_name(splits_of(found, path, multi_label) if found else folders.read_folder(path))
    if path.is_file():
        if found := _annotations_of(path, columns, multi_label):
            return _by_name(splits_of(found, path, multi_label))
        return arrays.read_npz(path, multi_label)
    if source == "digits":
        return arrays.read_digits()
    is_name = re.fullmatch(r"[a-z]\w*(/[\w-]+(\.[\d.]+)?)?(:[\d.*]+)?", os.fspath(source))
    if isinstance(source, str) and is_name:
        return tfds.read_tfds(source)
    raise InputError(f"There is no folder or file at {path}.")


def _by_name(splits: dict[str, Split]) -> dict[str, Split]:
    return {name: replace(split, numbered_by_name=True) for name, split in splits.items()}


def _annotations_of(path: Path, columns: Mapping[str, str], several: bool) -> list[Annotation]:
    suffix = path.suffix.lower()
    if suffix == ".txt" and "ImageSets" in path.resolve().parts:
        return voc.read_listed(path)
    if suffix in (*tables.SUFFIXES, ".txt"):
        return tables.read_tables([path], columns, several)
    if suffix == ".json":
        return coco.read_coco([path])
    if suffix in (".yaml", ".yml"):
        return yolo.read_yolo(path.parent, path)
    if suffix in (".xls", ".xlsx", ".ods", ".numbers"):
        raise InputError(f"{path} is a workbook. Save its sheet as CSV UTF-8, and give that.")
    return []


def _annotations_in(root: Path, columns: Mapping[str, str], several: bool) -> list[Annotation]:
    """What labels the pictures under `root`, if it is not the names of their folders."""
    indexes = tables.tables_in(root, columns)
    if columns and not indexes:
        raise InputError(
            f"No table of images in {root} has the columns {list(columns.values())}. Check their "
            "names, or give the table's own path."
        )
    if not columns:
        for kind, read in ("COCO", coco.read_in), ("YOLO", yolo.read_in), ("VOC", voc.read_in):
            if found := read(root):
                if indexes:
                    log.warning(
                        f"Reading the {kind} labels in {root}. To use a table there instead, "
                        f"give its path: {', '.join(path.name for path in indexes)}."
                    )
                return found
    has_classes = bool(indexes) and not columns and folders.are_classes(root)
    if has_classes:  # A table of credits or of metadata takes nothing from them.
        indexes = [path for path in indexes if tables.has_label_column(path)]
    if not indexes:
        return []
    splits = {split_called(str(path.relative_to(root).with_suffix(""))) for path in indexes}
    if len(indexes) > 1 and ("" in splits or len(splits) < len(indexes)):
        raise InputError(
            f"{root} has several tables: {', '.join(path.name for path in indexes)}. Give the "
            "path of the one to use."
        )
    found = tables.read_tables(indexes, columns, several)
    if not has_classes or "" not in splits or any(x.split or x.group or x.objects for x in found):
        return found
    differing = [x for x in found if {*x.labels} - {*map(text_of, Path(x.path).parts[:-1])}]
    classes = {text_of(path.name) for up in ("*/", "*/*/") for path in root.glob(up)}
    if differing and all(len(x.labels) == 1 and x.labels[0] in classes for x in found):
        raise InputError(  # It may correct the folders, or only list a model's predictions.
            f"The folders in {root} give one label, and {differing[0].place} another. Give the "
            "table's path to use it, or move it elsewhere to use the folders."
        )
    return found if differing else []

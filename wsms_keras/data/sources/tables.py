"""A table with a row for each picture, or for each object in one."""

import contextlib
import os
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from wsms_keras.data.sources.annotations import Annotation, check
from wsms_keras.data.sources.finding import Finder, files_in
from wsms_keras.data.sources.names import only_a_split, split_called, text_of
from wsms_keras.data.sources.sheets import FLAGS, SAMPLE, Sheet
from wsms_keras.data.splits import Box
from wsms_keras.errors import InputError

SUFFIXES = (".csv", ".tsv")
SEPARATORS = (";", "|", ",", " ")  # between the labels in one cell
NO_LABELS = {"width", "height"}  # headers


@dataclass(frozen=True)
class Table(os.PathLike[str]):
    """A path, with what its user has said of its columns."""

    path: str
    columns: Mapping[str, str]

    def __fspath__(self) -> str:
        return self.path


def with_columns(source: Any, columns: Mapping[str, str] | None) -> Any:
    if columns and not isinstance(source, str | os.PathLike):
        raise InputError("columns= is for a table. Give its path as the source.")
    return Table(os.fspath(source), columns) if columns else source


def tables_in(root: Path, declared: Mapping[str, str]) -> list[Path]:
    """The tables that label pictures in `root`, or in the folders of its splits."""
    paths = files_in(root, *(f"{up}*{suffix}" for suffix in SUFFIXES for up in ("", "*/")))
    paths = [path for path in paths if path.parent == root or only_a_split(path.parent.name)]
    finders = {path.parent: Finder(path.parent) for path in paths}
    found: dict[Path, set[str]] = {}
    for path in paths:
        with contextlib.suppress(InputError):  # An unreadable table labels nothing.
            sheet = Sheet.read(path, find := finders[path.parent])
            named = sheet.named(declared)
            columns = sheet.file_columns(named["file"], find)
            has_files = any(find.has(x) for i in columns for x in sheet.values(i)[:SAMPLE] if x)
            if has_files and "submission" not in path.name.lower():
                found[path] = set(sheet.header)
    # A competition's test table is its training table without the labels.
    return [
        path
        for path, header in found.items()
        if split_called(path.stem) != "test" or not any(header < other for other in found.values())
    ]


def has_label_column(path: Path) -> bool:
    is_named = Sheet.read(path, Finder(path.parent)).named({})["label"]
    return bool(is_named or only_a_split(path.stem) or path.stem.lower().endswith("labels"))


def read_tables(paths: list[Path], declared: Mapping[str, str], several: bool) -> list[Annotation]:
    return [each for path in paths for each in _read(path, declared, several, len(paths) > 1)]


def _read(
    path: Path, declared: Mapping[str, str], several: bool, keep_split: bool
) -> list[Annotation]:
    sheet = Sheet.read(path, find := Finder(path.parent))
    named = sheet.named(declared)
    if "file" not in declared:
        named["file"] = sheet.file_columns(named["file"], find)
    for role, columns in named.items():
        if len(columns) > 1 or (role == "file" and not columns):
            raise sheet.unclear(role, columns)
    if not sheet.rows:
        raise InputError(f"{path} has no rows.")
    labels_in = _label_reader(sheet, named, several)
    own_split = split_called(path.stem) or only_a_split(path.resolve().parent.name)

    annotations, problems = [], []
    for number, cells in sheet.rows:
        place = f"{path.name}, line {number}"
        try:
            _check_width(cells, sheet.header)
            row = {role: cells[columns[0]] for role, columns in named.items() if columns}
            split, labels = _split(row), labels_in(cells)
            if not (labels or several or (split or own_split) == "test"):
                raise InputError("it has no label")
            if not row["file"]:
                raise InputError("it has no file")
            file, boxes = find(row["file"], split or own_split), _boxes(row)
            objects = [(labels[0] if len(labels) == 1 else "", box) for box in boxes]
            split = split or own_split * keep_split
            annotations.append(
                Annotation(file, place, labels, objects, split, row.get("group", ""))
            )
        except InputError as error:
            problems.append(f"{place}: {error}")
    check(problems, path)
    return annotations


def _check_width(cells: list[str], header: list[str]) -> None:
    width = max(i for i, name in enumerate(header) if name) + 1
    if len(cells) < width or any(cells[width:]):
        raise InputError(f"it has {len(cells)} cells, and the header has {width}")


def _split(row: dict[str, str]) -> str:
    if "split" in row and not only_a_split(row["split"]):
        raise InputError(f"its split is {row['split']!r}, not train, validation or test")
    return only_a_split(row.get("split", ""))


def _boxes(row: dict[str, str]) -> list[Box]:
    corners = [row.get(name, "") for name in Box._fields]
    try:  # Pixels have no thousands worth marking, so a comma is a decimal one.
        return [Box(*(float(x.replace(",", ".")) for x in corners))] if any(corners) else []
    except ValueError:
        raise InputError(f"its box {corners} is not four numbers") from None


def _spare_columns(sheet: Sheet, named: dict[str, list[int]]) -> list[int]:
    used = {i for columns in named.values() for i in columns}
    names = {i: name.lower() for i, name in enumerate(sheet.header) if name and i not in used}
    # An id that is not the file's is a row's number.
    return [i for i, name in names.items() if name not in (*NO_LABELS, "id", "index", "unnamed: 0")]


def _label_reader(
    sheet: Sheet, named: dict[str, list[int]], several: bool
) -> Callable[[list[str]], list[str]]:
    columns = named["label"] or _spare_columns(sheet, named)
    if len(columns) > 1 and all(map(sheet.is_flags, columns)):  # a column for each class
        classes = {i: text_of(sheet.header[i]) for i in columns}
        return lambda cells: [name for i, name in classes.items() if FLAGS[cells[i].lower()]]
    if len(columns) != 1:
        raise sheet.unclear("label", columns)

    (column,) = columns
    is_plural = sheet.header[column].lower() in ("labels", "tags", "classes")
    separator = _separator(sheet, column, named["file"][0], several, is_plural)

    def labels_in(cells: list[str]) -> list[str]:
        cell = cells[column]
        if separator and cell[:1] + cell[-1:] == "[]":  # a list, as pandas writes one
            return [text_of(x) for part in cell[1:-1].split(",") if (x := part.strip(" '\""))]
        parts = cell.split(separator) if separator else [cell]
        return [text_of(part.strip()) for part in parts if part.strip()]

    return labels_in


def _separator(sheet: Sheet, column: int, files: int, several: bool, is_plural: bool) -> str | None:
    """What separates the labels in a cell. A name may well have a space or a comma in it."""
    cells = set(sheet.values(column)) - {""}
    if cells and all(cell[0] + cell[-1] == "[]" for cell in cells):
        return ","
    has_a_row_each = len(set(sheet.values(files))) < len(sheet.rows)
    for separator in SEPARATORS:
        if lists := [cell.split(separator) for cell in cells if separator in cell]:
            is_proven = any({part.strip() for part in parts} <= cells for parts in lists)
            uses = Counter(part.strip() for cell in cells for part in set(cell.split(separator)))
            # Words recur among plain names too, as in "red car" and "red bus".
            is_proven |= max(uses.values()) > 1 and (is_plural or separator in ";|")
            is_declared = (
                (several and not has_a_row_each) if separator == " " else (several or is_plural)
            )
            if is_proven or is_declared:
                return separator
    return None

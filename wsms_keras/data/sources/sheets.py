"""A CSV or TSV file as spreadsheets save it, and which of its columns is which."""

import csv
import io
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from wsms_keras.data.sources.finding import Finder
from wsms_keras.data.splits import Box, some
from wsms_keras.errors import InputError, check_choice

DELIMITERS = ",;\t|"
TITLE_ROWS = 20  # The header is among this many rows that are not empty.
SAMPLE = 50  # rows, by which a column is known to hold files
# Each role, and the headers that mean it. The first is our own.
HEADERS = {
    "file": [
        "file",
        "filename",
        "filepath",
        "path",
        "image",
        "imageid",
        "imagename",
        "imagepath",
        "img",
        "id",
        "name",
    ],
    "label": ["label", "labels", "class", "classes", "classname", "category", "tags"],
    "split": ["split", "subset", "set"],
    "group": ["group"],
    **{corner: [corner] for corner in Box._fields},
}
FLAGS = {"0": False, "0.0": False, "false": False, "": False, "1": True, "1.0": True, "true": True}

Row = tuple[int, list[str]]  # a line's number, and its cells


@dataclass(frozen=True)
class Sheet:
    path: Path
    header: list[str]
    rows: list[Row]

    @classmethod
    def read(cls, path: Path, find: Finder) -> "Sheet":
        try:
            text = path.read_text(encoding="utf-8-sig")
            tops = {delimiter: _rows(text[:100_000], delimiter) for delimiter in DELIMITERS}
            starts = {d: _start(rows, find) for d, rows in tops.items()}
            delimiter = max(starts, key=lambda d: starts[d][0])
            rows = _rows(text, delimiter)
        except UnicodeDecodeError as error:
            raise InputError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.") from error
        except csv.Error as error:
            raise InputError(f"{path} is not a CSV table: {error}.") from error
        merit, start = starts[delimiter]
        if not merit[0]:
            raise InputError(f"{path} has no header with two columns, such as file and label.")
        if _holds_a_file(rows[start][1], find):
            return cls(path, [f"column {i + 1}" for i in range(len(rows[start][1]))], rows[start:])
        return cls(path, rows[start][1], rows[start + 1 :])

    def values(self, column: int) -> list[str]:
        return [cells[column] for _, cells in self.rows if column < len(cells)]

    def named(self, declared: Mapping[str, str]) -> dict[str, list[int]]:
        """For each role, the columns that are declared or headed as it."""
        keys = [_key(name) for name in self.header]
        found = {}
        for role, headers in HEADERS.items():
            wanted = headers[:1] if headers[0] in keys else headers
            found[role] = [i for i, key in enumerate(keys) if key in wanted]
        for role, name in declared.items():
            check_choice("A column's role", role := role.removesuffix("s"), HEADERS)
            if _key(str(name)) not in keys:
                raise InputError(f"{self.path} has no column {name!r}. It has {some(self.header)}.")
            chosen = keys.index(_key(str(name)))
            found = {key: [i for i in each if i != chosen] for key, each in found.items()}
            found[role] = [chosen]
        return found

    def file_columns(self, named: list[int], find: Finder) -> list[int]:
        """Those of `named` that hold files, or else any that do."""
        if len(named) == 1 and _key(self.header[named[0]]) not in ("id", "name"):
            return named
        for columns in named, [i for i, name in enumerate(self.header) if name]:
            hits = {i: sum(map(find.has, filter(None, self.values(i)[:SAMPLE]))) for i in columns}
            if most := max(hits.values(), default=0):
                return [i for i, count in hits.items() if count == most]
        return named

    def is_flags(self, column: int) -> bool:
        return all(value.lower() in FLAGS for value in self.values(column))

    def unclear(self, role: str, columns: list[int]) -> InputError:
        names = [self.header[i] for i in columns] or self.header
        return InputError(
            f"It is not clear which column of {self.path} holds the {role}: {some(names, 30)}. "
            f"Name it {role!r}, or choose with --column {role}=NAME, which in Python is "
            f"load_data(…, columns={{{role!r}: NAME}})."
        )


def _rows(text: str, delimiter: str) -> list[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    rows = ((reader.line_num, [cell.strip() for cell in cells]) for cells in reader)
    return [(number, cells) for number, cells in rows if any(cells)]


def _start(rows: list[Row], find: Finder) -> tuple[tuple[bool, int, int], int]:
    """How well these rows read as a table, and which of them is its header."""
    merits = [
        (sum(map(bool, cells)) > 1, _roles(cells), sum(map(bool, cells)))
        for _, cells in rows[:TITLE_ROWS]
    ]
    first = next((i for i in range(len(merits)) if _holds_a_file(rows[i][1], find)), None)
    if first is not None:  # The header is above the first file, unless there is none.
        merits = merits[: first + (not any(merit[0] for merit in merits[:first]))]
    best = max(merits, default=(False, 0, 0))
    return best, merits.index(best) if merits else 0


def _holds_a_file(cells: list[str], find: Finder) -> bool:
    """A header such as id,0,1 has classes that may also be the names of files."""
    is_header = bool(cells) and _key(cells[0]) in HEADERS["file"] and not find.has(cells[0])
    return len(cells) > 1 and not is_header and any(map(find.has, filter(None, cells[:10])))


def _roles(cells: list[str]) -> int:
    keys = set(map(_key, cells))
    return sum(not keys.isdisjoint(headers) for headers in HEADERS.values())


def _key(header: str) -> str:
    return re.sub(r"[\W_]", "", header.casefold())

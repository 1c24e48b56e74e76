"""Results as CSV files, from which an interrupted benchmark resumes."""

import contextlib
import csv
from pathlib import Path
from typing import Any

RESULTS = Path(__file__).parent / "results"


def read(path: Path) -> list[dict[str, str]]:
    if not path.exists():
        return []
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def has(path: Path, row: dict[str, Any]) -> bool:
    return any(_matches(done, row) for done in read(path))


def drop(path: Path, row: dict[str, Any]) -> None:
    """Remove the rows that have these values."""
    with contextlib.redirect_stdout(None):  # The rows that stay are not news.
        replace(path, *(done for done in read(path) if not _matches(done, row)))


def _matches(done: dict[str, str], row: dict[str, Any]) -> bool:
    return all(done[key] == str(value) for key, value in row.items())


def replace(path: Path, *rows: dict[str, Any]) -> None:
    path.unlink(missing_ok=True)
    if rows:
        append(path, *rows)


def append(path: Path, *rows: dict[str, Any]) -> None:
    is_new = not path.exists()
    texts = [{k: f"{v:.4g}" if isinstance(v, float) else v for k, v in r.items()} for r in rows]
    with path.open("a", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, rows[0].keys(), lineterminator="\n")
        if is_new:
            writer.writeheader()
        writer.writerows(texts)
    for row in texts:
        print(*row.values(), sep="  ", flush=True)

"""What a source holds, and what is wrong with it."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from wsms_keras.data import copies, dividing
from wsms_keras.data.loading import SPLITS, white_of
from wsms_keras.data.sources import Source, read_source
from wsms_keras.data.splits import Split

SHOWN = 10  # of each kind of finding, in the text


@dataclass(frozen=True)
class Inspection:
    """Prints as a few short tables."""

    classes: list[str]
    multi_label: bool
    splits: dict[str, dict[str, Any]]  # {images, groups, with_boxes, automatic, by_class}
    sizes: dict[str, list[int]]  # the smallest, median and largest picture, as [height, width]
    white: int | None
    unreadable: list[str]
    copies_across_splits: list[dict[str, str]]  # {file, split, copy_of, in_split}
    conflicting_labels: list[dict[str, Any]]  # {file, labels, copy_of, its_labels}

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        rows = [["class", *self.splits]]
        rows += [
            [name, *(f"{split['by_class'][name]:,}" for split in self.splits.values())]
            for name in self.classes[:50]
        ]
        for title, key in (
            ("pictures", "images"),
            ("groups", "groups"),
            ("with boxes", "with_boxes"),
        ):
            if any(split[key] for split in self.splits.values()):
                rows.append([f"all {title}", *(f"{s[key]:,}" for s in self.splits.values())])
        width = max(len(row[0]) for row in rows)
        kind = ", several for a picture" * self.multi_label
        lines = [f"{len(self.classes):,} classes{kind}", ""]
        lines += [row[0].ljust(width) + "".join(cell.rjust(12) for cell in row[1:]) for row in rows]
        lines += ["", "A group is a picture with its copies and its burst, or what the table says."]
        if any(split["automatic"] for split in self.splits.values()):
            lines.append("The validation split is held out from train, in whole groups.")
        sizes = (f"{name} {width}×{height}" for name, (height, width) in self.sizes.items())
        lines.append(f"Sizes: {', '.join(sizes)}.")
        if self.white:
            lines.append(f"White is {self.white:,} in the pictures of more than 8 bits.")
        findings = {
            "Unreadable files": self.unreadable,
            "Copies across splits, which are left out of scores": [
                "{file} ({split}) copies {copy_of} ({in_split})".format(**pair)
                for pair in self.copies_across_splits
            ],
            "One picture under two labels": [
                "{file} {labels} and {copy_of} {its_labels}".format(**pair)
                for pair in self.conflicting_labels
            ],
        }
        for title, found in findings.items():
            lines += [f"{title}: {len(found) or 'none'}", *(f"  {x}" for x in found[:SHOWN])]
            if len(found) > SHOWN:
                lines.append(f"  and {len(found) - SHOWN:,} more, which --json lists")
        return "\n".join(lines)


def inspect_source(source: Source, multi_label: bool = False) -> Inspection:
    read = read_source(source, multi_label)
    problems = [text for split in read.values() for text in split.images.problems().values()]
    readable = {name: s.subset(s.column("readable")) for name, s in read.items()}
    declared = {name: readable[name] for name in SPLITS if readable.get(name)}
    classes = list(next(iter(read.values())).class_names)

    splits, is_automatic = dict(declared), "train" in declared and "validation" not in declared
    if is_automatic:
        splits["train"], splits["validation"] = dividing.divide(declared["train"], None, seed=0)
    summaries = {
        name: _summary(splits[name]) | {"automatic": is_automatic and name == "validation"}
        for name in SPLITS
        if splits.get(name)
    }
    sizes = [size for split in declared.values() for size in split.column("size").tolist()]
    sizes.sort(key=np.prod)
    places = {"smallest": 0, "median": len(sizes) // 2, "largest": -1} if sizes else {}
    return Inspection(
        classes,
        multi_label,
        summaries,
        {name: sizes[place] for name, place in places.items()},
        white_of(declared.values()),
        problems,
        *_copies(declared),
    )


def _summary(split: Split) -> dict[str, Any]:
    groups = dividing.grouped(split).groups
    assert groups is not None
    return {
        "images": len(split),
        "groups": len(np.unique(groups)),
        "with_boxes": sum(map(bool, split.boxes)),
        "by_class": dict(zip(split.class_names, split.counts.tolist(), strict=True)),
    }


def _copies(splits: dict[str, Split]) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    def labels(split: Split, i: int) -> list[str]:
        return split.subset(np.array([i])).present

    across: dict[tuple[str, int], dict[str, Any]] = {}
    conflicts: dict[frozenset[tuple[str, int]], dict[str, Any]] = {}
    names = {name: split.names for name, split in splits.items()}
    for k, (earlier, originals) in enumerate(splits.items()):
        prints = copies.fingerprints(originals)
        for name, split in list(splits.items())[k:]:
            for i, j in copies.matches(split, prints).tolist():
                pair = {"file": names[name][i], "copy_of": names[earlier][j]}
                if name != earlier:
                    across.setdefault((name, i), pair | {"split": name, "in_split": earlier})
                if (split.labels[i] != originals.labels[j]).any():
                    both = {"labels": labels(split, i), "its_labels": labels(originals, j)}
                    conflicts.setdefault(frozenset([(name, i), (earlier, j)]), pair | both)
    return list(across.values()), list(conflicts.values())

"""Small pictures of the files that a report names."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image

from wsms_keras.data import Split
from wsms_keras.data.placing import as_picture, window_of
from wsms_keras.evaluation.classifier import Classifier
from wsms_keras.evaluation.figures import Mistake
from wsms_keras.evaluation.suspects import Suspect
from wsms_keras.report import drawing, markup
from wsms_keras.view import View

SIDE = 224
Entry = dict[str, Any]  # a row, with the addresses of its pictures


def of_mistakes(mistakes: Sequence[Mistake], split: Split, classifier: Classifier) -> list[Entry]:
    """Each beside where the model looked: its heat map, or the window in its box."""
    split = classifier.in_order(split)
    found = _found(mistakes, split)
    if classifier.view.original:
        return [_with_window(mistake, one, classifier) for mistake, one in found]
    pixels = [_pixels(one, classifier.view) for _, one in found]
    heats = drawing.heats_for(classifier, pixels, [_answer(x, split) for x, _ in found])
    entries = []
    for (mistake, one), own, heat in zip(found, pixels, heats, strict=True):
        picture = _shown(own, one, classifier.view)
        looked = [] if heat is None else [drawing.with_heat(picture, heat)]
        entries.append(_entry(mistake, one, picture, *looked))
    return entries


def of_suspects(
    suspects: Sequence[Suspect], splits: Mapping[str, Split], view: View
) -> list[Entry]:
    entries = {}
    for name, split in splits.items():
        # An array's number means something only in its own split.
        own = [x for x in suspects if x["split"] == name or not x["file"].isdecimal()]
        for suspect, one in _found(own, split):
            entries[id(suspect)] = _entry(suspect, one, _shown(_pixels(one, view), one, view))
    return [entries[id(suspect)] for suspect in suspects if id(suspect) in entries]


def _with_window(mistake: Mistake, one: Split, classifier: Classifier) -> Entry:
    batch = next(one.batches(classifier.view))
    boxes = classifier.finder()(batch)["boxes"][0]
    box = boxes[_answer(mistake, one) % len(boxes)]
    picture = drawing.with_boxes(_shown(batch[0], one, classifier.view), box[None])
    return _entry(mistake, one, picture, window_of(as_picture(batch[0]), box, (SIDE, SIDE)))


def _answer(mistake: Mistake, split: Split) -> int:
    """The class to explain. Among several labels it is one that is wrongly given or missed."""
    if not split.multi_label:
        return split.class_names.index(mistake["label"])
    wrong = set(mistake["label"].split("; ")) ^ set(mistake["truth"].split("; "))
    return next((k for k, name in enumerate(split.class_names) if name in wrong), 0)


def _pixels(one: Split, view: View) -> np.ndarray:
    return next(one.images.each(one.rows, view))


def _found(rows: Sequence[Any], split: Split) -> list[tuple[Any, Split]]:
    """Those whose file is in `split`, each with a split of that picture alone."""
    positions = {path: i for i, path in enumerate(split.paths)} if rows else {}
    present = [row for row in rows if row["file"] in positions]
    return [(row, split.subset(np.array([positions[row["file"]]]))) for row in present]


def _shown(pixels: np.ndarray, one: Split, view: View) -> Image.Image:
    """What the model takes, in the picture's own shape again unless it is cropped."""
    size = view.shape[:2] if view.crop else one.column("size")[0].tolist()
    return drawing.shown(pixels, size, SIDE)


def _entry(row: Mapping[str, Any], one: Split, *pictures: Image.Image) -> Entry:
    return {**row, "name": one.names[0], "uris": list(map(markup.picture_uri, pictures))}

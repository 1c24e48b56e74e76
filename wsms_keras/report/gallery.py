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
Card = dict[str, Any]


def of_mistakes(mistakes: Sequence[Mistake], split: Split, classifier: Classifier) -> list[Card]:
    """Each beside where the model looked: its heat map, or the window in its box."""
    split = classifier.in_order(split)
    found = _found(mistakes, split)
    if classifier.view.original:
        return [_with_window(mistake, one, classifier) for mistake, one in found]
    pixels = [_pixels(one, classifier.view) for _, one in found]
    heats = drawing.heats_for(classifier, pixels, [_answer(x, split) for x, _ in found])
    cards = []
    for (mistake, one), own, heat in zip(found, pixels, heats, strict=True):
        picture = _shown(own, one, classifier.view)
        looked = [] if heat is None else [drawing.with_heat(picture, heat)]
        cards.append(_card(mistake, one, picture, *looked))
    return cards


def of_suspects(suspects: Sequence[Suspect], splits: Mapping[str, Split], view: View) -> list[Card]:
    cards = {}
    for name, split in splits.items():
        # An array's number means something only in its own split.
        own = [x for x in suspects if x["split"] == name or not x["file"].isdecimal()]
        for suspect, one in _found(own, split):
            cards[id(suspect)] = _card(suspect, one, _shown(_pixels(one, view), one, view))
    return [cards[id(suspect)] for suspect in suspects if id(suspect) in cards]


def _with_window(mistake: Mistake, one: Split, classifier: Classifier) -> Card:
    batch = next(one.batches(classifier.view))
    boxes = classifier.finder()(batch)["boxes"][0]
    box = boxes[_answer(mistake, one) % len(boxes)]
    picture = drawing.with_boxes(_shown(batch[0], one, classifier.view), box[None])
    return _card(mistake, one, picture, window_of(as_picture(batch[0]), box, (SIDE, SIDE)))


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


def _card(row: Mapping[str, Any], one: Split, *pictures: Image.Image) -> Card:
    return {**row, "name": one.names[0], "uris": list(map(markup.picture_uri, pictures))}

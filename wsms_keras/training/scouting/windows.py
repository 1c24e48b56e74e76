"""The subjects of a split, as a split of their own for the classifier to train on."""

from collections.abc import Iterator, Sequence

import numpy as np
from PIL import Image

from wsms_keras.data import Split, cache
from wsms_keras.data.images import EncodedImages
from wsms_keras.data.placing import window_of
from wsms_keras.layers.windows import overlap
from wsms_keras.training.scouting.lookout import WHOLE, Lookout

MOST_SIDE = 1024  # No model takes more of a window.


def windows_of(split: Split, lookout: Lookout, use_boxes: bool = True) -> Split:
    """A row for each given box, and in a picture that has none for the scout's best window.

    With several labels, a window that misses every box joins them, with no label.
    """
    boxes = split.shares if use_boxes else [np.empty((0, 4))] * len(split)
    asked = np.flatnonzero([split.multi_label or not len(own) for own in boxes])
    pictures = lookout.pictures(split.subset(asked), "Finding")
    found = {
        i: lookout.find(picture)[0] for i, picture in zip(asked.tolist(), pictures, strict=True)
    }
    rows = [
        (i, box, label)
        for i, own in enumerate(boxes)
        for box, label in _labelled(split, i, own, found.get(i, own))
    ]
    owners, windows, labels = map(np.array, zip(*rows, strict=True))
    images = _cut(split, lookout, owners, windows)
    groups = owners if split.groups is None else split.groups[owners]
    return Split(images, np.arange(len(rows)), labels, split.class_names, groups)


def _labelled(
    split: Split, i: int, boxes: np.ndarray, found: np.ndarray
) -> Sequence[tuple[np.ndarray, np.ndarray]]:
    labels = split.labels[i]
    if not len(boxes):  # One window cannot stand for several subjects.
        return [(WHOLE if split.multi_label and labels.sum() > 1 else found[0], labels)]
    if not split.multi_label:
        return [(box, labels) for box in boxes]
    assert split.objects
    names = (name for name, _ in split.objects[split.rows[i]])
    flags = (np.array(split.class_names) == name if name else labels for name in names)
    misses = found[np.array(overlap(found[:, None], boxes.astype("float32"))).max(axis=1) == 0]
    return [*zip(boxes, flags, strict=True), *((box, labels & False) for box in misses[:1])]


def _cut(split: Split, lookout: Lookout, owners: np.ndarray, boxes: np.ndarray) -> EncodedImages:
    def stream() -> Iterator[Image.Image]:
        starts = np.searchsorted(owners, np.arange(1, len(split)))
        for picture, own in zip(
            lookout.pictures(split, "Cutting"), np.split(boxes, starts), strict=True
        ):
            for box in own:
                sides = np.rint((box[2:] - box[:2]) * picture.size)
                yield window_of(picture, box, sides.clip(1, MOST_SIDE).tolist())

    content = cache.digest((split.column("digest").tolist(), lookout.view))
    names = np.array(split.names, object)[owners].tolist()
    version = cache.digest((owners.tolist(), boxes.tolist()))
    images = EncodedImages(names, stream, f"windows of {content}", version, places=names)
    images.paths = np.array(split.paths, object)[owners].tolist()
    return images

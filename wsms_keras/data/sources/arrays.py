"""Images and labels in memory, in an .npz file, or the built-in digits."""

import os
import zipfile
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from wsms_keras.data import cache, decoding, depth
from wsms_keras.data.images import ArrayImages, EncodedImages, Images
from wsms_keras.data.sources.names import SPLIT_NAMES
from wsms_keras.data.splits import Split
from wsms_keras.errors import InputError

ROLES = {"x": "x", "images": "x", "y": "y", "labels": "y"}
KEYS_HINT = "Name them x and y, or x_train and y_train, with x_val, y_val, x_test, y_test if any."
SEVERAL_HINT = "For several labels a picture, pass multi_label=True, or --multi-label."

Labels = list[list[Any]]  # for each image, its names or its numbers


def read_npz(path: Path, several: bool = False) -> dict[str, Split]:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            arrays = dict(archive)
    except (ValueError, zipfile.BadZipFile) as error:
        raise InputError(
            f"{path} is not an .npz file of plain arrays ({error}). Save numbers and strings, not "
            "Python objects. For images in files, give their folder, table or annotations."
        ) from error
    return read_arrays(arrays, several)


def read_digits() -> dict[str, Split]:
    """scikit-learn's 1,797 handwritten digits, drawn 24 pixels tall on a 32×32 canvas."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    drawn = [
        decoding.resize(x, (24, 24, 1)) for x in depth.eight_bit(digits.images[..., None] / 16, 1)
    ]
    canvas = np.pad(drawn, [(0, 0), (4, 4), (4, 4), (0, 0)]).repeat(3, axis=-1)
    train, test = read_arrays((canvas, digits.target))["train"].hold_out(0.2, seed=-1)
    return {"train": train, "test": test}


def read_arrays(
    source: Mapping[str, Any] | tuple[Any, ...], several: bool = False
) -> dict[str, Split]:
    """From (x, y), from two such pairs as `keras.datasets` gives, or from a mapping like an npz."""
    pairs = _pairs_by_key(source) if isinstance(source, Mapping) else _pairs_by_position(source)
    labels = {split: _as_labels(y, several) for split, (_, y) in pairs.items()}
    found = sorted({label for split in labels.values() for each in split for label in each})
    names = {label: str(label) for label in found}
    if isinstance(source, Mapping) and "class_names" in source:
        names = dict(enumerate(str(name) for (name,) in _as_labels(source["class_names"], False)))
        if len(set(names.values())) < len(names) or not names.keys() >= set(found):
            raise InputError(
                f"class_names must all differ, and the labels must be numbers below {len(names)}."
            )
    elif several and (width := _flags_width(next(iter(pairs.values()))[1])):
        names = {number: str(number) for number in range(width)}

    splits, class_names = {}, list(names.values())
    for split, (x, _) in pairs.items():
        images, named = images_of(x), [[names[label] for label in each] for each in labels[split]]
        if len(images.names) != len(named):
            raise InputError(f"{split} has {len(images.names)} images but {len(named)} labels.")
        if several:
            splits[split] = Split.of_several(images, named, class_names)
        else:
            splits[split] = Split.of(images, [name for (name,) in named], class_names)
    _check_alike([split.images for split in splits.values()])
    return splits


def images_of(given: Any) -> Images:
    """From an array, or a list of arrays, paths or PIL images."""
    if not hasattr(given, "__len__") or not len(given):
        raise InputError(f"Images must be an array or a list that is not empty, not {given!r:.50}.")
    if not isinstance(next(iter(given)), str | os.PathLike | Image.Image):
        return ArrayImages(as_pixels(given))
    sources = [as_source(each) for each in given]
    names = [x if isinstance(x, str) else str(i) for i, x in enumerate(sources)]
    return EncodedImages.of(names, sources, cache.digest(names), places=names)


def as_source(image: Any) -> str | Image.Image:
    """A path, or a PIL image. One that is still only an open file is read from there."""
    if isinstance(image, Image.Image):
        is_unread = getattr(image, "tile", None) and getattr(image, "filename", None)
        return os.fspath(image.filename) if is_unread and not image.tell() else image  # type: ignore[attr-defined]
    if not isinstance(image, str | os.PathLike):
        raise InputError(f"A {type(image).__name__} is among paths or PIL images. Give one kind.")
    return str(Path(image).expanduser().absolute())


def as_pixels(images: Any) -> np.ndarray | list[np.ndarray]:
    """A channels-last batch, or a list of such images where they differ in size."""
    if isinstance(images, list | tuple) and len({np.shape(each) for each in images}) > 1:
        each = [as_pixels(np.asarray(image)[None])[0] for image in images]
        if len({(image.shape[-1], image.dtype) for image in each}) > 1:
            raise InputError("The images differ in their type or channels. Convert them alike.")
        return each
    x = np.asarray(images)
    if x.dtype.kind not in "biuf" or x.ndim not in (3, 4) or x.size == 0:
        raise InputError(
            f"Images must be numbers shaped (count, height, width) or (count, height, width, "
            f"channels), but these are {x.dtype} shaped {x.shape}."
        )
    if x.ndim == 3:
        return x[..., None]
    is_first = x.shape[1] <= 4 < min(x.shape[2:]) or x.shape[1] < x.shape[2] == x.shape[3] > 4
    return x.transpose(0, 2, 3, 1) if is_first else x


def _check_alike(collections: list[Images]) -> None:
    arrays = [images for images in collections if isinstance(images, ArrayImages)]
    shapes = {x.typical_shape() for x in arrays if isinstance(x.pixels, np.ndarray)}
    if len(shapes) > 1:
        raise InputError(f"The splits' images differ in shape: {sorted(shapes)}.")
    if len({images.range == 1 for images in arrays}) > 1:
        raise InputError("One split's pixels run 0–1 and another's 0–255. Scale them alike.")


def _flags_width(y: Any) -> int | None:
    """The number of classes, if `y` has a 0 or a 1 for each."""
    if _is_ragged(y) or (flags := np.asarray(y)).ndim != 2 or flags.dtype.kind not in "biuf":
        return None
    return flags.shape[1] if flags.shape[1] > 1 and np.isin(flags, (0, 1)).all() else None


def _is_ragged(y: Any) -> bool:
    if not isinstance(y, Sequence):
        return False
    lists = [
        each for each in y if isinstance(each, Collection) and not isinstance(each, str | bytes)
    ]
    return any(isinstance(each, set) for each in lists) or len(set(map(len, lists))) > 1


def _as_labels(given: Any, several: bool) -> Labels:
    if _flags_width(given):
        labels = [np.flatnonzero(row).tolist() for row in np.asarray(given)]
    elif _is_ragged(given):
        labels = [_plain(np.array(list(each))) for each in given]
    else:
        y = np.asarray(given)
        if y.ndim not in (1, 2):
            raise InputError(f"Labels must be one for each image, but are shaped {y.shape}.")
        labels = np.reshape(np.array(_plain(y.ravel()), object), (len(y), -1)).tolist()
    if not several and any(len(each) != 1 for each in labels):
        raise InputError(f"Labels must be one for each image, or one-hot. {SEVERAL_HINT}")
    return labels


def _plain(y: np.ndarray) -> list[Any]:
    if y.dtype.kind not in "biuf":
        if any(x is None or x != x for x in y.tolist()):
            raise InputError("Labels must be names or whole numbers from 0, with none missing.")
        return [x.decode() if isinstance(x, bytes) else str(x) for x in y.tolist()]
    if not np.isfinite(y).all() or (y != np.floor(y.astype(float))).any() or (y < 0).any():
        raise InputError("Labels must be names or whole numbers from 0, with none missing.")
    return y.astype("int64").tolist()


def _pairs_by_position(source: tuple[Any, ...]) -> dict[str, tuple[Any, Any]]:
    if len(source) != 2:
        raise InputError("Give arrays as (x, y) or as ((x_train, y_train), (x_test, y_test)).")
    if all(isinstance(part, tuple) and len(part) == 2 for part in source):
        return {"train": source[0], "test": source[1]}
    return {"train": (source[0], source[1])}


def _pairs_by_key(source: Mapping[str, Any]) -> dict[str, tuple[Any, Any]]:
    found: dict[str, dict[str, Any]] = {}
    for key in source:
        words = set(key.lower().split("_"))
        roles, splits = words & ROLES.keys(), words & SPLIT_NAMES.keys()
        if len(roles) == 1 and words == roles | splits:
            split = SPLIT_NAMES[splits.pop()] if splits else "train"
            found.setdefault(split, {})[ROLES[roles.pop()]] = source[key]
    if not found or any(len(pair) < 2 for pair in found.values()):
        raise InputError(f"The arrays {list(source)} are not images with labels. {KEYS_HINT}")
    return {split: (pair["x"], pair["y"]) for split, pair in found.items()}

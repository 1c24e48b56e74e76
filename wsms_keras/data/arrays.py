"""Images and labels that arrive as arrays: in memory, in an .npz file, or the built-in digits."""

import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from wsms_keras.data import decoding
from wsms_keras.data.folders import SPLIT_NAMES
from wsms_keras.data.images import ArrayImages
from wsms_keras.data.splits import Split
from wsms_keras.errors import InputError

ROLES = {"x": "x", "images": "x", "y": "y", "labels": "y"}
KEYS_HINT = "Name them x and y, or x_train and y_train, with x_val, y_val, x_test, y_test if any."


def read_npz(path: Path) -> dict[str, Split]:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            arrays = dict(archive)
    except (ValueError, zipfile.BadZipFile) as error:
        raise InputError(
            f"{path} is not an .npz file of plain arrays ({error}). Save numbers and strings, not "
            "Python objects. For images in files, give their folder."
        ) from error
    return read_arrays(arrays)


def read_digits() -> dict[str, Split]:
    """scikit-learn's 1,797 handwritten digits, drawn 24 pixels tall on a 32×32 canvas."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    drawn = [decoding.resize(x, (24, 24, 1)) for x in as_pixels(digits.images / 16)]
    canvas = np.pad(drawn, [(0, 0), (4, 4), (4, 4), (0, 0)]).repeat(3, axis=-1)
    train, test = read_arrays((canvas, digits.target))["train"].hold_out(0.2, seed=-1)
    return {"train": train, "test": test}


def read_arrays(source: Mapping[str, Any] | tuple[Any, ...]) -> dict[str, Split]:
    """From (x, y), from two such pairs as `keras.datasets` gives, or from a mapping like an npz."""
    pairs = _pairs_by_key(source) if isinstance(source, Mapping) else _pairs_by_position(source)
    labels = {split: _as_labels(np.asarray(y)) for split, (_, y) in pairs.items()}
    class_names = [str(label) for label in np.unique(np.concatenate(list(labels.values())))]
    if isinstance(source, Mapping) and "class_names" in source:
        labels, class_names = _named(
            labels, list(map(str, _as_labels(np.asarray(source["class_names"]))))
        )

    splits, shapes, unit_range = {}, set(), set()
    for split, (x, _) in pairs.items():
        pixels = as_pixels(x)
        if len(pixels) != len(labels[split]):
            raise InputError(f"{split} has {len(pixels)} images but {len(labels[split])} labels.")
        shapes.add(pixels.shape[1:])
        unit_range.add(bool(np.max(x) <= 1))
        splits[split] = Split.of(ArrayImages(pixels), labels[split].astype(str), class_names)
    if len(shapes) > 1:
        raise InputError(f"The splits' images differ in shape: {sorted(shapes)}.")
    if len(unit_range) > 1:
        raise InputError("One split's pixels run 0–1 and another's 0–255. Scale them alike.")
    return splits


def as_pixels(images: Any) -> np.ndarray:
    """A uint8, channels-last batch, from 0–255 or 0–1 values with the channels first or last."""
    try:
        x = np.asarray(images)
    except ValueError as error:
        raise InputError("The images differ in size. Resize them, or load a folder.") from error
    if x.dtype.kind not in "biuf" or x.ndim not in (3, 4) or x.size == 0:
        raise InputError(
            f"Images must be numbers shaped (count, height, width) or (count, height, width, "
            f"channels), but these are {x.dtype} shaped {x.shape}."
        )
    x = x[..., None] if x.ndim == 3 else x
    if x.shape[1] <= 4 < min(x.shape[2:]) or x.shape[1] < x.shape[2] == x.shape[3]:
        x = x.transpose(0, 2, 3, 1)

    low, high = float(x.min()), float(x.max())
    if not 0 <= low <= high <= 255:
        raise InputError(
            f"Pixels must run 0–255 or 0–1, but these run from {low:g} to {high:g}. Give them "
            "with no NaN and not normalised, since the model does that itself."
        )
    if x.dtype == "uint8" and high > 1:
        return x
    scale = 255 if high <= 1.001 else 1
    pixels = np.empty(x.shape, "uint8")
    for i in range(0, len(x), 256):  # in pieces, so as to hold no second float copy
        pixels[i : i + 256] = np.rint(x[i : i + 256].astype("float32") * scale).clip(0, 255)
    return pixels


def _as_labels(y: np.ndarray) -> np.ndarray:
    if y.ndim == 2 and y.shape[1] == 1:
        y = y[:, 0]
    if y.ndim == 2 and y.dtype.kind in "biuf":
        if not (np.isin(y, (0, 1)).all() and (y.sum(axis=1) == 1).all()):
            raise InputError("Two-dimensional labels must be one-hot: one class for each image.")
        return y.argmax(axis=1)
    if y.ndim != 1:
        raise InputError(f"Labels must be one for each image, but are shaped {y.shape}.")
    if y.dtype.kind == "S":
        return np.char.decode(y, "utf-8")
    if y.dtype.kind not in "biuf":
        return y.astype(str)
    if not np.isfinite(y).all() or (y != np.floor(y.astype(float))).any() or (y < 0).any():
        raise InputError("Labels must be names or whole numbers from 0, with none missing.")
    return y.astype("int64")


def _named(
    labels: dict[str, np.ndarray], names: list[str]
) -> tuple[dict[str, np.ndarray], list[str]]:
    if len(set(names)) < len(names) or any(
        y.dtype.kind != "i" or y.max() >= len(names) for y in labels.values()
    ):
        raise InputError(
            f"class_names must all differ, and the labels must be numbers below {len(names)}."
        )
    return {split: np.array(names)[y] for split, y in labels.items()}, names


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

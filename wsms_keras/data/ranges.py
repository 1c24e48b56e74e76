"""Which value is white in images that arrive as arrays."""

from collections.abc import Iterator, Sequence

import numpy as np

from wsms_keras.data import depth
from wsms_keras.errors import InputError

UNDERSHOOT = 0.1  # of the range
AMBIGUOUS_BELOW = 8  # Fractions that stop short of this are neither 0–1 nor likely to be 0–255.
HINT = "Give pixels that run 0–255 or 0–1 and are not normalised, since the model does that itself."


def white_of_dataset(images: Sequence[np.ndarray] | np.ndarray) -> int:
    """1, 255, or the top of a deeper range. All the images together prove it."""
    spans = np.array([(piece.min(), piece.max()) for piece in _pieces(images)], float)
    low, high = spans[:, 0].min(), spans[:, 1].max()
    fractions = images[0].dtype.kind == "f" and any((x % 1).any() for x in _pieces(images))
    if high > 255 * (depth.OVERSHOOT if fractions else 1) and np.isfinite(high):
        white = depth.white_for(max(map(depth.peak_of, images)), is_float=False)
    else:
        white = 1 if high <= depth.OVERSHOOT else 255
    unclear = fractions and depth.OVERSHOOT < high < AMBIGUOUS_BELOW
    if unclear or not (-UNDERSHOOT * white * fractions <= low <= high < np.inf):
        raise InputError(f"These pixels run from {low:g} to {high:g}, or have a NaN. {HINT}")
    return white


def white_of_one(image: np.ndarray, models_white: int | None) -> int:
    """For an image that is to be classified. The others in its batch play no part."""
    if image.dtype == "uint8" and models_white != 1:
        return 255
    own = white_of_dataset(image[None])
    if image.dtype.kind == "b" or (own == 1 and (image.dtype.kind == "f" or models_white == 1)):
        return 1
    if is_deep(image, own) and (models_white or 0) > 255:
        return models_white or own
    if own > 255 and models_white != 255:
        raise InputError(
            f"These pixels reach {image.max():g}, and the model was not trained on deep pictures. "
            f"{HINT} Or declare which value is white, as in wk.as_classifier(model, white=4095)."
        )
    return 255


def is_deep(image: np.ndarray, white: int) -> bool:
    """Whether it may hold a deep sensor's values. Floats up to 255 are what `Data.train` gives."""
    return white > 255 or (image.dtype.kind in "iu" and image.dtype.itemsize > 1 and white > 1)


def _pieces(images: Sequence[np.ndarray] | np.ndarray) -> Iterator[np.ndarray]:
    """So that no step holds a second copy of them all."""
    if not isinstance(images, np.ndarray):
        return iter(images)
    return (images[i : i + 256] for i in range(0, len(images), 256))

"""Fashion-MNIST (Xiao et al., 2017) on a canvas twice its size."""

import gzip
from pathlib import Path

import numpy as np

import wsms_keras as wk
from wsms_keras.data.resampling import resample

SIDE, CANVAS = 28, 56


def read(folder: Path, split: str) -> tuple[np.ndarray, np.ndarray]:
    """From the dataset's own IDX files. `split` is "train" or "t10k"."""
    images, labels = (
        np.frombuffer(gzip.decompress((folder / name).read_bytes()), "uint8", offset=header)
        for name, header in (
            (f"{split}-images-idx3-ubyte.gz", 16),
            (f"{split}-labels-idx1-ubyte.gz", 8),
        )
    )
    return images.reshape(-1, SIDE, SIDE, 1), labels


def training_data(folder: Path, count: int) -> wk.Data:
    """Objects at their own size in the middle of the canvas. The augmentation moves them."""
    images, labels = read(folder, "train")
    margin = (CANVAS - SIDE) // 2
    images = np.pad(images, [(0, 0), (margin, margin), (margin, margin), (0, 0)])
    return wk.load_data(
        {
            "x_train": images[:count],
            "y_train": labels[:count],
            "x_val": images[-500:],
            "y_val": labels[-500:],
        }
    )


def placed(images: np.ndarray, scale: float) -> np.ndarray:
    """Each object `scale` times as large, and whole, at a random place on the canvas."""
    spans = np.full((len(images), 2), CANVAS / scale)
    offsets = np.random.default_rng(0).uniform(-0.5, 0.5, spans.shape) * (spans - SIDE)
    return resample(images, SIDE / 2 + offsets, spans, (CANVAS, CANVAS), np.zeros(1))

"""Zoom, shift and mirror a batch, each image differently, as two matrix products."""

import numpy as np


def resample(
    images: np.ndarray,
    centres: np.ndarray,
    spans: np.ndarray,
    size: tuple[int, int],
    fill: np.ndarray,
) -> np.ndarray:
    """Show a window of each image at `size`, with cubic interpolation and antialiasing.

    Args:
        images: (count, height, width, channels).
        centres: (count, 2), each window's middle in pixels from the top left corner.
        spans: (count, 2), its height and width in pixels. A negative one mirrors that axis.
        fill: The colour beyond the image's edge; anything that broadcasts to (count, channels).
    """
    count, height, width, channels = images.shape
    rows = _weights(height, size[0], centres[:, 0], spans[:, 0])
    columns = _weights(width, size[1], centres[:, 1], spans[:, 1])
    fill = np.broadcast_to(fill, (count, channels)).astype("float32")[:, :, None, None]
    planes = np.ascontiguousarray(images.transpose(0, 3, 1, 2)) - fill
    result = rows[:, None] @ planes @ columns[:, None].swapaxes(2, 3) + fill
    return np.ascontiguousarray(result.clip(0, 255).transpose(0, 2, 3, 1))


def zoom(images: np.ndarray, scale: float, border: float | None = None) -> np.ndarray:
    """Make everything `scale` times as large, about the centre, on the same canvas."""
    size = np.tile(images.shape[1:3], (len(images), 1))
    fill = background(images) if border is None else np.array(border)
    return resample(images, size / 2, size / scale, images.shape[1:3], fill)


def background(images: np.ndarray) -> np.ndarray:
    """Each image's median colour along its four edges."""
    edges = images[:, 0], images[:, -1], images[:, :, 0], images[:, :, -1]
    return np.median(np.concatenate(edges, axis=1), axis=1)


def _weights(length: int, outputs: int, centres: np.ndarray, spans: np.ndarray) -> np.ndarray:
    """(count, outputs, length): how much each pixel along an axis gives to each output."""
    steps = spans[:, None] / outputs
    positions = centres[:, None] + steps * (np.arange(outputs) + 0.5 - outputs / 2) - 0.5
    stretch = np.maximum(np.abs(steps), 1)[..., None]  # A wider filter is the antialiasing.
    reach = int(np.ceil(2 * stretch.max()))
    taps = np.floor(positions).astype(int)[..., None] + np.arange(1 - reach, reach + 1)
    d = np.minimum(np.abs(taps - positions[..., None]) / stretch, 2)
    cubic = np.where(d < 1, (1.5 * d - 2.5) * d * d + 1, ((2.5 - 0.5 * d) * d - 4) * d + 2)

    # Taps beyond the edge land in two spare columns, whose share is left to the fill.
    weights = np.zeros((*positions.shape, length + 2), "float32")
    np.put_along_axis(weights, taps.clip(-1, length) + 1, cubic / cubic.sum(-1, keepdims=True), -1)
    return np.ascontiguousarray(weights[..., 1:-1])

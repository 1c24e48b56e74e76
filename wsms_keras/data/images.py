"""Collections of images that can be read in any order, at any size."""

import contextlib
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Protocol

import numpy as np
from tqdm.auto import tqdm

from wsms_keras.classifier import ImageShape
from wsms_keras.data import cache, decoding
from wsms_keras.data.decoding import Encoded
from wsms_keras.errors import InputError, JobError

Reader = Callable[[np.ndarray], np.ndarray]  # row numbers → a uint8 batch


class Images(Protocol):
    names: Sequence[str]

    def reader(self, shape: ImageShape) -> Reader:
        """Do whatever can fail or takes long, so that reading does neither."""

    def typical_shape(self) -> ImageShape: ...


class ArrayImages:
    def __init__(self, pixels: np.ndarray) -> None:
        self.pixels = pixels
        self.names: Sequence[str] = [str(i) for i in range(len(pixels))]

    def reader(self, shape: ImageShape) -> Reader:
        decoding.check_channels(self.pixels.shape[-1], shape[2])
        if self.pixels.shape[1:3] == shape[:2]:
            return lambda rows: decoding.with_channels(self.pixels[rows], shape[2])
        return lambda rows: np.stack([decoding.resize(self.pixels[i], shape) for i in rows])

    def typical_shape(self) -> ImageShape:
        _, height, width, channels = self.pixels.shape
        return height, width, channels


class EncodedImages:
    """Images in files, decoded once for each shape into the cache on disk.

    `origin` says where they are, and `version` changes whenever they do.
    """

    def __init__(
        self,
        names: Sequence[str],
        stream: Callable[[], Iterable[Encoded]],
        origin: str,
        version: str,
        channels: int = 3,
    ) -> None:
        self.names = names
        self._stream, self._origin, self._version = stream, origin, version
        self._channels = channels
        self._readers: dict[ImageShape, Reader] = {}

    def reader(self, shape: ImageShape) -> Reader:
        if shape not in self._readers:
            paths = [f"{self._origin}/{name}" for name in self.names]
            decoded = decode_all(paths, self._stream(), shape)
            self._readers[shape] = cache.open_rows(
                self._origin, self._version, (len(self.names), *shape), decoded
            )
        return self._readers[shape]

    def __getstate__(self) -> dict[str, Any]:
        """Another process reads what this one has decoded."""
        return vars(self) | {"_stream": _cache_lost, "_readers": {}}

    def typical_shape(self) -> ImageShape:
        """The size that a sample of the images all have, or else a square of their median area."""
        sizes = []
        step = max(1, min(len(self.names), 20_000) // 200)
        for source in itertools.islice(self._stream(), 0, 20_000, step):
            # `reader` is what names the unreadable ones.
            with contextlib.suppress(InputError), decoding.open_image(source) as image:
                sizes.append(decoding.upright_size(image))
        if len(set(sizes)) == 1:
            return *sizes[0], self._channels
        side = round(np.sqrt(np.median(np.prod(sizes, axis=1)))) if sizes else 1
        return side, side, self._channels


def _cache_lost() -> Iterator[Encoded]:
    yield from ()  # so that it fails only if it is read
    raise JobError("The decoded images have left the cache. Run the same command again.")


def decode_all(
    names: Sequence[str], sources: Iterable[Encoded], shape: ImageShape
) -> Iterator[np.ndarray]:
    """Decode on every core, in order. At the end, one error names all that could not be read."""
    decoding.check_channels(3, shape[2])
    failures: list[str] = []

    def attempt(chunk: list[tuple[str, Encoded]]) -> list[np.ndarray]:
        pictures = []
        for name, source in chunk:
            try:
                pictures.append(decoding.decode(source, shape))
            except InputError as error:
                failures.append(f"{name}: {error}")
        return pictures

    pending, threads = zip(names, sources, strict=True), min(os.cpu_count() or 1, 16)
    progress = tqdm(total=len(names), desc="Decoding", delay=2, leave=False, disable=None)
    with ThreadPoolExecutor(threads) as pool, progress:
        while chunk := list(itertools.islice(pending, 32 * threads)):
            for pictures in pool.map(attempt, [chunk[i : i + 8] for i in range(0, len(chunk), 8)]):
                yield from pictures
            progress.update(len(chunk))
    if failures:
        raise InputError(
            f"{len(failures)} of {len(names)} images cannot be read. Mend or remove:\n  "
            + "\n  ".join(sorted(failures))
        )

"""Collections of images that can be read in any order, at any size."""

import functools
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from tqdm.auto import tqdm

from wsms_keras.card import ImageShape, View
from wsms_keras.data import cache, decoding, depth, ranges, survey
from wsms_keras.data.opening import Encoded
from wsms_keras.errors import InputError, JobError

Reader = Callable[[np.ndarray], np.ndarray]  # row numbers → a uint8 batch
CHUNK = 2048  # survey records at a time
MOST_NAMED = 200  # in an error


class Images:
    names: Sequence[str]
    channels: int
    white: int | None  # where the pictures' own range is not the usual one for their type

    def reader(self, view: View | ImageShape) -> Reader:
        """Do whatever can fail or takes long, so that reading does neither."""
        raise NotImplementedError

    def records(self, rows: np.ndarray) -> np.ndarray:
        """Their `survey.RECORD`s."""
        raise NotImplementedError

    def problems(self) -> dict[int, str]:
        """By row, why a picture cannot be read."""
        return {}

    def column(self, name: str, rows: np.ndarray | None = None) -> np.ndarray:
        """One field of the survey, without holding the others in memory."""
        rows = np.arange(len(self.names)) if rows is None else rows
        return np.concatenate([self.records(chunk)[name].copy() for chunk in chunks_of(rows)])

    def typical_shape(self) -> ImageShape:
        """The size that the images all have, or else a square of their median area."""
        sizes = self.column("size").astype(int)
        if (sizes == sizes[0]).all():
            return int(sizes[0, 0]), int(sizes[0, 1]), self.channels
        side = max(1, round(np.sqrt(np.median(sizes.prod(axis=1)))))
        return side, side, self.channels


class ArrayImages(Images):
    """Channels-last arrays, in their own type and range. They may differ in size."""

    def __init__(self, pixels: np.ndarray | Sequence[np.ndarray]) -> None:
        self.pixels, self.channels = pixels, pixels[0].shape[-1]
        self.names = [str(i) for i in range(len(pixels))]
        self.range = ranges.white_of_dataset(pixels)
        is_usual = self.range == 255 or (self.range == 1 and pixels[0].dtype.kind in "bf")
        self.white = None if is_usual else self.range

    def reader(self, view: View | ImageShape) -> Reader:
        view, white = View.of(view), self.range
        decoding.check_channels(self.channels, view.shape[2])
        if (view.white or 0) > 255 and ranges.is_deep(self.pixels[0], white):
            is_format_1 = view.white == depth.FULL_RANGE and white == 255
            white = white if is_format_1 else view.white or white

        pixels, channels = self.pixels, view.shape[2]
        has_alpha = self.channels == 4 != channels
        if isinstance(pixels, np.ndarray) and pixels.shape[1:3] == view.shape[:2] and not has_alpha:
            return lambda rows: decoding.with_channels(
                depth.eight_bit(pixels[rows], white), channels
            )
        return lambda rows: np.stack(
            [decoding.resize(depth.eight_bit(pixels[i], white), view) for i in rows]
        )

    def records(self, rows: np.ndarray) -> np.ndarray:
        return self._survey(rows).view(survey.RECORD)[:, 0]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_survey"}

    def typical_shape(self) -> ImageShape:
        if not isinstance(self.pixels, np.ndarray):
            return super().typical_shape()
        return self.pixels.shape[1], self.pixels.shape[2], self.channels

    @functools.cached_property
    def _survey(self) -> Reader:
        records = (survey.of_array(depth.eight_bit(x, self.range)) for x in self.pixels)
        return cache.spooled_rows((survey.RECORD.itemsize,), records)


class EncodedImages(Images):
    """Images in files, decoded once for each view into the cache on disk.

    `origin` says where they are, and `version` changes whenever they do. `places` is how an
    error names each of them.
    """

    def __init__(
        self,
        names: Sequence[str],
        stream: Callable[[], Iterable[Encoded]],
        origin: str,
        version: str,
        channels: int = 3,
        places: Sequence[str] | None = None,
    ) -> None:
        self.names, self.channels = names, channels
        self._stream, self._origin, self._version = stream, origin, version
        self._places = places or [f"{origin}/{name}" for name in names]
        self._readers: dict[View | None, Reader] = {}

    @classmethod
    def of(
        cls, names: Sequence[str], sources: Sequence[Any], origin: str, places: Sequence[str]
    ) -> "EncodedImages":
        """From paths as text, and PIL images."""
        version = cache.digest([(name, _stamp(x)) for name, x in zip(names, sources, strict=True)])

        def stream() -> Iterator[Encoded]:
            return (Path(x) if isinstance(x, str) else x for x in sources)

        return cls(names, stream, origin, version, places=places)

    @functools.cached_property
    def white(self) -> int | None:  # type: ignore[override]
        return int(self.column("white").max()) or None

    def reader(self, view: View | ImageShape) -> Reader:
        view = View.of(view)
        view = replace(view, white=self.white and (view.white or self.white))
        if view not in self._readers:
            decoded = decode_all(self._places, self._stream(), view)
            self._readers[view] = self._cached(view, view.shape, decoded)
        return self._readers[view]

    def records(self, rows: np.ndarray) -> np.ndarray:
        if None not in self._readers:
            found = attempt_all(survey.of_file, self._stream(), len(self.names))
            records = (survey.UNREADABLE if isinstance(x, InputError) else x for x in found)
            self._readers[None] = self._cached("survey", (survey.RECORD.itemsize,), records)
        return self._readers[None](rows).view(survey.RECORD)[:, 0]

    def problems(self) -> dict[int, str]:
        bad = ~self.column("readable")
        if not bad.any():
            return {}
        rows = np.flatnonzero(bad).tolist()
        errors = attempt_all(survey.of_file, itertools.compress(self._stream(), bad), len(rows))
        return {
            row: f"{self._places[row]}: {error}" for row, error in zip(rows, errors, strict=True)
        }

    def __getstate__(self) -> dict[str, Any]:
        """Another process reads what this one has decoded."""
        return vars(self) | {"_stream": _cache_lost, "_readers": {}}

    def _cached(self, kind: object, shape: tuple[int, ...], rows: Iterable[np.ndarray]) -> Reader:
        origin = f"{self._origin} {kind}"
        return cache.open_rows(origin, self._version, (len(self.names), *shape), rows)


def chunks_of(rows: np.ndarray) -> list[np.ndarray]:
    return np.split(rows, range(CHUNK, len(rows), CHUNK))


def decode_all(
    names: Sequence[str], sources: Iterable[Encoded], view: View
) -> Iterator[np.ndarray]:
    """Decode in order. At the end, one error names all that could not be read."""
    decoding.check_channels(3, view.shape[2])
    failures = []
    found = attempt_all(lambda source: decoding.decode(source, view), sources, len(names))
    for name, picture in zip(names, found, strict=True):
        if isinstance(picture, InputError):
            failures.append(f"{name}: {picture}")
        else:
            yield picture
    if failures:
        raise unreadable(failures, len(names))


def unreadable(failures: Sequence[str], total: int) -> InputError:
    return listing(f"{len(failures)} of {total} images cannot be read. Mend or remove:", failures)


def listing(title: str, problems: Sequence[str]) -> InputError:
    more = [f"and {len(problems) - MOST_NAMED:,} more"] * (len(problems) > MOST_NAMED)
    return InputError("\n  ".join([title, *problems[:MOST_NAMED], *more]))


def attempt_all(
    function: Callable[[Encoded], np.ndarray], sources: Iterable[Encoded], total: int
) -> Iterator[np.ndarray | InputError]:
    """Each result or error, in order, worked out on every core."""

    def attempt(chunk: list[Encoded]) -> list[np.ndarray | InputError]:
        results: list[np.ndarray | InputError] = []
        for source in chunk:
            try:
                results.append(function(source))
            except InputError as error:
                results.append(error)
        return results

    pending, threads = iter(sources), min(os.cpu_count() or 1, 16)
    progress = tqdm(total=total, desc="Decoding", delay=2, leave=False, disable=None)
    with ThreadPoolExecutor(threads) as pool, progress:
        while chunk := list(itertools.islice(pending, 32 * threads)):
            for results in pool.map(attempt, [chunk[i : i + 8] for i in range(0, len(chunk), 8)]):
                yield from results
            progress.update(len(chunk))


def _cache_lost() -> Iterator[Encoded]:
    yield from ()  # so that it fails only if it is read
    raise JobError("The decoded images have left the cache. Run the same command again.")


def _stamp(source: str | Image.Image) -> int | None:
    """What changes with a file's content. The ctime moves even where a copy keeps the mtime."""
    if isinstance(source, Image.Image):
        header = ascii((source.mode, source.size, source.getpalette(), source.info))
        return survey.digest(source.tobytes() + header.encode())
    try:
        stat = os.stat(source)  # noqa: PTH116, since a Path for each of a million files is slow
    except OSError:  # such as a broken link, which decoding then names with the rest
        return None
    return hash((stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino))

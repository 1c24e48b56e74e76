"""Collections of images that can be read in any order, at any size."""

import collections
import contextlib
import functools
import itertools
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from PIL import Image

from wsms_keras import runtime
from wsms_keras.chunks import chunks
from wsms_keras.data import cache, decoding, depth, ranges, survey
from wsms_keras.data.opening import Encoded
from wsms_keras.errors import InputError, JobError
from wsms_keras.progress import tqdm
from wsms_keras.view import ImageShape, View

Reader = Callable[[np.ndarray], np.ndarray]  # row numbers → a uint8 batch
Found = TypeVar("Found")
CHUNK = 2048  # survey records at a time
MOST_NAMED = 200  # in an error


class Images:
    names: Sequence[str]
    paths: Sequence[str]  # the whole path of each that is a file, and the name of any other
    channels: int
    white: int | None  # where the pictures' own range is not the usual one for their type
    is_portable = True  # whether another process can read them, and not only their cache

    def reader(self, view: View | ImageShape) -> Reader:
        """A function from rows to a uint8 batch. Files are decoded and cached now."""
        raise NotImplementedError

    def originals(self, rows: np.ndarray, view: View) -> Iterator[np.ndarray]:
        """One at a time, each at its own size."""
        return self.each(rows, replace(view, original=True))

    def each(self, rows: np.ndarray, view: View) -> Iterator[np.ndarray]:
        """One at a time, with no work on the other pictures."""
        read = self.reader(view)
        return (read(rows[i : i + 1])[0] for i in range(len(rows)))

    def records(self, rows: np.ndarray) -> np.ndarray:
        """Their `survey.RECORD`s."""
        raise NotImplementedError

    def expect(self, shape: ImageShape) -> None:
        """A hint, before the survey, that they will be read at this shape."""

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
        self.names = self.paths = [str(i) for i in range(len(pixels))]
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
        fits = isinstance(pixels, np.ndarray) and pixels.shape[1:3] == view.shape[:2]
        if isinstance(pixels, np.ndarray) and fits and not has_alpha:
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
        self.names, self.paths, self.channels = names, names, channels
        self._stream, self._origin, self._version = stream, origin, version
        self._places = places or [f"{origin}/{name}" for name in names]
        self._readers: dict[View | None, Reader] = {}
        self.is_portable = False

    @classmethod
    def of(
        cls, names: Sequence[str], sources: Sequence[Any], origin: str, places: Sequence[str]
    ) -> "EncodedImages":
        """From paths as text, and PIL images."""
        version = cache.digest([(name, _stamp(x)) for name, x in zip(names, sources, strict=True)])
        are_files = all(isinstance(x, str) for x in sources)
        # Images in memory are only numbered, so two lists of one length would evict each other.
        origin = origin if are_files else f"{origin} {version}"
        images = cls(names, functools.partial(_opened, sources), origin, version, places=places)
        images.is_portable, images.paths = are_files, sources if are_files else names
        return images

    @functools.cached_property
    def white(self) -> int | None:  # type: ignore[override]
        return int(self.column("white").max()) or None

    def reader(self, view: View | ImageShape) -> Reader:
        view = self._with_white(View.of(view))
        if view not in self._readers:
            decoded = decode_all(self._places, self._stream(), view)
            self._readers[view] = self._cached(view, view.shape, decoded)
        return self._readers[view]

    def each(self, rows: np.ndarray, view: View) -> Iterator[np.ndarray]:
        if (view := self._with_white(view)) in self._readers:
            return super().each(rows, view)
        order, wanted = rows.tolist(), np.isin(np.arange(len(self.names)), rows)
        sources: Iterable[Encoded] = itertools.compress(self._stream(), wanted)
        if (np.diff(rows) <= 0).any():  # A stream has only one order.
            by_row = dict(zip(np.flatnonzero(wanted).tolist(), sources, strict=True))
            sources = (by_row[row] for row in order)
        return decode_all([self._places[row] for row in order], sources, view)

    def records(self, rows: np.ndarray) -> np.ndarray:
        if None not in self._readers:
            found = attempt_all(survey.of_file, self._stream(), len(self.names))
            records = (survey.UNREADABLE if isinstance(x, InputError) else x for x in found)
            self._readers[None] = self._cached("survey", (survey.RECORD.itemsize,), records)
        return self._readers[None](rows).view(survey.RECORD)[:, 0]

    def expect(self, shape: ImageShape) -> None:
        """Fill the cache and the survey in one pass. It stops at a bad or over-8-bit image."""
        view, row = View(shape), (survey.RECORD.itemsize,)

        def pixels() -> Iterator[np.ndarray]:
            read = functools.partial(survey.with_pixels, view=view)
            for found in attempt_all(read, self._stream(), len(self.names)):
                if isinstance(found, InputError) or found[0]["white"]:
                    raise InputError
                spool.write(found[0].tobytes())
                yield found[1]

        with tempfile.TemporaryFile() as spool, contextlib.suppress(InputError):
            self._readers[view] = self._cached(view, shape, pixels())
            if spool.tell():
                spool.seek(0)
                records = (np.frombuffer(spool.read(*row), "u1") for _ in self.names)
                self._readers[None] = self._cached("survey", row, records)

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
        stream = self._stream if self.is_portable else _cache_lost
        return vars(self) | {"_stream": stream, "_readers": {}}

    def _with_white(self, view: View) -> View:
        return replace(view, white=self.white and (view.white or self.white))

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
    found = attempt_all(lambda x: decoding.decode(x, view), sources, len(names), view.original)
    for name, picture in zip(names, found, strict=True):
        if isinstance(picture, InputError):
            failures.append(f"{name}: {picture}")
        else:
            yield picture
    if failures:
        raise unreadable(failures, len(names))


def unreadable(failures: Sequence[str], total: int) -> InputError:
    return listing(f"{len(failures)} of {total} images cannot be read. Fix or remove:", failures)


def listing(title: str, problems: Sequence[str]) -> InputError:
    more = [f"and {len(problems) - MOST_NAMED:,} more"] * (len(problems) > MOST_NAMED)
    return InputError("\n  ".join([title, *problems[:MOST_NAMED], *more]))


def attempt_all(
    function: Callable[[Encoded], Found],
    sources: Iterable[Encoded],
    total: int | None,
    are_large: bool = False,
) -> Iterator[Found | InputError]:
    """Each result or error, in order, worked out a little ahead on every core.

    With a `total` there is a progress bar.
    """

    def attempt(chunk: list[Encoded]) -> list[Found | InputError]:
        results: list[Found | InputError] = []
        for source in chunk:
            try:
                results.append(function(source))
            except InputError as error:
                results.append(error)
        return results

    threads = min(runtime.core_count(), 4 if are_large else 16)
    pending = chunks(sources, 1 if are_large else 8)
    hidden = are_large or total is None or None  # None shows it on a terminal alone.
    progress = tqdm(total=total, desc="Decoding", delay=2, leave=False, disable=hidden)
    with ThreadPoolExecutor(threads) as pool, progress:
        first = itertools.islice(pending, threads if are_large else 3 * threads)
        coming = collections.deque(pool.submit(attempt, chunk) for chunk in first)
        while coming:
            results = coming.popleft().result()
            coming.extend(pool.submit(attempt, chunk) for chunk in itertools.islice(pending, 1))
            yield from results
            progress.update(len(results))


def _opened(sources: Sequence[Any]) -> Iterator[Encoded]:
    return (Path(x) if isinstance(x, str) else x for x in sources)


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

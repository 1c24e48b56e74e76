"""Timing within one process."""

import statistics
import time
from collections.abc import Callable, Mapping


def once_ms(job: Callable[[], object]) -> float:
    start = time.perf_counter()
    job()
    return 1000 * (time.perf_counter() - start)


def interleaved_ms(jobs: Mapping[str, Callable[[], object]], seconds: float) -> dict[str, float]:
    """Each job's median. They take turns after a warm-up, three times at least."""
    times: dict[str, list[float]] = {name: [] for name in jobs}
    for job in jobs.values():
        job()
    start, rounds = time.perf_counter(), 0
    while rounds < 3 or time.perf_counter() - start < seconds:
        for name, job in jobs.items():
            times[name].append(once_ms(job))
        rounds += 1
    return {name: statistics.median(each) for name, each in times.items()}


def median_ms(job: Callable[[], object], seconds: float = 2.0) -> float:
    return interleaved_ms({"": job}, seconds)[""]

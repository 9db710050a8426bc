"""Shares the reading of recordings among processes."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any, Protocol, TypeVar

T = TypeVar("T")
_RUNS_PER_JOB = 64  # many, since neighbours can be ten times as costly as the rest
_LONGEST_RUN = 2000

_work: Callable[[Any], Any]  # in a forked process


class Reopenable(Protocol):
    def reopened(self) -> Any:
        """The same recording, with file handles of its own."""


def in_chunks(
    work: Callable[..., T], recordings: Sequence[Reopenable], items: Iterable[Any], count: int, jobs: int
) -> Iterator[T]:
    """`work(*recordings, run)` for each run of neighbours among about `count` items, in their order."""
    rest, size = iter(items), max(1, min(_LONGEST_RUN, count // (_RUNS_PER_JOB * jobs)))
    runs = iter(lambda: list(islice(rest, size)), [])
    if jobs == 1 or sys.platform != "linux":
        yield from map(partial(work, *recordings), runs)
        return
    import multiprocessing
    from concurrent.futures import ProcessPoolExecutor

    # Forked, so that a caller's script is not run again; these processes use NumPy alone.
    with ProcessPoolExecutor(jobs, multiprocessing.get_context("fork"), _begin, (work, recordings)) as pool:
        yield from pool.map(_do, runs)


def _begin(work: Callable[..., Any], recordings: Sequence[Reopenable]) -> None:
    global _work
    _work = partial(work, *(recording.reopened() for recording in recordings))


def _do(run: list[Any]) -> Any:
    return _work(run)

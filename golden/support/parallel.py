"""Shares the reading of files among processes."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any, Protocol, TypeVar

from golden.support import slow

T = TypeVar("T")
_CHUNKS_PER_JOB = 64  # many, since neighbours can be ten times as costly as the rest
_LONGEST_CHUNK = 2000

_work: Callable[[Any], Any]  # in a forked process


class Reopenable(Protocol):
    def reopened(self) -> object:
        """The same file, with a handle of its own."""


def in_chunks(
    work: Callable[..., T], files: Sequence[Reopenable], items: Iterable[Any], count: int, jobs: int
) -> Iterator[T]:
    """Yield `work(*files, chunk)` for each chunk of neighbours among about `count` items, in their order."""
    rest, size = iter(items), max(1, min(_LONGEST_CHUNK, count // (_CHUNKS_PER_JOB * jobs)))
    chunks = iter(lambda: list(islice(rest, size)), [])
    if jobs == 1 or sys.platform != "linux":
        yield from map(partial(work, *files), chunks)
        return
    # Forked, so that a caller's script is not run again; these processes use NumPy alone.
    context = slow.multiprocessing.get_context("fork")
    with slow.futures.ProcessPoolExecutor(jobs, context, _begin, (work, files)) as pool:
        yield from pool.map(_do, chunks)


def _begin(work: Callable[..., Any], files: Sequence[Reopenable]) -> None:
    global _work
    _work = partial(work, *(file.reopened() for file in files))


def _do(chunk: list[Any]) -> Any:
    return _work(chunk)

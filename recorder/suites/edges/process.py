"""The process that plans the suite. It tries calls that may crash torch, so it does that in children of its own."""

import ctypes
import multiprocessing
import os
import pickle
import platform
import resource
import sys
import warnings
from collections.abc import Sequence
from typing import BinaryIO

# These two load at first use, which each new child would repeat.
import ml_dtypes  # noqa: F401
import torch.fx.experimental.symbolic_shapes  # noqa: F401

from golden.errors import GoldenError
from golden_recorder.suites.edges.design import samples_of
from golden_recorder.suites.edges.entries import Entry, selected_entries
from golden_recorder.suites.edges.probe import Probe
from golden_replay.pool.child import die_with, lasting_imports

_M_PERTURB = -6
_MOST_MEMORY = 4 << 30  # bytes of data. A call that wants more then raises, and is left out.


class _Progress(ctypes.Structure):
    """How far a child has come, in memory that outlives it."""

    _fields_ = (("entry", ctypes.c_long), ("attempt", ctypes.c_long))


def main() -> None:
    """Write a pickle for each entry's samples to stdout, and then None or an error."""
    out = os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # LAPACK prints its complaints there
    warnings.simplefilter("ignore")
    try:
        with lasting_imports():
            entries = selected_entries(sys.argv[1])
        plan(entries, out)
        pickle.dump(None, out)
    except GoldenError as error:
        pickle.dump(error, out)
    out.flush()
    os._exit(0)  # torch takes a third of a second to unload


def plan(entries: Sequence[Entry], out: BinaryIO) -> None:
    """After a crash, a new child takes up the same entry, and passes over the call that was being tried."""
    context = multiprocessing.get_context("fork")
    progress = context.RawValue(_Progress)
    fatal: set[tuple[int, int]] = set()
    while progress.entry < len(entries):
        child = context.Process(target=_plan_rest, args=(entries, progress, fatal, out, os.getpid()))
        child.start()
        child.join()
        if child.exitcode and (child.exitcode > 0 or (progress.entry, progress.attempt) in fatal):
            raise GoldenError(
                f"The edges suite cannot plan {entries[progress.entry].name} on this torch. Leave it out with -k."
            )
        fatal.add((progress.entry, progress.attempt))


def _plan_rest(
    entries: Sequence[Entry], progress: _Progress, fatal: set[tuple[int, int]], out: BinaryIO, parent: int
) -> None:
    def may_try(attempt: int) -> bool:
        if (progress.entry, attempt) in fatal:
            return False
        progress.attempt = attempt
        return True

    die_with(parent)
    if (
        platform.libc_ver()[0] == "glibc"
    ):  # new memory then holds zeros, and never by chance what the probe fills it with
        ctypes.CDLL(None).mallopt(_M_PERTURB, 0xFF)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    allowed, hard = resource.getrlimit(resource.RLIMIT_DATA)
    if not 0 <= allowed <= _MOST_MEMORY:
        resource.setrlimit(resource.RLIMIT_DATA, (_MOST_MEMORY, hard))
    for entry in entries[progress.entry :]:
        out.write(pickle.dumps(samples_of(entry, Probe(may_try))))
        out.flush()
        progress.entry += 1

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
    """Each entry has a child of its own, since a kernel may spoil memory long before that shows."""
    for entry in entries:
        _plan_in_child(entry, out)


def _plan_in_child(entry: Entry, out: BinaryIO) -> None:
    """After a crash, a new child takes it up, and passes over the call that was being tried."""
    context, fatal = multiprocessing.get_context("fork"), set[int]()
    while True:
        tried = context.RawValue(ctypes.c_long)  # the child's last attempt, in memory that outlives it
        child = context.Process(target=_plan_one, args=(entry, tried, fatal, out, os.getpid()))
        child.start()
        child.join()
        if not child.exitcode:
            return
        if child.exitcode > 0 or tried.value in fatal:
            raise GoldenError(f"The edges suite cannot plan {entry.name} on this torch. Leave it out with -k.")
        fatal.add(tried.value)


def _plan_one(entry: Entry, tried: ctypes.c_long, fatal: set[int], out: BinaryIO, parent: int) -> None:
    def may_try(attempt: int) -> bool:
        if attempt in fatal:
            return False
        tried.value = attempt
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
    out.write(pickle.dumps(samples_of(entry, Probe(may_try))))
    out.flush()

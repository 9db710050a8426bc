"""The memory round an argument: before it, after it and in the gaps between its elements.

A file holds only how much of it there was. A replay fills it with a pattern, which no correct kernel reads or changes.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from golden.model.dtypes import DTYPES
from golden.model.geometry import span
from golden.model.records import Tensor

PAGE = 4096  # about so many bytes are rebuilt on each side
MOST_UNTOUCHED_RUNS = 256


def reduced_lead(lead: int) -> int:
    """Less any whole pages but one, so that it keeps its low bits and never becomes zero."""
    return min(lead, PAGE + lead % PAGE)


def patterns_of(records: Iterable[Tensor]) -> tuple[int, ...]:
    """The bytes for the memory round these tensors. Every run has the first, and a call that writes them gets all.

    In every float dtype the first makes a small negative number, which almost any arithmetic changes. The others lie
    near the two ends of the dtype's range, so that a fill or a clamp cannot leave them all as they are. A copy of
    booleans may turn any other byte into 1, so they get only their own two values.
    """
    dtypes = [DTYPES[record.dtype] for record in records]
    if any(dtype.name == "bool" for dtype in dtypes):
        return 1, 0
    if dtypes[0].eps:
        return 0xBD, 0xFB, 0x7B
    return (0xBD, 0x00, 0xFF) if dtypes[0].name.startswith("uint") else (0xBD, 0x80, 0x7F)


def pattern_of(records: Iterable[Tensor], number: int = 0) -> int:
    """The byte for one of a call's runs."""
    patterns = patterns_of(records)
    return patterns[number % len(patterns)]


def overlapping(records: Sequence[Tensor]) -> list[list[int]]:
    """The indices of the tensors, grouped by the piece of memory that they share."""
    groups = defaultdict(list)
    for index, record in enumerate(records):
        groups[-1 - index if record.storage is None else record.storage].append(index)
    return list(groups.values())


def bounds(members: Sequence[Tensor]) -> tuple[int, int]:
    """Where the memory of one such group starts and ends, in bytes from the boundary that their offsets count from."""
    first, last = min(members, key=lambda record: record.offset), max(members, key=_end)
    return first.offset - first.lead, _end(last) + last.trail


def _end(record: Tensor) -> int:
    return record.offset + span(record)

"""The memory round an argument: before it, after it and in the gaps between its elements.

A file holds only how much of it there was. A replay fills it with a pattern, which no correct kernel reads or changes.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from golden.model.geometry import span
from golden.model.records import Tensor

PAGE = 4096  # about so many bytes are rebuilt on each side
MOST_UNTOUCHED_RUNS = 256


def reduced_lead(lead: int) -> int:
    """Less any whole pages but one, so that it keeps its low bits and never becomes zero."""
    return min(lead, PAGE + lead % PAGE)


def pattern_of(records: Iterable[Tensor]) -> int:
    """The byte for the memory round these tensors.

    In every float dtype it makes a small negative number, which almost any arithmetic changes. A copy of booleans
    may turn it into 1, so they get that from the start.
    """
    return 1 if any(record.dtype == "bool" for record in records) else 0xBD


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

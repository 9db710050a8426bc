"""What `golden record` and the processes of the program that it starts agree on."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from golden.model.records import Record
from golden.options import Filters, Setup

PROBLEM = "problem.txt"  # in the staging folder: why a process could not begin
OUTLIVED = "outlived"  # there too, where some process was still running long after the program had ended


class Launch(Record, frozen=True):
    folder: str
    parent: int
    start: str  # the folder that the program was started in
    filters: Filters
    setup: Setup


def journal_name(is_main: bool, pid: int = 0, started: int = 0, rank: str = "") -> str:
    """A name under which the main process sorts first, and the others in the order in which they were started."""
    return f"{0 if is_main else pid:010}-{started}-{rank if rank.isdecimal() else ''}.journal"


def pid_of(journal: Path) -> int:
    """Zero for the main process."""
    return int(journal.stem.partition("-")[0])


def status_path(journal: Path) -> Path:
    """Where a process that fails leaves its exit status. The supervisor learns only that of the main one."""
    return journal.with_suffix(".status")


def member_names(journals: Sequence[Path]) -> dict[str, Path]:
    """Names that are the same in every run. The main process, or an only one, has the empty name."""
    names: dict[str, Path] = {}
    unranked: Counter[str] = Counter()
    for path in sorted(journals):
        pid, _, rank = path.stem.split("-")
        name = "" if len(journals) == 1 or not int(pid) else f"rank{rank}" if rank else None
        if name is None or name in names:
            prefix = f"rank{rank}-" if rank else ""
            name = f"{prefix}process{unranked[prefix]}"
            unranked[prefix] += 1
        names[name] = path
    return names

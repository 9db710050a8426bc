"""How much memory is left, as Linux tells it. Elsewhere there is no known limit."""

import math
import re
from collections.abc import Iterator
from pathlib import Path

_PROC = Path("/proc")
_CGROUP = Path("/sys/fs/cgroup")
# For cgroups 2 and 1: a container's limit, and what it holds that the kernel cannot take back, as it can caches.
_CONTAINERS = (
    ("memory.max", "memory.stat", ("anon", "shmem")),
    ("memory/memory.limit_in_bytes", "memory/memory.stat", ("total_rss", "total_shmem")),
)


def _number(path: Path, field: str = "") -> float:
    """Read a count of bytes from a file of the kernel's. It is NaN where the file or the field is absent."""
    try:
        match = re.search(rf"^{field}[:\s]*(\d+)( kB)?", path.read_text(errors="replace"), re.MULTILINE)
    except OSError:
        return math.nan
    return int(match[1]) * (1024 if match[2] else 1) if match else math.nan


def _headrooms() -> Iterator[float]:
    yield _number(_PROC / "meminfo", "MemAvailable")
    for limit, statistics, held in _CONTAINERS:
        if not math.isnan(most := _number(_CGROUP / limit)):
            yield most - sum(_number(_CGROUP / statistics, field) for field in held)


def available() -> float:
    """The bytes that the machine, or the container, can still give without swapping."""
    return min((room for room in _headrooms() if not math.isnan(room)), default=math.inf)


def resident(pid: int) -> float:
    """The bytes that a process holds, or 0 where that is unknown."""
    held = _number(_PROC / str(pid) / "status", "VmRSS")
    return 0 if math.isnan(held) else held

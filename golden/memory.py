"""How much memory is left, as Linux tells it. Elsewhere there is no known limit."""

import math
import re
from collections.abc import Iterator
from pathlib import Path

_PROC = Path("/proc")
_CGROUP = Path("/sys/fs/cgroup")
# A container's limit, its use, and the fields of its statistics that count cached files, for cgroups 2 and 1.
_CONTAINERS = (
    ("memory.max", "memory.current", "memory.stat", ""),
    ("memory/memory.limit_in_bytes", "memory/memory.usage_in_bytes", "memory/memory.stat", "total_"),
)


def _number(path: Path, field: str = "") -> float:
    """NaN where the file or the field is absent."""
    try:
        match = re.search(rf"^{field}[:\s]*(\d+)( kB)?", path.read_text(errors="replace"), re.MULTILINE)
    except OSError:
        return math.nan
    return int(match[1]) * (1024 if match[2] else 1) if match else math.nan


def _headrooms() -> Iterator[float]:
    yield _number(_PROC / "meminfo", "MemAvailable")
    for limit, used, statistics, prefix in _CONTAINERS:
        if not math.isnan(most := _number(_CGROUP / limit)):
            cached = sum(_number(_CGROUP / statistics, f"{prefix}{age}_file") for age in ("active", "inactive"))
            yield most - _number(_CGROUP / used) + cached


def available() -> float:
    """The bytes that the machine, or the container, can still give without swapping."""
    return min((room for room in _headrooms() if not math.isnan(room)), default=math.inf)


def resident(pid: int) -> float:
    """The bytes that a process holds, or 0 where that is unknown."""
    held = _number(_PROC / str(pid) / "status", "VmRSS")
    return 0 if math.isnan(held) else held

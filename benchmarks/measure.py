"""Times whole processes, and samples their memory."""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

GOLDEN = str(Path(sys.executable).with_name("golden"))
WORKLOADS = Path(__file__).resolve().parent / "workloads"
ONE_THREAD = {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
SCALAR_KERNELS = {"ATEN_CPU_CAPABILITY": "default"}


@dataclass
class Cost:
    seconds: float
    megabytes: float  # the peak of the resident memory of the process and its descendants together


def run(
    *command: object, env: dict[str, str] | None = None, statuses: Sequence[int] = (0,), memory: bool = False
) -> Cost:
    """Sampling memory takes time from the command, so it is done only when asked."""
    with tempfile.TemporaryFile() as log:
        began, peak = time.perf_counter(), 0
        process = subprocess.Popen(
            list(map(str, command)), env=os.environ | ONE_THREAD | (env or {}), stdout=log, stderr=log
        )
        while memory and process.poll() is None:
            with suppress(psutil.Error):
                root = psutil.Process(process.pid)
                peak = max(peak, sum(member.memory_info().rss for member in (root, *root.children(recursive=True))))
            time.sleep(0.05)
        status, seconds = process.wait(), time.perf_counter() - began
        if status not in statuses:
            log.seek(max(0, log.tell() - 3000))
            sys.exit(f"{command} exited with {status}:\n{log.read().decode(errors='replace')}")
    return Cost(seconds, peak / 1e6)


def medians(runs: int, *contenders: Callable[[], Cost]) -> list[float]:
    """The contenders take turns, so that a busy moment falls on all of them."""
    rounds = [[contender().seconds for contender in contenders] for _ in range(runs)]
    return [statistics.median(seconds) for seconds in zip(*rounds, strict=True)]


def fresh(path: Path) -> Path:
    shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
    return path


def megabytes(path: Path) -> float:
    return sum(file.stat().st_size for file in [path, *path.rglob("*")] if file.is_file()) / 1e6


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def heading(*cells: str) -> None:
    print()
    row(*cells)
    row(*["---"] * len(cells))

"""Shows that the disk and memory of `golden check` do not grow with a run, and what its later steps cost.

usage: python benchmarks/long_check.py [STEPS...]      The default is 10 and 1000.
"""

import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path

from measure import GOLDEN, WORKLOADS, heading, row, run

PROGRAM = WORKLOADS / "long_training.py"
PLAIN_STEPS = 60


def disk_used(folder: Path) -> float:
    """In megabytes. A file counts once, though it has two names while its journal becomes a recording."""
    blocks = {status.st_ino: status.st_blocks for status in map(Path.stat, folder.rglob("*"))}
    return 512 * sum(blocks.values()) / 1e6


def main(*lengths: str) -> None:
    heading("Run", "Steps", "Peak disk, MB", "Peak memory, MB", "A later step, ms of CPU time")
    with tempfile.TemporaryDirectory() as name, ThreadPoolExecutor() as threads:
        folder, seconds = Path(name), Path(name, "seconds")
        cost = run(sys.executable, PROGRAM, PLAIN_STEPS, seconds, memory=True)
        row("Plain", PLAIN_STEPS, 0, round(cost.megabytes), round(1000 * float(seconds.read_text())))
        for steps in lengths or ("10", "1000"):
            command = GOLDEN, "check", "-o", folder / "failures.h5", PROGRAM, steps, seconds
            checking, disk = threads.submit(run, *command, env={"TMPDIR": name}, memory=True), 0.0
            while wait([checking], timeout=0.02).not_done:
                with suppress(FileNotFoundError):
                    disk = max(disk, disk_used(folder))
            memory = checking.result().megabytes
            row("`check`", steps, round(disk), round(memory), round(1000 * float(seconds.read_text())))


if __name__ == "__main__":
    main(*sys.argv[1:])

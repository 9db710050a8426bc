"""Starts the Python processes that import torch. This one need not."""

import os
import signal
import subprocess
import sys
from collections.abc import Mapping
from typing import Any

from golden_replay.pool.backends import QUIETING, child_environment
from golden_replay.pool.child import RECORDING_VARIABLE


def start(
    module: str, args: list[str], variables: Mapping[str, str] = {}, *, emulated: bool = False, **options: Any
) -> subprocess.Popen[bytes]:
    """Run `module.main()`, with the current folder off the path so that no file in it can shadow an import."""
    code = (
        "import sys; sys.path[:] = filter(None, sys.path)\n"
        f"from golden_replay.pool.child import die_with, lasting_imports; die_with({os.getpid()})\n"
        f"with lasting_imports(): from {module} import main\n"
        "main()"
    )
    # With one hash seed, a suite that walks a set of strings yields the same cases every time, as OpInfo's must.
    environment = {"PYTHONHASHSEED": "0"} | os.environ | child_environment(emulated)
    environment.update(variables)
    environment.pop(RECORDING_VARIABLE, None)  # where a recorded program starts a replay, its workers are not recorded
    for name in QUIETING:
        environment.pop(name, None)
    return subprocess.Popen([sys.executable, "-c", code, *args], env=environment, **options)


def ending(status: int) -> str:
    """How a process ended, in words that follow its name."""
    if status >= 0:
        return f"exited with status {status}"
    names = {number.value: number.name for number in signal.Signals}
    return f"was killed by {names.get(-status, f'signal {-status}')}"


def came_from_terminal(number: int) -> bool:
    """Whether a signal is Ctrl-C for the foreground job, which reaches this process's children as well."""
    try:
        with open("/dev/tty") as terminal:
            return number == signal.SIGINT and os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False

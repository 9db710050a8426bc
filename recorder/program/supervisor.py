"""Starts a program and waits for it, without torch. This process outlives it, so a crash loses nothing."""

import os
import shutil
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path

import msgspec

from golden.errors import GoldenError
from golden.options import Filters, Setup
from golden.store.staging import Staging
from golden_recorder.program import presence, startup
from golden_recorder.program.launch import OUTLIVED, PROBLEM, Launch
from golden_replay.pool import spawn
from golden_replay.pool.backends import child_environment
from golden_replay.pool.child import RECORDING_VARIABLE

_WAIT_FOR_CHILDREN = 10  # seconds


def command_for(program: Sequence[str]) -> list[str]:
    """The command line that runs a script or module under this Python. One such as `torchrun` stays as it is."""
    target = program[0]
    if not target.endswith(".py") and shutil.which(target):
        return list(program)
    if target != "-m" and not Path(target).exists():
        raise GoldenError(f"There is no script or command {target}. Check the path, or run a module with -m.")
    return [sys.executable, *program]


def run_program(
    command: Sequence[str], staging: Staging, filters: Filters, setup: Setup, meanwhile: Callable[[], object]
) -> int:
    """Leave the program's journals in the staging folder, and return its status as `subprocess` gives it."""
    launch = msgspec.json.encode(Launch(str(staging.folder), os.getpid(), os.getcwd(), filters, setup)).decode()
    path = os.pathsep.join(filter(None, [os.path.dirname(startup.__file__), os.environ.get("PYTHONPATH")]))
    environment = (
        os.environ | child_environment(bool(setup.emulated_chip)) | {RECORDING_VARIABLE: launch, "PYTHONPATH": path}
    )
    program = subprocess.Popen(command, env=environment, close_fds=False)

    def forward(number: int, frame: object) -> None:
        """Pass a signal on to the program, unless the terminal has sent it there already."""
        if not spawn.came_from_terminal(number):
            program.send_signal(number)

    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                stack.callback(signal.signal, number, signal.signal(number, forward))
        meanwhile()
        status = program.wait()
        if not presence.all_end_within(str(staging.folder), _WAIT_FOR_CHILDREN):
            (staging.folder / OUTLIVED).touch()
    if (problem := staging.folder / PROBLEM).exists():
        raise GoldenError(problem.read_text())
    return status

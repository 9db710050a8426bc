"""Recording a program, from the side that has no torch. It outlives the program, so a crash loses nothing."""

import os
import shutil
import signal
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path

import msgspec
from msgspec.structs import replace

from golden.errors import GoldenError
from golden.model.records import Header
from golden.model.text import call_text
from golden.options import Filters, Setup
from golden.store.journal import Journals
from golden.store.sets import member_path
from golden.store.staging import Staging
from golden_recorder.program import startup
from golden_recorder.program.launch import PROBLEM, Launch, member_names
from golden_replay.pool import spawn
from golden_replay.pool.backends import child_environment
from golden_replay.pool.child import RECORDING_VARIABLE


def command_for(program: Sequence[str]) -> list[str]:
    """A module or a script runs under this Python. Any other command, such as `torchrun`, runs as it is."""
    target = program[0]
    if not target.endswith(".py") and shutil.which(target):
        return list(program)
    if target != "-m" and not Path(target).exists():
        raise GoldenError(f"There is no script or command {target}. Check the path, or run a module with -m.")
    return [sys.executable, *program]


def run_program(command: Sequence[str], staging: Staging, filters: Filters, setup: Setup) -> int:
    """Leave the program's journals in the staging folder, and return its status as `subprocess` gives it."""
    launch = msgspec.json.encode(Launch(str(staging.folder), os.getpid(), filters, setup)).decode()
    path = os.pathsep.join(filter(None, [os.path.dirname(startup.__file__), os.environ.get("PYTHONPATH")]))
    environment = (
        os.environ | child_environment(bool(setup.emulated_chip)) | {RECORDING_VARIABLE: launch, "PYTHONPATH": path}
    )
    program = subprocess.Popen(command, env=environment, close_fds=False)

    def forward(number: int, frame: object) -> None:
        """The program decides what a signal means. A terminal has sent it Ctrl-C already."""
        if not spawn.came_from_terminal(number):
            program.send_signal(number)

    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                stack.callback(signal.signal, number, signal.signal(number, forward))
        import_module("golden.store.writer")  # while there is time to spare
        status = program.wait()
    if (problem := staging.folder / PROBLEM).exists():
        raise GoldenError(problem.read_text())
    return status


def seal(staging: Staging, ending: str, status: int = 0) -> Path:
    """Publish a program's journals, one file for each process. `ending` is what happened, should they stop short."""
    with ExitStack() as stack:
        opened = {path: stack.enter_context(Journals([path])) for path in staging.journal_paths()}
        used = [path for path, journals in opened.items() if len(journals)]
        if not used:
            staging.clear()
            reasons = [reason for journals in opened.values() for reason in journals.endings if reason]
            cause = reasons[0] if reasons else ending if status else "no torch op ran, or the filters let none through"
            raise GoldenError(f"Nothing was recorded: {cause}. Check the program and the filters.")
        members = {name: opened[path] for name, path in member_names(used).items()}
        headers = {name: _header(staging, journals, name, ending, status) for name, journals in members.items()}
        main = members.pop("", None) or stack.enter_context(Journals([]))
        header = replace(
            headers.get("") or next(iter(headers.values())),
            incomplete=next(filter(None, (header.incomplete for header in headers.values())), None),
        )
        # One token for the whole set, so that a file from another run cannot pass for a member.
        run = header.run or (os.urandom(16).hex() if members else "")
        header = replace(header, members=tuple(members), run=run)
        if status and not header.incomplete:
            staging.aside = "failed"
        base = staging.target(header)  # an incomplete set goes beside an existing one, whole
        for name, journals in members.items():
            with Staging(member_path(base, name)) as member:
                member.publish(replace(headers[name], run=run), journals, [journals])
        return staging.publish(header, main, [main])


def _header(staging: Staging, journals: Journals, member: str, ending: str, status: int) -> Header:
    stopped = f"{member} did not finish" if member else ending
    incomplete = journals.endings[-1] if journals.endings else stopped
    if incomplete and journals.in_flight:
        call = journals.in_flight[-1]
        incomplete += f", during {call_text(call)} at {call.source}"
    header = staging.header(journals, incomplete)
    failed = f"The recorded program failed with status {status}, so it may have stopped early."
    return replace(header, status=status, notes=(*header.notes, failed) if status and not incomplete else header.notes)

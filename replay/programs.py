"""Recording a program, from the side that has no torch. It outlives the program, so a crash loses nothing."""

import signal
import threading
from collections.abc import Sequence
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path

import msgspec
from msgspec.structs import replace

from golden.errors import GoldenError
from golden.model import Header, Record
from golden.options import Filters, Setup
from golden.signature import call_text
from golden.store.journal import Journals
from golden.store.staging import Staging
from golden_replay import processes


class Launch(Record, frozen=True):
    target: str
    is_module: bool
    journal: str
    filters: Filters
    setup: Setup


def record_program(
    target: str, is_module: bool, args: Sequence[str], staging: Staging, filters: Filters, setup: Setup
) -> tuple[Path, int]:
    """The file written, and the program's exit status."""
    if not is_module and not Path(target).exists():
        raise GoldenError(f"There is no script {target}. Check the path, or run a module with -m.")
    staging.begin(Header("program", Path(target).name))
    journal = staging.folder / "main.journal"
    launch = msgspec.json.encode(Launch(target, is_module, str(journal), filters, setup)).decode()
    program = processes.start("golden_replay.session", [launch, *args], setup)
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            # The program decides what these mean. A terminal sends it Ctrl-C too, and twice would be once too many.
            for number in (signal.SIGINT, signal.SIGTERM):
                before = signal.signal(
                    number, lambda sent, _: None if processes.came_from_terminal(sent) else program.send_signal(sent)
                )
                stack.callback(signal.signal, number, before)
        import_module("golden.store.writer")  # while there is time to spare
        status = program.wait()
    if (problem := journal.with_suffix(".problem")).exists():
        raise GoldenError(problem.read_text())
    exit_status = 128 - status if status < 0 else status
    return seal(staging, f"the program {processes.ending(status)}", exit_status), exit_status


def seal(staging: Staging, ending: str, status: int = 0) -> Path:
    """Publish a program's journals. `ending` is what happened to it, should they stop short."""
    with Journals(staging.journal_paths()) as journals:
        if not len(journals):
            staging.clear()
            cause = next(
                filter(None, journals.endings), ending if status else "no torch op ran, or the filters let none through"
            )
            raise GoldenError(f"Nothing was recorded: {cause}. Check the program and the filters.")
        incomplete = next(filter(None, journals.endings), None if journals.endings else ending)
        if incomplete and journals.in_flight:
            call = journals.in_flight[-1]
            incomplete += f", during {call_text(call)} at {call.source}"
        return staging.publish(replace(staging.header(journals, incomplete), status=status), journals, [journals])

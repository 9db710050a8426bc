"""Recording inside a program's process: around a block, or as the process that `golden record` starts."""

import atexit
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import msgspec

from golden.errors import GoldenError
from golden.options import Filters, Setup
from golden.store.journal import Journal, JournalFull
from golden_recorder.capture import Capture
from golden_recorder.hooks import capturing, current_capture
from golden_recorder.launch import run_as_main
from golden_recorder.prepare import prepare
from golden_replay.programs import Launch


@contextmanager
def recording(path: Path, filters: Filters, setup: Setup) -> Iterator[Capture]:
    """Capture into the journal at `path`. Its end says whether it is whole."""
    if current_capture():
        raise GoldenError(
            "This process is already being recorded. Use one `golden record` or `golden.record` at a time."
        )
    capture = Capture(Journal(path), filters)
    try:
        with capturing(capture):
            yield capture
    except KeyboardInterrupt:
        capture.stopped = "it was interrupted"
        raise
    finally:
        if not capture.forked:
            _end(capture, setup)


def _end(capture: Capture, setup: Setup) -> None:
    try:
        if capture.rerun or capture.threaded:
            from golden_replay.completion import complete  # most of the engine, which many programs never need

            complete(capture, setup.draws)
        capture.journal.end(capture.stopped)
    except JournalFull as error:
        print(f"golden: {capture.stopped or f'capture stopped because {error}'}.", file=sys.stderr)
    finally:
        capture.journal.close()


def main() -> None:
    launch = msgspec.json.decode(sys.argv[1], type=Launch)
    try:
        prepare(launch.setup)
    except GoldenError as error:
        Path(launch.journal).with_suffix(".problem").write_text(str(error))
        return
    stack = ExitStack()
    capture = stack.enter_context(recording(Path(launch.journal), launch.filters, launch.setup))
    atexit.register(stack.close)  # after the program's threads have ended and its own exit handlers have run
    try:
        run_as_main(launch.target, launch.is_module, sys.argv[2:])
    except (Exception, KeyboardInterrupt) as error:
        interrupted = isinstance(error, KeyboardInterrupt)
        if interrupted:
            capture.stopped = "it was interrupted"
        ours = error.__traceback__ and error.__traceback__.tb_next
        sys.excepthook(type(error), error.with_traceback(ours and ours.tb_next), ours and ours.tb_next)
        sys.exit(130 if interrupted else 1)

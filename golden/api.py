"""The Python API, which the command line calls too. Each function imports only what it needs, and late."""

from __future__ import annotations

import importlib.util
import os
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from golden.errors import GoldenError
from golden.model import Header, Origin
from golden.options import Filters, Setup, options_from

if TYPE_CHECKING:
    from golden.report.model import Report
    from golden.store.reader import Recording
    from golden.store.staging import Staging
    from golden_recorder.capture import Capture

StrPath = str | os.PathLike[str]


def open(path: StrPath) -> Recording:
    """A recording, to iterate over or to index by case id. It needs no torch."""
    from golden.store.reader import Recording

    return Recording(path)


def diff(recorded: StrPath, replayed: StrPath, *, select: str | None = None, policy: str = "default") -> Report:
    """Judge one recording against another. It needs no torch."""
    from golden.judge.pairing import compare
    from golden.judge.policy import Policy

    with open(recorded) as first, open(replayed) as second:
        return compare(first, second, select, Policy.named(policy))


def replay(
    path: StrPath, *, output: StrPath | None = None, select: str | None = None, policy: str = "default", **options: Any
) -> Report:
    """Run a recording's calls again and judge the results. The options are the fields of `Setup`."""
    from golden import selection
    from golden.judge.pairing import compare
    from golden.judge.policy import Policy
    from golden.store.journal import Journals
    from golden.store.reader import Recording
    from golden.store.staging import Staging
    from golden_replay import jobs

    (setup,), rule = options_from(options, Setup), Policy.named(policy)
    with open(path) as golden, ExitStack() as stack:
        _require_torch()
        if output and os.path.exists(output) and os.path.samefile(output, path):
            raise GoldenError(f"-o {output} is the recording being replayed. Choose another path.")
        positions = selection.select(golden.ids, select, golden.name)
        scratch = output or Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="golden-")), "replay.h5")
        staging = stack.enter_context(Staging(Path(scratch)))
        jobs.replay(golden, staging, positions, Origin(golden.digest, golden.path.name, select), setup)
        with Journals(staging.journal_paths()) as journals:
            header = staging.header(journals)
            with Recording(staging.build(header, journals, [journals], thin=True), fallback=golden) as result:
                result.name = os.fspath(output or "the replay")
                report = compare(golden, result, select, rule)
            if output:
                staging.publish(header, journals, [journals, golden])
        return report


@contextmanager
def record(path: StrPath, *, force: bool = False, **options: Any) -> Iterator[None]:
    """Record the torch calls of a block. The options are the fields of `Filters` and `Setup`."""
    filters, setup = options_from(options, Filters, Setup)
    with _new_recording(path, force) as staging:
        from golden_recorder.prepare import prepare
        from golden_replay.programs import seal
        from golden_replay.session import recording

        prepare(setup)
        staging.begin(Header("program", Path(sys.argv[0]).name))
        try:
            with recording(staging.folder / "main.journal", filters, setup):
                yield
        except BaseException:
            with suppress(GoldenError):  # the block's own exception matters more
                seal(staging, "the block failed", status=1)
            raise
        written = seal(staging, "its journal could not be written")
    with open(written) as result:
        if result.header.incomplete:
            raise GoldenError(f"{written} is incomplete: {result.header.incomplete}.")


def record_program(
    path: StrPath, program: Sequence[StrPath], *, force: bool = False, **options: Any
) -> tuple[Path, int]:
    """Record `[SCRIPT, *ARGS]` or `["-m", MODULE, *ARGS]`. Returns the file written and the program's exit status."""
    from golden_replay import programs

    filters, setup = options_from(options, Filters, Setup)
    is_module = program[0] == "-m"
    target, *args = map(str, program[is_module:])
    with _new_recording(path, force) as staging:
        return programs.record_program(target, is_module, args, staging, filters, setup)


def record_suite(
    path: StrPath, suite: StrPath, *, select: str | None = None, force: bool = False, **options: Any
) -> Path:
    """Record a built-in suite or a suite file. The options are the fields of `Setup`."""
    from golden.selection import matcher
    from golden_replay import jobs

    (setup,) = options_from(options, Setup)
    matcher(select)  # refuse a bad expression before the work
    with _new_recording(path, force) as staging:
        return jobs.record_suite(os.fspath(suite), staging, select, setup)


def pause() -> None:
    """Stop recording calls until `resume`. Like the next two, it does nothing where nothing is recording."""
    if capture := _capture():
        capture.gate.paused = True


def resume() -> None:
    if capture := _capture():
        capture.gate.paused = False


def step() -> None:
    """End one step, for the `steps` filter of a program that has no optimizer."""
    if capture := _capture():
        capture.gate.next_step(by_hand=True)


def _capture() -> Capture | None:
    hooks = sys.modules.get("golden_recorder.hooks")
    return hooks.current_capture() if hooks else None


def _require_torch() -> None:
    if importlib.util.find_spec("torch") is None:
        raise GoldenError("Recording and replay need torch, which is not installed. Install it, or use `golden diff`.")


@contextmanager
def _new_recording(path: StrPath, force: bool) -> Iterator[Staging]:
    from golden.store.staging import Staging

    _require_torch()
    with Staging(Path(path)) as staging:
        if not force and staging.destination.exists():
            raise GoldenError(f"{path} exists. Replace it with --force, or choose another path.")
        if not force and staging.journal_paths():
            raise GoldenError(
                f"An interrupted recording of {path} is waiting. "
                "Keep it with `golden recover`, or discard it with --force."
            )
        yield staging

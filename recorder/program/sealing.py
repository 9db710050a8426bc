"""Turns the journals of a program's processes into a set of recordings."""

import itertools
import os
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path

from msgspec.structs import replace

from golden.errors import GoldenError
from golden.model.records import Call, Case, Header, Outcome
from golden.model.text import call_text
from golden.ops.unrecorded import CHILD_OP
from golden.store.journal import Journals
from golden.store.sets import member_path
from golden.store.staging import Staging
from golden_recorder.program.launch import OUTLIVED, member_names, pid_of, status_path


def seal(staging: Staging, ending: str, status: int = 0) -> Path:
    """Publish a program's journals, one file for each process. `ending` is what happened, should they stop short."""
    with ExitStack() as stack:
        opened = {path: stack.enter_context(Journals([path])) for path in staging.journal_paths()}
        running = {journals for path, journals in opened.items() if _is_still_written(path, journals)}
        used = [path for path, journals in opened.items() if len(journals) or journals in running]
        if not used:
            staging.clear()
            reasons = [reason for journals in opened.values() for reason in journals.endings if reason]
            reasons.append(ending if status else "no torch op ran, or the filters let none through")
            raise GoldenError(f"Nothing was recorded: {reasons[0]}. Check the program and the filters.")
        paths = member_names(used)
        members = {name: opened[path] for name, path in paths.items()}
        headers = {
            name: _header(staging, opened[path], name, ending, status, _own_status(path))
            for name, path in paths.items()
        }
        for name, journals in members.items():
            if journals in running:  # a skipped case stands for what it goes on to do
                headers[name] = replace(headers[name], incomplete=None)
        main = members.pop("", None) or stack.enter_context(Journals([]))
        header = replace(
            headers.get("") or replace(next(iter(headers.values())), status=status),
            incomplete=next(filter(None, (header.incomplete for header in headers.values())), None),
        )
        # One token for the whole set, so that a file from another run cannot pass for a member.
        run = header.run or (os.urandom(16).hex() if members else "")
        header = replace(header, members=tuple(members), run=run, repeats=main.repeats)
        if status and not header.incomplete:
            staging.name_suffix = "failed"
        base = staging.target(header)  # an incomplete set goes beside an existing one, whole
        for name, journals in members.items():
            with Staging(member_path(base, name)) as member:
                member.publish(replace(headers[name], run=run), _cases(journals, running), [journals])
        return staging.publish(header, _cases(main, running), [main])


def _own_status(journal: Path) -> int:
    """That of a child process which failed, or else zero."""
    path = status_path(journal)
    return int(path.read_text() or 1) if path.exists() else 0


def _is_still_written(path: Path, journals: Journals) -> bool:
    """Whether its process has outlived the program, and the wait after that."""
    if journals.endings or not pid_of(path) or not path.with_name(OUTLIVED).exists():
        return False
    try:
        os.kill(pid_of(path), 0)
    except OSError:
        return False
    return True


def _cases(journals: Journals, running: set[Journals]) -> Iterable[Case]:
    if journals not in running:
        return journals
    reason = "this process was still running when the program had ended"
    outcome = Outcome(skipped=reason, environment=next(iter(journals.environments), ""))
    return itertools.chain(journals, [Case("multiprocessing/outlived/0", Call(CHILD_OP), outcome)])


def _header(staging: Staging, journals: Journals, member: str, ending: str, status: int, own_status: int) -> Header:
    stopped = f"{member} did not finish" if member else ending
    incomplete = journals.endings[-1] if journals.endings else stopped
    if incomplete and journals.in_flight:
        call = journals.in_flight[-1]
        incomplete += f", during {call_text(call)} at {call.source}"
    header = replace(staging.header(journals, incomplete), repeats=journals.repeats)
    who = f"The program's {member or 'child'}" if own_status else "The recorded program"
    status = own_status or status
    failed = f"{who} failed with status {status}, so it may have stopped early."
    return replace(header, status=status, notes=(*header.notes, failed) if status and not incomplete else header.notes)

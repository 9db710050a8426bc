"""Turns the journals of a program's processes into a set of recordings."""

import os
from contextlib import ExitStack
from pathlib import Path

from msgspec.structs import replace

from golden.errors import GoldenError
from golden.model.records import Header
from golden.model.text import call_text
from golden.store.journal import Journals
from golden.store.sets import member_path
from golden.store.staging import Staging
from golden_recorder.program.launch import member_names


def seal(staging: Staging, ending: str, status: int = 0) -> Path:
    """Publish a program's journals, one file for each process. `ending` is what happened, should they stop short."""
    with ExitStack() as stack:
        opened = {path: stack.enter_context(Journals([path])) for path in staging.journal_paths()}
        used = [path for path, journals in opened.items() if len(journals)]
        if not used:
            staging.clear()
            reasons = [reason for journals in opened.values() for reason in journals.endings if reason]
            reasons.append(ending if status else "no torch op ran, or the filters let none through")
            raise GoldenError(f"Nothing was recorded: {reasons[0]}. Check the program and the filters.")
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
            staging.name_suffix = "failed"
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

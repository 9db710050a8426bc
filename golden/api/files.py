"""Working with recordings themselves. None of this needs torch."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from golden.api import StrPath
from golden.api.judging import judging_from, open_set
from golden.api.paths import check_output, for_chip_of
from golden.errors import GoldenError
from golden.judge.recordings import Judging
from golden.model.records import Verdict
from golden.options import options_from
from golden.report.build import compare
from golden.store.reader import Recording
from golden.store.sets import member_path


def open(path: StrPath) -> Recording:
    """A recording, to iterate over or to index by case id."""
    return Recording(path)


@dataclass
class Accepted:
    taken: list[str] = field(default_factory=list)
    dropped: list[str] = field(default_factory=list)
    refused: list[str] = field(default_factory=list)  # they have no result to take: `error` or `skipped`


def accept(path: StrPath, new: StrPath, cases: Sequence[str] = (), **options: Any) -> Accepted:
    """Take the changed and new cases of `new`, or those named, into the golden at `path`.

    The options are `select` and `rules`, as for `diff`. A case that a rule passes is taken only when named.
    """
    from golden.store import edit
    from golden.store.staging import Staging

    path, named, done = for_chip_of(path, new), {cases} if isinstance(cases, str) else set(cases), Accepted()
    judging = judging_from(options)
    options_from(options)
    with ExitStack() as stack:
        Recording(path).close()  # a wrong path should not leave folders behind
        stagings = {"": stack.enter_context(Staging(path))}  # first, so that no other accept is lost
        goldens, results = open_set(stack, path), open_set(stack, new)
        if goldens.keys() != results.keys():
            raise GoldenError(f"{new} and {path} hold other processes. Record the golden again with --force.")
        stagings |= {member: stack.enter_context(Staging(golden.path)) for member, golden in goldens.items() if member}
        known = (*goldens.values(), *results.values())
        if unknown := [case_id for case_id in named if not any(case_id in recording for recording in known)]:
            raise GoldenError(f"Neither {path} nor {new} has a case {unknown[0]!r}. List them with `golden show`.")
        changes = {member: _changes(goldens[member], results[member], named, judging) for member in goldens}
        for member, change in changes.items():
            if change.taken or change.dropped:
                edit.write_accepted(
                    stagings[member], goldens[member], results[member], set(change.taken), set(change.dropped)
                )
            done.taken += change.taken
            done.dropped += change.dropped
            done.refused += change.refused
    return done


def _changes(golden: Recording, new: Recording, named: set[str], judging: Judging) -> Accepted:
    from golden.store import edit

    edit.check_acceptable(golden, new)
    changes, shows_gone = Accepted(), edit.shows_what_is_gone(golden.header, new.header)
    for result in compare(golden, new, judging).results:
        if result.verdict is Verdict.IDENTICAL or (result.id not in named if named else result.excuse):
            continue
        if result.verdict is Verdict.MISSING:
            if shows_gone:
                changes.dropped.append(result.id)
            elif named:
                raise GoldenError(f"{new.name} did not run {result.id}. Accept it from results that hold it.")
            continue
        outcome = new[result.id].outcome
        was_skipped = (
            result.id in golden and golden[result.id].outcome.skipped
        )  # and so has a result for the first time
        if not (outcome.error or outcome.skipped) and (
            was_skipped or result.verdict not in (Verdict.ERROR, Verdict.SKIPPED)
        ):
            changes.taken.append(result.id)
        elif named:
            raise GoldenError(
                f"{result.id} is {result.verdict.value}: {result.reason}. Fix that, or allow it with a rule."
            )
        elif result.failed:
            changes.refused.append(result.id)
    return changes


def merge(output: StrPath, parts: Sequence[StrPath], *, force: bool = False) -> None:
    """Join the shards of one replay, or recordings that have no case in common."""
    from golden.store import edit
    from golden.store.staging import Staging

    if not parts:
        raise GoldenError("There is nothing to merge. Name the parts.")
    with ExitStack() as stack:
        sets = [open_set(stack, part) for part in parts]
        inputs = [recording.path for found in sets for recording in found.values()]
        if any(found.keys() != sets[0].keys() for found in sets):
            raise GoldenError("The parts hold other processes. Merge results of one golden.")
        targets = {member: member_path(Path(output), member) for member in reversed(sets[0])}
        for target in targets.values():
            check_output(target, inputs, force)
        for member, target in targets.items():
            with Staging(target) as staging:
                edit.write_merged(staging, [found[member] for found in sets])


def verify(path: StrPath) -> list[tuple[str, str]]:
    """Check every digest. Returns each damaged case with what is wrong."""
    from golden.store import verify as checks

    with ExitStack() as stack:
        members = open_set(stack, path).items()
        return [
            (f"{member}/{case}" if member else case, problem)
            for member, file in members
            for case, problem in checks.verify(file.path)
        ]


def repro(path: StrPath, case: str, *, against: StrPath | None = None, folder: StrPath = ".") -> Path:
    """Write a script and its inputs that show one case with only torch and NumPy. Returns the script."""
    from golden.reproducer.script import write_repro

    with Recording(for_chip_of(path, against) if against else path) as recording, ExitStack() as stack:
        return write_repro(recording, case, Path(folder), stack.enter_context(Recording(against)) if against else None)

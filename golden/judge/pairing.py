"""Pairs the cases of two recordings by id and judges each pair. A replay's report comes from here too."""

from collections.abc import Iterator, Sequence

from golden.errors import GoldenError
from golden.judge.finding import Finding
from golden.judge.outcomes import inputs_differ, judge
from golden.judge.policy import Policy
from golden.judge.tensors import Run
from golden.model import Case, Environment, Verdict
from golden.progress import progress
from golden.report.model import Report, Result, Side
from golden.selection import matcher
from golden.store.reader import Recording

FALSE_ALARM_BUDGET = 1e-6
_UNKNOWN = Environment("unknown", "unknown")


def run_of(recording: Recording, case: Case) -> Run:
    return Run(
        recording, case.call, case.outcome, recording.header.environments.get(case.outcome.environment, _UNKNOWN)
    )


def _pairs(ours: Sequence[str], theirs: Sequence[str]) -> Iterator[tuple[str, int | None, int | None]]:
    """Each id with its position on either side."""
    if ours == theirs:
        yield from ((case_id, position, position) for position, case_id in enumerate(ours))
        return
    unpaired = {case_id: position for position, case_id in enumerate(theirs)}
    yield from ((case_id, position, unpaired.pop(case_id, None)) for position, case_id in enumerate(ours))
    yield from ((case_id, None, position) for case_id, position in unpaired.items())


def compare(
    recorded: Recording,
    replayed: Recording,
    selection: str | None = None,
    policy: Policy = Policy.DEFAULT,
    budget: float = FALSE_ALARM_BUDGET,
) -> Report:
    matches, results = matcher(selection), []
    notes: dict[str, list[str]] = {}
    # Shared among all of the golden's random cases, so that no selection changes a verdict.
    alpha = budget / max(recorded.header.random_cases, 1)
    is_replay = replayed.header.origin is not None and replayed.header.origin.digest == recorded.digest
    with progress("Comparing", len(recorded)) as advance:
        for case_id, ours, theirs in _pairs(recorded.ids, replayed.ids):
            advance(1)
            if not matches(case_id):
                continue
            if ours is None or theirs is None:
                holder, position = (replayed, theirs) if ours is None else (recorded, ours)
                assert position is not None
                finding = Finding(Verdict.NEW if ours is None else Verdict.MISSING, f"it is only in {holder.name}")
                results.append(Result.of(case_id, holder.case(position).call, finding, failed=True))
                continue
            before, after = run_of(recorded, recorded.case(ours)), run_of(replayed, replayed.case(theirs))
            same = (before.outcome.tensors, before.outcome.returned) == (after.outcome.tensors, after.outcome.returned)
            drifted = not is_replay and not same and inputs_differ(before.call, after.call)
            finding = judge(before, after, alpha, drifted)
            results.append(Result.of(case_id, before.call, finding, policy.fails(finding, before, after), drifted))
            for note in _notes(before, after):
                notes.setdefault(note, []).append(case_id)
    if not results:
        raise GoldenError(
            f"-k {selection!r} matches none of the {len(recorded)} cases of {recorded.name}. "
            f"Their ids look like {recorded.ids[0]}."
        )
    if all(result.verdict is Verdict.SKIPPED for result in results):
        raise GoldenError(
            f"No case was compared: all {len(results)} were skipped ({results[0].reason}). Record or select others."
        )
    sides = Side(recorded.name, recorded.header), Side(replayed.name, replayed.header)
    remarks = [
        f"{note} ({ids[0]}{f' and {len(ids) - 1:,} more' if len(ids) > 1 else ''})" for note, ids in notes.items()
    ]
    return Report(*sides, results, policy, selection, is_replay, remarks)


def _notes(before: Run, after: Run) -> list[str]:
    notes = [f"In the second recording, {note}" for note in after.outcome.notes]
    if before.outcome.fingerprint:
        from golden.judge.distribution import broken_rules

        notes += [
            f"The first recording itself breaks a rule: {rule}"
            for rule in broken_rules(before.outcome, before.source.read)
        ]
    return notes

"""What `golden record` and `golden accept` say of the file that they wrote."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from golden.judge.accuracy import far_from_float64, off_its_reference
from golden.judge.random import broken_rules
from golden.judge.tensor import side_of
from golden.model.records import Case
from golden.store.reader import Recording
from golden.store.recording_set import RecordingSet
from golden.support.parallel import in_chunks
from golden.support.wording import at_most, counted

_MOST_LINES = 20


def recorded_summary(path: Path, jobs: int = 1) -> tuple[list[str], bool]:
    """The lines to print about a new recording, and whether it is complete and free of errors."""
    remarks: Counter[str] = Counter()
    examples: dict[str, str] = {}
    errors, totals, notes = [], [], list[str]()
    with RecordingSet(path) as recordings:
        incomplete = recordings.main.header.incomplete
        for recording in recordings.values():
            for remarked, failed in in_chunks(_looked_over, [recording], range(len(recording)), len(recording), jobs):
                errors += failed
                for remark, case_id in remarked:
                    remarks[remark] += 1
                    examples.setdefault(remark, case_id)
            notes += recording.header.notes
            totals.append(_total(recording))
    lines = [
        *at_most(errors, _MOST_LINES),
        *at_most(
            [f"{counted(count, 'case')}: {remark} ({examples[remark]})" for remark, count in remarks.most_common()],
            _MOST_LINES,
        ),
        *(f"Note: {note}" for note in dict.fromkeys(notes)),
        *([f"The recording is incomplete: {incomplete}."] if incomplete else []),
        *totals[1:],
        totals[0],
    ]
    return lines, not errors and not incomplete


def _total(recording: Recording) -> str:
    header, path = recording.header, recording.path
    if not len(recording):
        return f"{path} lists them."
    is_emulated = any("emulated" in found.hardware for found in header.environments.values())
    device = f"emulated {header.device}" if is_emulated else header.device
    return f"Recorded {counted(len(recording), 'case')} on {device} into {path} ({path.stat().st_size / 1e6:,.1f} MB)."


def _looked_over(recording: Recording, positions: Sequence[int]) -> tuple[list[tuple[str, str]], list[str]]:
    """Each remark with its case's id, and the errors."""
    remarks, errors = [], []
    for case in map(recording.case, positions):
        remarks += [(remark, case.id) for remark in _remarks(recording, case)]
        if problem := case.outcome.error or (case.outcome.expected and _off_reference(recording, case)):
            errors.append(f"error  {case.id}\n  {case.call.source}  {case.call.code}\n  {problem}")
    return remarks, errors


def _remarks(recording: Recording, case: Case) -> Iterator[str]:
    outcome = case.outcome
    yield from outcome.notes
    if outcome.skipped:
        yield f"skipped: {outcome.skipped}"
    if outcome.stable is False:
        yield f"{case.call.op} disagrees with itself from run to run, and is judged by tolerance"
    if outcome.references and recording.header.kind == "suite" and far_from_float64(recording, case):
        yield f"{case.call.op} is itself far from float64 here; `golden show` says how far"
    if outcome.fingerprint:
        yield from (f"{case.call.op} breaks a rule here: {rule}" for rule in broken_rules(outcome, recording.read))


def _off_reference(recording: Recording, case: Case) -> str | None:
    finding = off_its_reference(side_of(recording, case))
    return "\n  ".join([finding.reason, *finding.details]) if finding else None


def accepted_summary(taken: Sequence[str], dropped: Sequence[str], refused: Sequence[str], name: str) -> list[str]:
    groups = {"took": taken, "dropped": dropped, "left": refused}
    lines = [
        line for verb, cases in groups.items() for line in at_most([f"{verb:<8} {case}" for case in cases], _MOST_LINES)
    ]
    if refused:
        lines.append(f"{counted(len(refused), 'case')} had no result to take: an error or a skip is never accepted.")
    changed = f"Took {counted(len(taken), 'case')} into {name} and dropped {len(dropped):,}."
    return [*lines, changed if taken or dropped else f"Nothing to take, so {name} is untouched."]

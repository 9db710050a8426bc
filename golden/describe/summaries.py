"""What `golden record` and `golden accept` say of the file that they wrote."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct, field

from golden.judge.accuracy import far_from_float64, off_its_reference
from golden.judge.policy import is_unjudged_arithmetic
from golden.judge.random import broken_rules
from golden.judge.rules.suggest import PASTE_TITLE, rules_for_skips
from golden.judge.tensor import side_of
from golden.model.records import Case, Way
from golden.store.light import is_batch
from golden.store.reader import Recording
from golden.store.recording_set import RecordingSet
from golden.support.parallel import in_chunks
from golden.support.wording import at_most, counted, repeats_text

_MOST_LINES = 20


class Summary(Struct):
    """What to say about a new recording."""

    errors: list[str] = field(default_factory=list)  # what makes it unfit to be a golden
    remarks: list[str] = field(default_factory=list)
    rules: list[str] = field(default_factory=list)  # what a replay needs in golden.toml, to pass its skipped cases
    totals: list[str] = field(default_factory=list)

    @property
    def lines(self) -> list[str]:
        return [*self.remarks, *self.rules, *self.errors, *self.totals]


def recorded_summary(path: Path, jobs: int = 1) -> Summary:
    remarks: dict[str, list[str]] = {}  # each with the ids of its cases
    errors: list[str] = []
    skips: list[tuple[str, str]] = []
    with RecordingSet(path, may_be_light=True) as recordings:
        for recording in recordings.values():
            for seen in in_chunks(_looked_over, [recording], range(len(recording)), len(recording), jobs):
                errors += seen.errors
                skips += seen.skips
                for remark, case_id in seen.remarks:
                    remarks.setdefault(remark, []).append(case_id)
        repeats = sum(recording.header.repeats for recording in recordings.values() if len(recording))
        notes = dict.fromkeys(note for recording in recordings.values() for note in recording.header.notes)
        main, *members = map(_total, recordings.values())
        incomplete = recordings.main.header.incomplete
    commonest = sorted(remarks.items(), key=lambda item: -len(item[1]))
    summary = Summary(errors=at_most(errors, _MOST_LINES), totals=[*members, main])
    summary.remarks += at_most(
        [f"{counted(len(ids), 'case')}: {text} ({ids[0]})" for text, ids in commonest], _MOST_LINES
    )
    if repeats:
        summary.remarks.append(f"Left out on purpose: {repeats_text(repeats)}")
    summary.remarks += [f"Note: {note}" for note in notes]
    if skips:
        summary.rules = [f"{PASTE_TITLE}:", *(f"  {line}" for line in rules_for_skips(skips))]
    if incomplete:
        summary.errors.append(f"The recording is incomplete: {incomplete}.")
    return summary


def _total(recording: Recording) -> str:
    header, path = recording.header, recording.path
    if not len(recording):
        return f"{path} lists them."
    is_emulated = any("emulated" in found.hardware for found in header.environments.values())
    device = f"emulated {header.device}" if is_emulated else header.device
    what = counted(len(recording), "case")
    if header.way is Way.LIGHT:
        what = f"sketches of {counted(len({case.call.step for case in recording if is_batch(case)}), 'step')}"
    return f"Recorded {what} on {device} into {path} ({path.stat().st_size / 1e6:,.1f} MB)."


class _Seen(NamedTuple):
    remarks: list[tuple[str, str]]  # each with its case's id
    errors: list[str]
    skips: list[tuple[str, str]]  # the op and the reason of each that would fail a replay


def _looked_over(recording: Recording, positions: Sequence[int]) -> _Seen:
    seen = _Seen([], [], [])
    for case in map(recording.case, positions):
        seen.remarks.extend((remark, case.id) for remark in _remarks(recording, case))
        if problem := case.outcome.error or (case.outcome.expected and _off_reference(recording, case)):
            seen.errors.append(f"error  {case.id}\n  {case.call.source}  {case.call.code}\n  {problem}")
        if case.outcome.skipped and is_unjudged_arithmetic(recording.header, case.call):
            seen.skips.append((case.call.op, case.outcome.skipped))
    return seen


def _remarks(recording: Recording, case: Case) -> Iterator[str]:
    outcome = case.outcome
    yield from outcome.notes
    if outcome.skipped:
        yield f"skipped: {outcome.skipped}"
    if outcome.stable is False:
        yield f"{case.call.op} disagrees with itself from run to run, and is judged by tolerance"
    if outcome.references and recording.header.kind == "suite" and far_from_float64(side_of(recording, case)):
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

"""Pairs the cases of two recordings by id and judges each pair. A replay's report comes from here too."""

from collections.abc import Generator, Iterator, Sequence
from functools import partial

from msgspec import Struct, field

from golden.judge.accuracy import off_its_reference
from golden.judge.case import badness, differ_only_in_elements, inputs_differ, judge
from golden.judge.finding import Finding
from golden.judge.levels import Level
from golden.judge.policy import Policy
from golden.judge.random import broken_rules
from golden.judge.result import Result
from golden.judge.rules.apply import RuleBook
from golden.judge.rules.load import Rule, Rules
from golden.judge.symptom import Symptom
from golden.judge.tensor import Side, side_of
from golden.model.records import Header, Verdict
from golden.ops.lookup import spec_of
from golden.store.reader import Recording
from golden.store.source import IndexedSource
from golden.support.parallel import in_chunks
from golden.support.progress import progress
from golden.support.selection import matcher

FALSE_ALARM_BUDGET = 1e-6

# It stands for a case whose elements are left to the judge of drift, and it fails until that has spoken.
UNREAD = Finding(Verdict.DIFFERENT, "its inputs had drifted, and so have its results", symptom=Symptom.VALUES)
_ROUNDING = Finding(Verdict.EQUIVALENT, symptom=Symptom.ROUNDING)

Pairing = tuple[str, int | None, int | None]  # an id, and its position on either side


class Judging(Struct, frozen=True):
    selection: str | None = None
    policy: Policy = Policy.DEFAULT
    rules: Rules = field(default_factory=Rules)
    budget: float = FALSE_ALARM_BUDGET
    jobs: int = 1
    pictures: bool = False
    accuracy: Level | None = None
    leaves_drift: bool = False  # whether a case may come out as `UNREAD`


class Judgement(Struct):
    results: list[Result]  # in the order of the first recording
    remarks: list[str]
    stale_rules: list[str]  # known differences that now pass
    unmatched_rules: list[str]  # those for this device that cover no case of the whole recording


class Batch(Struct):
    """The results for a run of pairs, with what they add to the report as a whole."""

    results: list[Result] = field(default_factory=list)
    notes: dict[str, tuple[str, int]] = field(default_factory=dict)  # each with its first case and its count
    covered: set[Rule] = field(default_factory=set)
    needed: set[Rule] = field(default_factory=set)

    def note(self, text: str, case_id: str, count: int = 1) -> None:
        first, before = self.notes.get(text, (case_id, 0))
        self.notes[text] = first, before + count

    def absorb(self, other: "Batch") -> None:
        self.results += other.results
        self.covered |= other.covered
        self.needed |= other.needed
        for text, (case_id, count) in other.notes.items():
            self.note(text, case_id, count)

    def judgement(self, judging: Judging, replayed: Header, *, is_whole: bool) -> Judgement:
        """Once it holds all the results. `is_whole` says that no shard left a case out."""
        remarks = [
            f"{text} ({first} and {count - 1:,} more)" if count > 1 else f"{text} ({first})"
            for text, (first, count) in self.notes.items()
        ]
        stale = [str(rule) for rule in judging.rules.known if rule in self.covered - self.needed]
        unmatched = _unmatched(judging.rules, self.covered, replayed) if is_whole and not judging.selection else []
        return Judgement(self.results, remarks, stale, unmatched)


def _pairs(ours: Sequence[str], theirs: Sequence[str]) -> Iterator[Pairing]:
    if ours == theirs:
        yield from ((case_id, position, position) for position, case_id in enumerate(ours))
        return
    unpaired = {case_id: position for position, case_id in enumerate(theirs)}
    yield from ((case_id, position, unpaired.pop(case_id, None)) for position, case_id in enumerate(ours))
    yield from ((case_id, None, position) for case_id, position in unpaired.items())


def is_replay_of(recorded: Recording, replayed: IndexedSource) -> bool:
    origin = replayed.header.origin
    return origin is not None and origin.digest in (recorded.digest, *recorded.header.ancestors)


def judge_recordings(
    recorded: Recording, replayed: IndexedSource, judging: Judging, among: Sequence[int] | None = None
) -> Judgement:
    """Judge each selected case. `among` are the positions that a replay ran, where it left others out."""
    matches, whole = matcher(judging.selection), Batch()
    if among is None:
        pairs = (pair for pair in _pairs(recorded.ids, replayed.ids) if matches(pair[0]))
    else:
        chosen = _pairs([recorded.ids[position] for position in among], replayed.ids)
        pairs = ((case_id, None if ours is None else among[ours], theirs) for case_id, ours, theirs in chosen)
    total = len(recorded) if among is None else len(among)
    with progress("Comparing", total) as advance:
        for batch in in_chunks(partial(_judge_pairs, judging), [recorded, replayed], pairs, total, judging.jobs):
            whole.absorb(batch)
            advance(len(batch.results))
    return whole.judgement(judging, replayed.header, is_whole=total == len(recorded))


def judge_again(
    recorded: Recording, replayed: IndexedSource, judging: Judging, ids: Sequence[str]
) -> Generator[Result, None, None]:
    """The results of some cases that both recordings have, each judged as it is asked for."""
    pairs = ((case_id, recorded.positions[case_id], replayed.positions[case_id]) for case_id in ids)
    with progress("Comparing", len(ids)) as advance:
        for batch in in_chunks(partial(_judge_pairs, judging), [recorded, replayed], pairs, len(ids), judging.jobs):
            yield from batch.results
            advance(len(batch.results))


def _unmatched(rules: Rules, covered: set[Rule], replayed: Header) -> list[str]:
    return [
        str(rule)
        for rule in (*rules.tolerance, *rules.known)
        if rule not in covered and any(map(rule.is_for, replayed.environments.values()))
    ]


class PairJudge:
    """Gives the two sides of a case their result: the finding, and what the policy and the rules make of it."""

    def __init__(self, judging: Judging, recorded: Recording, replayed: IndexedSource) -> None:
        # Shared among all of the golden's random cases, so that no selection changes a verdict.
        self._alpha = judging.budget / max(recorded.header.random_cases, 1)
        self._policy, self._accuracy, self._header = judging.policy, judging.accuracy, recorded.header
        self._is_replay = is_replay_of(recorded, replayed)
        self._leaves_drift = judging.leaves_drift
        self.rules = RuleBook(judging.rules, self._alpha)

    def result(self, case_id: str, before: Side, after: Side) -> Result:
        same = (before.outcome.tensors, before.outcome.returned) == (after.outcome.tensors, after.outcome.returned)
        drifted = not self._is_replay and not same and inputs_differ(before.call, after.call)
        if drifted and self._can_wait(case_id, before, after):
            return Result.of(case_id, before.call, UNREAD, failed=True, drifted=True)
        finding = judge(before, after, alpha=self._alpha, drifted=drifted)
        if self._accuracy:
            finding = self._accuracy.applied(finding, after)
        if off := off_its_reference(after):
            finding = min(off, finding, key=badness)
        failed, excuse = self._policy.fails(finding, before, after, self._header), ""
        if not off:
            exact = self._policy is Policy.EXACT
            finding, failed, excuse = self.rules.apply(case_id, finding, failed, before, after, exact=exact)
        return Result.of(case_id, before.call, finding, failed=failed, drifted=drifted, excuse=excuse)

    def _can_wait(self, case_id: str, before: Side, after: Side) -> bool:
        """Whether the case passes if the drift explains it, whatever its elements are."""
        return (
            self._leaves_drift
            and not (after.outcome.expected or spec_of(before.call).ambiguity)  # which have judges of their own
            and not self._policy.fails(_ROUNDING, before, after, self._header)
            and not self.rules.covers(case_id, before, after)
            and differ_only_in_elements(before, after)
        )


def _judge_pairs(judging: Judging, recorded: Recording, replayed: IndexedSource, pairs: list[Pairing]) -> Batch:
    pair_judge = PairJudge(judging, recorded, replayed)
    batch = Batch(covered=pair_judge.rules.covered, needed=pair_judge.rules.needed)
    for case_id, ours, theirs in pairs:
        if ours is None or theirs is None:
            holder, position = (replayed, theirs) if ours is None else (recorded, ours)
            assert position is not None
            finding = Finding(Verdict.NEW if ours is None else Verdict.MISSING, f"it is only in {holder.name}")
            batch.results.append(Result.of(case_id, holder.case(position).call, finding, failed=True))
            continue
        before, after = side_of(recorded, recorded.case(ours)), side_of(replayed, replayed.case(theirs))
        batch.results.append(pair_judge.result(case_id, before, after))
        for note in _notes(before, after):
            batch.note(note, case_id)
    return batch


def _notes(before: Side, after: Side) -> list[str]:
    notes = [f"In the second recording, {note}" for note in after.outcome.notes]
    if before.outcome.fingerprint:
        notes += [
            f"The first recording itself breaks a rule: {rule}"
            for rule in broken_rules(before.outcome, before.source.read)
        ]
    return notes

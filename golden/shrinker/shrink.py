"""From a failing case to the smallest call that fails alike, with what that failure needs."""

import dataclasses
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass

from golden.errors import GoldenError
from golden.judge.case import judge
from golden.judge.finding import Finding
from golden.judge.policy import Policy
from golden.judge.recordings import FALSE_ALARM_BUDGET
from golden.judge.tensor import Side, side_of
from golden.model.records import Case, Verdict
from golden.shrinker import edits, graphs, sizes, values
from golden.shrinker.draft import Draft
from golden.shrinker.oracles import WRONG, Checks, Oracle, PlainCpu, Recorded, Trial
from golden.shrinker.search import OutOfTime, Search
from golden.shrinker.workers import Worker
from golden.store.reader import Recording


@dataclass(frozen=True)
class Workers:
    tested: Worker  # replays on the stack under test
    checking: Worker  # checks there
    trusted: Worker  # records on the CPU, with no import and no compiler
    is_plain: bool  # whether the stack under test has the trusted one's kernels
    backend: str | None  # that the first two use, whatever a call names

    def start_for(self, case: Case) -> None:
        """Have those that it is sure to need import torch at once."""
        self.tested.start()
        (self.checking if self.is_plain and not case.call.graph else self.trusted).start()


@dataclass
class Shrinking:
    """A search that has ended."""

    oracle: Oracle
    first: Trial
    search: Search
    is_disputed: bool  # whether an oracle passed the stack under test, and so sides against the recording
    needs: list[str] = dataclasses.field(default_factory=list)
    is_finished: bool = False  # False where its time ran out

    @property
    def has_answer(self) -> bool:
        return _is_answer(self.search.best.expected)


def _is_answer(side: Side) -> bool:
    """A check has no right answer for a sampler, or for a call that no oracle can make."""
    return not (side.outcome.error or (side.environment.is_oracle and side.call.random))


def shrink_case(
    recording: Recording, case: Case, workers: Workers, seconds: float, on_trial: Callable[[], None] = lambda: None
) -> Shrinking:
    oracle, first, is_disputed = _oracle_for(recording, case, workers)
    found = Shrinking(oracle, first, Search(oracle, first, seconds, on_trial), is_disputed)
    with suppress(OutOfTime):
        _reduce(found.search, found.needs, workers.backend)
        found.is_finished = True
    return found


def _reduce(search: Search, needs: list[str], chosen_backend: str | None) -> None:
    is_graph = search.draft.outline.graph is not None
    edits.lighten(search)
    if is_graph:
        graphs.reduce_graph(search)
    sizes.cap_sizes(search)
    values.replace_all_values(search)
    before = None
    while search.best is not before:
        before = search.best
        needs[:] = edits.simplify(search, graphs.graph_edits) if is_graph else []
        if is_graph and not chosen_backend:
            needs += edits.simplify(search, graphs.backend_edits)
        sizes.cut_sizes(search)
        needs += edits.simplify(search, edits.call_edits)
        values.replace_values(search)
        if is_graph:
            graphs.reduce_graph(search)
    needs += (needed := values.needed_values(search))
    if search.draft.operands and not needed and not search.draft.private_count:
        search.spared["its values"] = None
    needs += sizes.needed_sizes(search)


def _oracle_for(recording: Recording, case: Case, workers: Workers) -> tuple[Oracle, Trial, bool]:
    """The first that shows the failure and agrees with the recording, its trial, and whether another passed it."""
    recorded = side_of(recording, case)
    if case.outcome.skipped:
        raise GoldenError(f"{case.id} was skipped ({case.outcome.skipped}), so there is no call to shrink.")
    workers.start_for(case)
    replayed = workers.tested.run(case, recording).side
    finding = judge(recorded, replayed, alpha=FALSE_ALARM_BUDGET / max(recording.header.random_cases, 1))
    if finding.verdict is Verdict.SKIPPED:
        raise GoldenError(f"{case.id} is skipped here ({finding.reason}). Check --device and --import.")
    fails, draft = Policy.DEFAULT.fails(finding, recorded, replayed, recording.header), Draft.of(case.call, recording)
    lacks_answer = not _is_answer(recorded)
    if fails or lacks_answer:
        is_disputed = False
        for oracle in _oracles(recorded, workers):
            trial = oracle.trial(draft)
            if trial and _shows(trial, finding) and (lacks_answer or _agrees(recorded, trial, finding)):
                return oracle, trial, is_disputed
            is_disputed |= trial is not None and trial.finding.verdict not in WRONG
    else:  # the recording may hold the fault itself
        oracle = Checks(recorded, workers.tested, workers.checking)
        if (trial := oracle.trial(draft)) and trial.finding.verdict in WRONG:
            return oracle, trial, False
    raise GoldenError(
        f"{case.id} does not fail here, so there is nothing to shrink. "
        "Give the --device and --import that it failed with."
    )


def _oracles(recorded: Side, workers: Workers) -> Iterator[Oracle]:
    if recorded.call.graph or not workers.is_plain:
        yield PlainCpu(recorded, workers.tested, workers.trusted)
    yield Checks(recorded, workers.tested, workers.checking)
    yield Recorded(recorded, workers.tested)


def _shows(trial: Trial, failure: Finding) -> bool:
    return trial.finding.verdict in WRONG or trial.finding.verdict is failure.verdict is Verdict.EQUIVALENT


def _agrees(recorded: Side, trial: Trial, failure: Finding) -> bool:
    """Where only bits changed, the oracle must have the recorded ones. A crash needs no answer."""
    expected = trial.expected
    if expected.outcome.error:
        return failure.verdict is Verdict.ERROR
    if (expected.call.args, expected.call.kwargs) != (recorded.call.args, recorded.call.kwargs):  # a check's other form
        return False
    verdict = judge(recorded, expected, alpha=FALSE_ALARM_BUDGET).verdict
    return verdict is Verdict.IDENTICAL or (verdict is Verdict.EQUIVALENT and trial.finding.verdict in WRONG)

"""Where an edited call gets its right answer, which the stack under test is then held to."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from msgspec.structs import replace

from golden.judge.accuracy import far_from_float64
from golden.judge.case import judge
from golden.judge.check import oracles_for
from golden.judge.finding import Finding
from golden.judge.recordings import FALSE_ALARM_BUDGET
from golden.judge.tensor import Side
from golden.model.records import Call, Case, Compiler, Outcome, Verdict
from golden.model.surroundings import PAGE
from golden.ops.effects import reaches_outside
from golden.ops.graphs import EAGER
from golden.shrinker.draft import Draft
from golden.shrinker.recorded import recorded_answer
from golden.shrinker.workers import Worker
from golden.store.memory import MemoryStore

TRIAL_ID = "shrunk"
_LARGE = 1 << 18  # elements of the arguments
_GROSS = 100  # tolerances
WRONG = (Verdict.ERROR, Verdict.DIFFERENT)


@dataclass(frozen=True)
class Trial:
    draft: Draft
    expected: Side
    found: Side
    finding: Finding


class Oracle(ABC):
    words: str  # completes "The right answer comes from"

    def __init__(self, recorded: Side, tested: Worker) -> None:
        """`tested` replays cases on the stack under test."""
        self._recorded, self._tested = recorded, tested
        self._own = tested  # makes the runs that are not judged

    @abstractmethod
    def trial(self, draft: Draft) -> Trial | None:
        """None where it has no answer, as for a call that the op refuses."""

    def is_defined(self, trial: Trial) -> bool:
        """Whether the call keeps to its arguments' elements. Some ops take sizes that do not fit, and read beyond."""
        plain = self._own_run(trial)
        call = trial.expected.call
        if call.random or not plain.outcome.tensors or reaches_outside(call):
            return True
        tensors = tuple(replace(tensor, trail=PAGE) if tensor.size else tensor for tensor in call.tensors)
        guarded = replace(call, tensors=tensors, referenced=False)
        there = self._own.run(self._case(guarded, plain.outcome), plain.source).side
        return judge(plain, there).verdict not in WRONG

    def _own_run(self, trial: Trial) -> Side:
        """That of the worker `_own`."""
        return trial.found

    def _case(self, call: Call, outcome: Outcome) -> Case:
        """A worker tells by the environment whether a call ran beside its program's device."""
        return Case(TRIAL_ID, call, replace(outcome, environment=self._recorded.outcome.environment))

    def _replayed(self, draft: Draft, expected: Side) -> Trial:
        found = self._tested.run(self._case(expected.call, expected.outcome), expected.source).side
        return Trial(draft, expected, found, judge(expected, found, alpha=FALSE_ALARM_BUDGET))

    def forward(self, draft: Draft) -> Side:
        """Its forward pass alone, with nothing compiled."""
        store = MemoryStore()
        call = replace(draft.with_passes({}).call(store), referenced=False, random=False, compiler=Compiler(EAGER))
        return self._own.run(Case(TRIAL_ID, call), store).side

    def _fitted(self, draft: Draft) -> Draft:
        """The draft with cotangents in the shapes that its results now have."""
        results = self.forward(draft).outcome.tensors if draft.outline.backward else None
        return draft.fitted(results) if results else draft


class PlainCpu(Oracle):
    words = "the CPU, in a process with no import and no compiler"

    def __init__(self, recorded: Side, tested: Worker, trusted: Worker) -> None:
        """`trusted` records cases."""
        super().__init__(recorded, tested)
        self._trusted = self._own = trusted
        self._has_been_gross = False

    def trial(self, draft: Draft) -> Trial | None:
        draft = self._fitted(draft)
        if draft.size > _LARGE and not draft.outline.random and not draft.outline.graph:
            rough = self._without_float64(draft)
            if rough is None or self._settles(rough.finding):
                return rough
        expected = self._answer(draft)
        return self._replayed(draft, expected) if expected else None

    def _without_float64(self, draft: Draft) -> Trial | None:
        """Nearly all of a large trial's cost is that of its float64 result."""
        if (expected := self._answer(draft.changed(referenced=False))) is None:
            return None
        found = self._tested.run(Case(TRIAL_ID, expected.call), expected.source).side
        return Trial(draft, expected, found, judge(expected, found))

    def _settles(self, finding: Finding) -> bool:
        """Whether float64 could add nothing. Once the fault has shown as gross, what is close to right is right."""
        is_gross = finding.verdict is Verdict.ERROR or finding.severity > _GROSS
        self._has_been_gross |= is_gross
        is_close = finding.verdict is Verdict.EQUIVALENT and self._has_been_gross
        return is_gross or is_close or finding.verdict is Verdict.IDENTICAL

    def _answer(self, draft: Draft) -> Side | None:
        store = MemoryStore()
        call = draft.call(store)
        answer = self._trusted.run(self._case(replace(call, random=False), Outcome()), store).side
        outcome, raised = answer.outcome, self._recorded.outcome.raised
        if outcome.error or outcome.skipped or (outcome.raised and not raised):
            return None
        return self._on_recorded_device(replace(answer, call=replace(call, random=answer.call.random)))

    def is_defined(self, trial: Trial) -> bool:
        """A read beyond a copy that the op has made shows only against float64."""
        return not far_from_float64(trial.expected) and super().is_defined(trial)

    def _own_run(self, trial: Trial) -> Side:
        return trial.expected

    def _on_recorded_device(self, expected: Side) -> Side:
        """The call keeps its devices and formats, so its results must lie where the recorded ones did."""
        kind, known = self._recorded.environment.device, self._recorded.outcome.tensors
        if kind == "cpu":
            return expected
        tensors = {
            label: replace(tensor, device=known[label].device if label in known else kind)
            for label, tensor in expected.outcome.tensors.items()
        }
        cpu = expected.environment
        environment = replace(cpu, device=kind, hardware=f"{cpu.hardware}, standing in for {kind}")
        return Side(expected.source, expected.call, replace(expected.outcome, tensors=tensors), environment)


class Checks(Oracle):
    words = "the oracles of golden check"

    def __init__(self, recorded: Side, tested: Worker, checking: Worker) -> None:
        super().__init__(recorded, tested)
        self._checking = checking

    def trial(self, draft: Draft) -> Trial | None:
        draft, store = self._fitted(draft), MemoryStore()
        call = replace(draft.call(store), raises=self._recorded.call.raises, random=False)
        run = self._checking.run(self._case(call, Outcome()), store)
        found = run.side
        finding = run.checked.result.finding if run.checked else judge(found, found)
        if finding.verdict is Verdict.SKIPPED:
            return None
        outcome = run.checked and run.checked.expected
        if not outcome or outcome == Outcome():
            outcome = Outcome(error=finding.reason or None)
        return Trial(draft, Side(found.source, found.call, outcome, oracles_for(found.environment)), found, finding)


class Recorded(Oracle):
    words = "the recording, since no oracle agrees with it"

    def trial(self, draft: Draft) -> Trial | None:
        store = MemoryStore(self._recorded.source)
        expected = recorded_answer(self._recorded, draft, store)
        return self._replayed(draft, expected) if expected else None

    def is_defined(self, trial: Trial) -> bool:
        return True

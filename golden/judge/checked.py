"""The cases that workers have checked, read from their journals as the two sides of a comparison."""

import copy
from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from golden.judge.case import judge
from golden.judge.check import Checked, oracles_for
from golden.judge.recordings import Batch, Judgement, Judging
from golden.judge.result import Result
from golden.judge.tensor import side_of
from golden.model.records import Case, Header, Outcome, Verdict
from golden.store.journal import Journals
from golden.store.source import IndexedSource

_ORACLES = "oracles-"  # starts the key of each environment of the expected side


class CheckedCases(IndexedSource):
    """As the device ran them. A case that passed has no tensors."""

    def __init__(self, journals: Journals, header: Header) -> None:
        self._journals, self.header = journals, header
        self.name, self.fallback = header.title, journals.fallback
        self.blobs, self.deltas = journals.blobs, journals.deltas
        self.checked = [self._checked(number) for number in journals.numbers.tolist()]
        self.ids = [each.result.id for each in self.checked]

    def _checked(self, number: int) -> Checked:
        if attached := self._journals.attached(number):
            return Checked.from_bytes(attached)
        case = self._journals.numbered(number)  # it ended its worker, or made no sense
        side = side_of(self, case)
        return Checked(Result.of(case.id, case.call, judge(side, side), failed=True), case.outcome)

    def judgement(self, judging: Judging, *, is_whole: bool) -> Judgement:
        rules = {str(rule): rule for rule in (*judging.rules.tolerance, *judging.rules.known)}
        batch = Batch([each.result for each in self.checked])
        for each in self.checked:
            batch.covered.update(rules[text] for text in each.covered)
            batch.needed.update(rules[text] for text in each.needed)
            for note in each.notes:
                batch.note(note, each.result.id)
        return batch.judgement(judging, self.header, is_whole=is_whole)

    def case(self, position: int) -> Case:
        return self._journals.case(position)

    def reopened(self) -> "CheckedCases":
        other = copy.copy(self)
        other._journals = self._journals.reopened()
        return other

    def _fetch(self, place: int, length: int, start: int, into: np.ndarray) -> None:
        self._journals._fetch(place, length, start, into)


class ExpectedCases(CheckedCases):
    """The same cases, each failure with the outcome that its oracle expects."""

    def __init__(self, found: CheckedCases) -> None:
        vars(self).update(vars(found))
        environments = {_ORACLES + key: oracles_for(each) for key, each in found.header.environments.items()}
        self.header = replace(found.header, environments=environments)

    def case(self, position: int) -> Case:
        case, checked = super().case(position), self.checked[position]
        expected = checked.expected or Outcome()
        if expected == Outcome():  # no oracle has an answer
            expected = Outcome(error=checked.result.reason or None)
        return replace(case, outcome=replace(expected, environment=_ORACLES + case.outcome.environment))

    def failures(self) -> Iterator[Case]:
        """Those that ran and failed."""
        for position, checked in enumerate(self.checked):
            if checked.result.failed and checked.result.verdict is not Verdict.SKIPPED:
                yield self.case(position)

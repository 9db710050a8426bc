"""The smallest failing call so far, and the test of whether another fails in the same way."""

import math
import re
import time
from collections.abc import Callable
from enum import Enum, auto

import msgspec
import numpy as np

from golden.judge.symptom import Symptom
from golden.model.records import Call, Case, Verdict
from golden.ops.indexing import indices
from golden.ops.shapes import sizes_agree
from golden.shrinker.draft import Draft
from golden.shrinker.oracles import TRIAL_ID, Oracle, Trial
from golden.store.validation import Invalid, check_case

_CLEAR = 2.0  # tolerances. A call that barely fails would pass on the next machine.
_NUMBERS = re.compile(r"0x[0-9a-f]+|[-\d][-\d., ]*")


class Answer(Enum):
    FAILS = auto()  # in the same way
    PASSES = auto()
    UNKNOWN = auto()  # The op refuses the call, or it has no right answer, or it fails in another way.


class OutOfTime(Exception):
    pass


def _symptom(trial: Trial) -> tuple[object, ...]:
    """What must stay as it is. Messages may name other sizes."""
    call, symptom = trial.expected.call, trial.finding.symptom
    # An edited call holds all of an indexed write's destination, and later nodes may make a NaN of any wrong value.
    if (symptom is Symptom.STRAY_WRITE and any(tensor.untouched for tensor in call.tensors)) or (
        symptom is Symptom.NONFINITE and call.graph
    ):
        symptom = Symptom.VALUES
    texts = [trial.found.outcome.error or ""]
    for raised in filter(None, (trial.expected.outcome.raised, trial.found.outcome.raised)):
        texts += raised.type, raised.message
    return trial.finding.verdict, symptom, *(_NUMBERS.sub("", text.partition("\n")[0]) for text in texts)


def _is_in_gradient(trial: Trial) -> bool:
    return bool(trial.finding.label and trial.finding.label.is_gradient)


def _is_storable(call: Call) -> bool:
    try:
        check_case(Case(TRIAL_ID, call))
    except Invalid:
        return False
    return True


def _may_write_twice(draft: Draft, call: Call) -> bool:
    """Whether an edit made indices that name a place twice, so that correct kernels could disagree."""
    written_through = (draft.operands[key] for key, index in indices(call).items() if index.order != "uniform")
    return any(
        not each.is_recorded and each.bits.dtype.kind == "i" and len(np.unique(each.bits)) < each.size
        for each in written_through
    )


class Search:
    def __init__(self, oracle: Oracle, first: Trial, seconds: float, on_trial: Callable[[], None]) -> None:
        self.best, self.trials = first, 0
        self.spared: dict[str, None] = {}  # what the failure turned out not to need, in order
        self.oracle, self._on_trial, self._deadline = oracle, on_trial, time.monotonic() + seconds
        self._symptom, self._answers = _symptom(first), dict[bytes, Answer]()
        self._was_defined, self._sizes_agreed = oracle.is_defined(first), sizes_agree(first.expected.call)
        severity = first.finding.severity if first.finding.symptom is Symptom.VALUES else 0
        self._least_severity = min(_CLEAR, math.sqrt(severity)) if 1 < severity < math.inf else -math.inf

    @property
    def draft(self) -> Draft:
        return self.best.draft

    def probe(self, draft: Draft) -> Answer:
        """Try a call, and keep the best one as it is."""
        return self._try(draft)[0]

    def attempt(self, draft: Draft, spared: str = "") -> Answer:
        """Try a simpler call, which becomes the best one if it fails. It then shows that `spared` is not needed."""
        answer, trial = self._try(draft)
        if trial and answer is Answer.FAILS:
            self.best = trial
            if spared:
                self.spared[spared] = None
        return answer

    def adopts(self, draft: Draft, spared: str = "") -> bool:
        return self.attempt(draft, spared) is Answer.FAILS

    def _try(self, draft: Draft) -> tuple[Answer, Trial | None]:
        call = draft.call(None)
        key = msgspec.json.encode(call)
        if key in self._answers:
            return self._answers[key], None
        if not _is_storable(call) or _may_write_twice(draft, call) or (self._sizes_agreed and not sizes_agree(call)):
            return Answer.UNKNOWN, None
        if time.monotonic() > self._deadline:
            raise OutOfTime
        trial = self.oracle.trial(draft)
        self.trials += 1
        self._on_trial()
        answer = self._answer(trial) if trial else Answer.UNKNOWN
        if answer is not Answer.FAILS:  # which needs its trial too
            self._answers[key] = answer
        return answer, trial

    def _answer(self, trial: Trial) -> Answer:
        # A wrong gradient may come from a wrong output, which is the simpler failure.
        if _symptom(trial) == self._symptom and (_is_in_gradient(self.best) or not _is_in_gradient(trial)):
            is_clear = trial.finding.severity >= self._least_severity
            is_sound = is_clear and (not self._was_defined or self.oracle.is_defined(trial))
            return Answer.FAILS if is_sound else Answer.UNKNOWN
        return Answer.PASSES if trial.finding.verdict in (Verdict.IDENTICAL, Verdict.EQUIVALENT) else Answer.UNKNOWN

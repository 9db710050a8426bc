"""The smallest failing call so far, and the test of whether another fails in the same way."""

import math
import re
import time
from collections.abc import Callable
from enum import Enum, auto

import msgspec

from golden.judge.symptom import Symptom
from golden.model.records import Case, Verdict
from golden.shrinker.draft import Draft
from golden.shrinker.oracles import TRIAL_ID, Oracle, Trial
from golden.store.blobs import Bytes, digest_of
from golden.store.validation import Invalid, check_case

_CLEAR = 2.0  # tolerances. A call that barely fails would pass on the next machine.
_NUMBERS = re.compile(r"0x[0-9a-f]+|[-\d][-\d., ]*")


class Answer(Enum):
    FAILS = auto()  # in the same way
    PASSES = auto()
    UNKNOWN = auto()  # The op refuses the call, or it has no right answer, or it fails in another way.


class OutOfTime(Exception):
    pass


def symptom_of(trial: Trial) -> tuple[object, ...]:
    """What must stay as it is. Messages may name other sizes."""
    finding, symptom = trial.finding, trial.finding.symptom
    if symptom is Symptom.STRAY_WRITE and any(tensor.untouched for tensor in trial.expected.call.tensors):
        symptom = Symptom.VALUES  # as it shows in an edited call, which holds all of its destination
    messages = [
        _NUMBERS.sub("", text.partition("\n")[0])
        for outcome in (trial.expected.outcome, trial.found.outcome)
        for text in ([outcome.raised.type, outcome.raised.message] if outcome.raised else [])
    ]
    error = _NUMBERS.sub("", (trial.found.outcome.error or "").partition("\n")[0])
    return finding.verdict, symptom, bool(finding.label and finding.label.is_gradient), error, *messages


class _Digests:
    """A sink that keeps nothing."""

    def put(self, raw: Bytes, digest: str | None = None) -> str:
        return digest or digest_of(raw)

    def note(self, text: str) -> None:
        pass


class Search:
    def __init__(self, oracle: Oracle, first: Trial, seconds: float, on_trial: Callable[[], None]) -> None:
        self.best, self.trials = first, 0
        self.spared: dict[str, None] = {}  # what the failure turned out not to need, in order
        self._oracle, self._on_trial, self._deadline = oracle, on_trial, time.monotonic() + seconds
        self._symptom, self._answers = symptom_of(first), dict[bytes, Answer]()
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
        call = draft.call(_Digests())
        key = msgspec.json.encode(call)
        if key in self._answers:
            return self._answers[key], None
        try:
            check_case(Case(TRIAL_ID, call))
        except Invalid:
            return Answer.UNKNOWN, None
        if time.monotonic() > self._deadline:
            raise OutOfTime
        trial = self._oracle.trial(draft)
        self.trials += 1
        self._on_trial()
        answer = self._answer(trial) if trial else Answer.UNKNOWN
        if answer is not Answer.FAILS:  # which needs its trial too
            self._answers[key] = answer
        return answer, trial

    def _answer(self, trial: Trial) -> Answer:
        if symptom_of(trial) == self._symptom:
            return Answer.FAILS if trial.finding.severity >= self._least_severity else Answer.UNKNOWN
        return Answer.PASSES if trial.finding.verdict in (Verdict.IDENTICAL, Verdict.EQUIVALENT) else Answer.UNKNOWN

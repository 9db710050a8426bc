"""One case's finding, with what the policy and the rules made of it."""

import sys
from typing import NamedTuple

from golden.judge.finding import Finding
from golden.judge.symptom import Symptom
from golden.model.records import IN_BACKWARD, Call, Record, Verdict
from golden.model.text import call_text, main_dtype
from golden.support.wording import one_line
from golden.trials import Oracle


class FailureKey(NamedTuple):
    """What the failures of one group share."""

    verdict: Verdict
    op: str  # empty for the ops that a device lacks, which form one group
    symptom: Symptom
    drifted: bool


class Result(Record, frozen=True):
    id: str
    op: str
    finding: Finding
    failed: bool = False
    drifted: bool = False  # its inputs already differed between two independent recordings
    module: str = ""
    call: str = ""  # kept only where it fails or is excused, since a report may hold a million cases that pass
    source: str = ""
    code: str = ""
    excuse: str = ""  # the reason of the rule that let a failing verdict pass
    member: str = ""  # the process, in a combined report
    dtype: str = ""  # the main one of its call
    oracle: Oracle = Oracle.NONE  # that judged it, under `check`
    step: int | None = None  # of its program; None where it stands for the calls of any number of steps
    has_backward: bool = False

    @classmethod
    def of(
        cls, case_id: str, call: Call, finding: Finding, *, failed: bool, drifted: bool = False, excuse: str = ""
    ) -> "Result":
        return cls(
            case_id,
            sys.intern(call.op),
            finding,
            failed,
            drifted,
            module=sys.intern(call.module),
            call=call_text(call) if failed or excuse else "",
            source=sys.intern(call.source),
            code=sys.intern(call.code),
            excuse=excuse,
            dtype=sys.intern(main_dtype(call)),
            step=call.step,
            has_backward=bool(call.backward),
        )

    @property
    def title(self) -> str:
        return one_line(f"{self.member}: {self.id}" if self.member else self.id)

    @property
    def failure_key(self) -> FailureKey:
        symptom = self.finding.symptom
        return FailureKey(
            self.finding.verdict, "" if symptom is Symptom.UNIMPLEMENTED else self.op, symptom, self.drifted
        )

    @property
    def fails_forward(self) -> bool:
        """Whether it fails in anything but its gradients."""
        labels = self.finding.labels
        in_forward = any(not label.is_gradient for label in labels) if labels else IN_BACKWARD not in self.reason
        return self.failed and in_forward

    @property
    def fails_backward(self) -> bool:
        return self.failed and (not self.fails_forward or any(label.is_gradient for label in self.finding.labels))

    @property
    def verdict(self) -> Verdict:
        return self.finding.verdict

    @property
    def reason(self) -> str:
        return self.finding.reason

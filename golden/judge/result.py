"""One case's finding, with what the policy and the rules made of it."""

import sys
from typing import NamedTuple

from golden.judge.finding import Finding
from golden.judge.symptom import Symptom
from golden.model.records import Call, Record, Verdict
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
    # These three are kept only where a person will look, since a report may hold a million cases that pass.
    call: str = ""
    source: str = ""
    code: str = ""
    excuse: str = ""  # the reason of the rule that let a failing verdict pass
    member: str = ""  # the process, in a combined report
    dtype: str = ""  # the main one of its call
    oracle: Oracle = Oracle.NONE  # that judged it, under `check`

    @classmethod
    def of(
        cls, case_id: str, call: Call, finding: Finding, *, failed: bool, drifted: bool = False, excuse: str = ""
    ) -> "Result":
        text, source, code = (call_text(call), call.source, call.code) if failed or excuse else ("", "", "")
        op, module, dtype = sys.intern(call.op), sys.intern(call.module), sys.intern(main_dtype(call))
        return cls(case_id, op, finding, failed, drifted, module, text, source, code, excuse, dtype=dtype)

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
    def verdict(self) -> Verdict:
        return self.finding.verdict

    @property
    def reason(self) -> str:
        return self.finding.reason

"""A report holds plain data, so a machine without torch can make and read one."""

import sys
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property

from golden.judge.finding import Finding
from golden.judge.outcomes import badness
from golden.judge.policy import Policy
from golden.model import Call, Environment, Header, Record, Verdict
from golden.signature import call_text


class Result(Record, frozen=True):
    id: str
    op: str
    finding: Finding
    failed: bool = False
    drifted: bool = False  # its inputs already differed between two independent recordings
    module: str = ""
    # These three are kept only for a case that fails, since a report may hold a million that pass.
    call: str = ""
    source: str = ""
    code: str = ""

    @classmethod
    def of(cls, case_id: str, call: Call, finding: Finding, failed: bool, drifted: bool = False) -> "Result":
        where = (call_text(call), call.source, call.code) if failed else ()
        return cls(case_id, sys.intern(call.op), finding, failed, drifted, sys.intern(call.module), *where)

    @property
    def verdict(self) -> Verdict:
        return self.finding.verdict

    @property
    def reason(self) -> str:
        return self.finding.reason


@dataclass
class Side:
    name: str
    header: Header

    @property
    def environment(self) -> Environment:
        """That of the main device. After `accept` there can be several, and this is the newest."""
        ours = [found for found in self.header.environments.values() if found.device == self.header.device]
        return ours[-1] if ours else next(iter(self.header.environments.values()), Environment("unknown", "unknown"))


@dataclass
class Report:
    recorded: Side
    replayed: Side
    results: list[Result]  # in the order of the first recording
    policy: Policy
    selection: str | None = None
    is_replay: bool = False  # whether the second recording is a replay of the first
    remarks: list[str] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        return not self.failures and not self.problems

    @cached_property
    def failures(self) -> list[Result]:
        """Worst first, and last those whose inputs already differed."""
        return sorted(
            (result for result in self.results if result.failed),
            key=lambda result: (result.drifted, badness(result.finding)),
        )

    @cached_property
    def counts(self) -> dict[str, int]:
        counts = Counter(result.finding.verdict for result in self.results)
        return {verdict.value: counts[verdict] for verdict in reversed(Verdict)}

    @property
    def problems(self) -> list[str]:
        """What fails the run whatever the verdicts are."""
        reasons = {side.header.incomplete: side.name for side in (self.replayed, self.recorded)}
        return [f"{name} is incomplete: {reason}." for reason, name in reasons.items() if reason]

    @property
    def notes(self) -> list[str]:
        return list(dict.fromkeys([*self.recorded.header.notes, *self.replayed.header.notes, *self.remarks]))

    @property
    def policy_text(self) -> str:
        return self.policy.explain(self.recorded.environment.hardware == self.replayed.environment.hardware)

    @property
    def environment_changes(self) -> dict[str, tuple[str, str]]:
        before, after = (
            {"device": found.device, "hardware": found.hardware, **found.facts}
            for found in (self.recorded.environment, self.replayed.environment)
        )
        return {
            name: (before.get(name, "-"), after.get(name, "-"))
            for name in before | after
            if before.get(name) != after.get(name)
        }

    @property
    def first_divergence(self) -> Result | None:
        """Where two independent recordings of a program first part by more than rounding."""
        if self.is_replay or self.recorded.header.kind != "program":
            return None
        return next((result for result in self.results if result.verdict in (Verdict.DIFFERENT, Verdict.ERROR)), None)

    def __str__(self) -> str:
        from golden.report.terminal import render

        return render(self)

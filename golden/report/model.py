"""A report holds plain data, so a machine without torch can make and read one."""

import heapq
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property

from msgspec import Struct

from golden.judge.case import badness
from golden.judge.drift.findings import Drift
from golden.judge.levels import Level
from golden.judge.policy import Policy
from golden.judge.result import FailureKey, Result
from golden.judge.symptom import Symptom
from golden.model.records import Environment, Header, Record, Verdict, Way
from golden.options import Setup
from golden.report.support import SupportTable

_CLOSEST = 5
_FEW = 4  # failures, which share a dtype by chance


class FailureGroup(Struct):
    key: FailureKey
    results: list[Result]  # worst first
    apart: tuple[str, ...]  # what sets them apart from the op's cases that pass, such as "only float16"

    @property
    def subject(self) -> str:
        """Its op. A few cases that pass by luck can cost a group its trait, so it then gives its one dtype here."""
        ops, dtypes = ({getattr(result, name) for result in self.results} for name in ("op", "dtype"))
        subject = min(ops) if len(ops) == 1 else f"{len(ops):,} ops"
        has_one_dtype = len(dtypes) == 1 and "" not in dtypes and len(self.results) > _FEW
        return f"{subject} in {min(dtypes)}" if has_one_dtype and not self.apart else subject


class FirstNonfinite(Record, frozen=True):
    """The first call of a program whose results hold a NaN or inf that its inputs do not."""

    id: str
    what: str  # "NaN in the output"
    where: str  # "the second recording only"
    source: str
    code: str
    member: str = ""


class ComparedFile(Struct):
    name: str
    header: Header

    @property
    def environment(self) -> Environment:
        """The environment of the main device. After `accept` there can be several, and this is the newest."""
        ours = [found for found in self.header.environments.values() if found.device == self.header.device]
        return ours[-1] if ours else next(iter(self.header.environments.values()), Environment("unknown", "unknown"))

    @property
    def facts(self) -> dict[str, str]:
        found = self.environment
        return {"device": found.device, "hardware": found.hardware, **found.facts}


@dataclass
class Report:
    recorded: ComparedFile
    replayed: ComparedFile
    results: list[Result]  # in the order of the first recording
    policy: Policy
    selection: str | None = None
    is_replay: bool = False  # whether the second recording is a replay of the first
    remarks: list[str] = field(default_factory=list)
    stale_rules: list[str] = field(default_factory=list)  # known differences that now pass
    unmatched_rules: list[str] = field(default_factory=list)  # they cover no case
    results_path: str | None = None  # where the second recording is kept
    accept_refusal: str = ""  # why `golden accept` would refuse those results, if it would
    members: dict[str, "Report"] = field(default_factory=dict)  # of a combined report
    accuracy: Level | None = None
    is_check: bool = False  # whether the cases were judged against the oracles, and not against a recording
    failures_path: str | None = None  # where a check keeps its failures
    setup: Setup | None = None  # how the second side was run, where this command ran it
    failed_run: str = ""  # how a checked program failed, if it did
    # `golden.report.build` fills these in while the recordings are open.
    apart: dict[FailureKey, tuple[str, ...]] = field(default_factory=dict)
    first_divergence: Result | None = None  # where two independent recordings of a program first part
    first_nonfinite: list[FirstNonfinite] = field(default_factory=list)  # at most one for each member
    pictures: dict[str, dict[str, object]] = field(default_factory=dict)  # by case id
    drift: Drift | None = None  # between two runs of a program

    def part(self, result: Result) -> "Report":
        """The report on the two files that hold this case."""
        return self.members.get(result.member, self)

    @property
    def parts(self) -> list["Report"]:
        return list(self.members.values()) or [self]

    @property
    def replayed_name(self) -> str:
        return self.results_path or self.replayed.name

    @property
    def is_program(self) -> bool:
        return self.recorded.header.kind == "program"

    @property
    def is_light(self) -> bool:
        return self.recorded.header.way is Way.LIGHT

    @property
    def ok(self) -> bool:
        return not self.failures and not self.problems

    @cached_property
    def failures(self) -> list[Result]:
        """The results that fail: worst first, and last those whose inputs already differed."""
        return sorted(
            (result for result in self.results if result.failed),
            key=lambda result: (result.drifted, badness(result.finding)),
        )

    @cached_property
    def groups(self) -> list[FailureGroup]:
        """The failures that are alike, in the order of each group's worst case."""
        by_key: dict[FailureKey, list[Result]] = {}
        for result in self.failures:
            by_key.setdefault(result.failure_key, []).append(result)
        return [FailureGroup(key, results, self.apart.get(key, ())) for key, results in by_key.items()]

    @cached_property
    def first_at_fault(self) -> Result | None:
        """The failure of a program that ran first. Wrong results come before other bits and what did not run."""
        failures = [result for result in self.results if result.failed] if self.is_program else []
        if first := self.first_divergence:
            return next((each for each in failures if (each.id, each.member) == (first.id, first.member)), None)

        def moment(position: int) -> tuple[bool, int, bool, int]:
            result = failures[position]
            is_wrong, is_forward = result.verdict in (Verdict.ERROR, Verdict.DIFFERENT), result.fails_forward
            return not is_wrong, result.step or 0, not is_forward, position if is_forward else -position

        return failures[min(range(len(failures)), key=moment)] if failures else None

    @cached_property
    def closest(self) -> list[Result]:
        """The few passing cases that use the most of their tolerance."""
        rounded = (each for each in self.results if each.finding.symptom is Symptom.ROUNDING and each.finding.severity)
        passing = (each for each in rounded if not (each.failed or each.excuse))
        return heapq.nlargest(_CLOSEST, passing, key=lambda result: result.finding.severity)

    @cached_property
    def support(self) -> SupportTable:
        return SupportTable(self.results)

    @cached_property
    def counts(self) -> dict[str, int]:
        counts = Counter(result.finding.verdict for result in self.results)
        return {verdict.value: counts[verdict] for verdict in reversed(Verdict)}

    @property
    def problems(self) -> list[str]:
        """What fails the run whatever the verdicts are."""
        if self.members:
            return [problem for part in self.parts for problem in part.problems]
        reasons = {side.header.incomplete: side.name for side in (self.replayed, self.recorded)}
        incomplete = [f"{name} is incomplete: {reason}." for reason, name in reasons.items() if reason]
        before, after = self.recorded.header.status, self.replayed.header.status
        if not incomplete and before == after and self.drift and self.drift.setup:
            return [f"The runs have other {' and other '.join(change.noun for change in self.drift.setup)}."]
        if incomplete or before == after:
            return incomplete or list(filter(None, [self.failed_run]))
        return [f"The program ended with status {before} in {self.recorded.name}, and {after} in {self.replayed_name}."]

    @property
    def repeats(self) -> int:
        """How many calls of a program were left out on purpose, as repeats of a signature that has a case."""
        return sum(max(part.recorded.header.repeats, part.replayed.header.repeats) for part in self.parts)

    @property
    def not_judged(self) -> int:
        """The number of calls that were skipped, left out or hidden by drift. They never count as passed."""
        hidden = sum(part.drift.not_judged for part in self.parts if part.drift)
        return self.counts[Verdict.SKIPPED.value] + self.repeats + hidden

    @property
    def notes(self) -> list[str]:
        theirs = [note for part in self.members.values() for note in part.notes]
        return list(dict.fromkeys([*self.recorded.header.notes, *self.replayed.header.notes, *theirs, *self.remarks]))

    @property
    def policy_text(self) -> str:
        text = self.policy.explain(self.recorded.environment.hardware == self.replayed.environment.hardware)
        if self.is_check and self.policy is Policy.DEFAULT:
            text = "against the oracles, so equivalent cases pass"
        return f"{text}; their errors must stay within {self.accuracy.name} (--accuracy)" if self.accuracy else text

    @property
    def own_kernel_only(self) -> int:
        """How many cases of a check passed with no oracle but their own kernel, in another layout or form."""
        return sum(result.oracle.is_own_kernel and not result.failed for result in self.results)

    @property
    def environment_changes(self) -> dict[str, tuple[str, str]]:
        if self.members:
            return {name: change for part in self.parts[::-1] for name, change in part.environment_changes.items()}
        before, after = self.recorded.facts, self.replayed.facts
        return {
            name: (before.get(name, "-"), after.get(name, "-"))
            for name in before | after
            if before.get(name) != after.get(name)
        }

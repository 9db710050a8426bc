"""The result of a case under `check`, from its trials. An oracle's answer is judged as a recording would be."""

from collections.abc import Iterable

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from golden.judge.case import judge
from golden.judge.finding import IDENTICAL, Finding
from golden.judge.numerics.errors import Ratios
from golden.judge.policy import Policy
from golden.judge.recordings import Judging
from golden.judge.result import Result
from golden.judge.rules.apply import RuleBook
from golden.judge.samplers import judge_sampler
from golden.judge.symptom import Symptom
from golden.judge.tensor import Side
from golden.model.labels import Label
from golden.model.records import ORACLES, Environment, Outcome, Record, Verdict
from golden.ops.allowlist import is_collective
from golden.ops.precision import as_asked
from golden.trials import Examination, Oracle, Trial

_RANDOM_CASES = 10_000  # that share the budget of false alarms, since a suite's number is not known in advance
_PASSING = (Verdict.IDENTICAL, Verdict.EQUIVALENT)
_MAY_BE_ROUNDING = (Symptom.VALUES, Symptom.NONFINITE, Symptom.ACCURACY, Symptom.SIDE_EFFECT)
_RAISES = (Verdict.ERROR, Symptom.EXCEPTION)
_SAME_ERRORS = Ratios(1, 1, 1)
_TORCH_IS_AT_FAULT = "torch's own bug, since it fails the same check on the CPU"


class Checked(Record, frozen=True):
    """What outlives the check of one case."""

    result: Result
    expected: Outcome | None = None  # where it fails
    notes: tuple[str, ...] = ()
    covered: tuple[str, ...] = ()  # the rules that cover it
    needed: tuple[str, ...] = ()  # those of them that it would fail without

    def __bytes__(self) -> bytes:
        """Not JSON, which lacks infinity."""
        return msgspec.msgpack.encode(
            self, enc_hook=lambda value: float(value) if isinstance(value, float) else str(value)
        )

    @classmethod
    def from_bytes(cls, data: bytes) -> "Checked":
        return msgspec.msgpack.decode(data, type=cls, dec_hook=lambda kind, text: Label(text))


class _Hearing(Struct):
    trial: Trial
    expected: Side
    finding: Finding
    failed: bool = False
    excuse: str = ""

    @property
    def rank(self) -> tuple[bool, bool, bool, bool, float]:
        """The hearing that ranks highest speaks for the case."""
        finding, oracle = self.finding, self.trial.oracle
        is_unjudged = finding.verdict is Verdict.SKIPPED
        return self.failed, bool(self.excuse), is_unjudged, not oracle.is_own_kernel, finding.severity


def oracles_for(environment: Environment) -> Environment:
    """The environment of the expected side. It allows nothing that the stack under test switched on by itself."""
    return replace(as_asked(environment), hardware=ORACLES)


def judge_examination(judging: Judging, examination: Examination, *, in_program: bool) -> tuple[Checked, Trial]:
    """The case's result, and the trial that decided it. No trial runs after one has failed."""
    rules = RuleBook(judging.rules, judging.budget / _RANDOM_CASES)
    worst: _Hearing | None = None
    for trial in examination.trials:
        hearing = _hear(trial, examination.environment, judging)
        if _is_wrong(hearing.finding) and _cpu_shares(hearing.finding, examination, judging):
            hearing.finding = Finding(Verdict.SKIPPED, f"{_TORCH_IS_AT_FAULT}: {trial.call.op}")
        else:
            _decide(hearing, examination, judging.policy, rules, in_program=in_program)
        worst = hearing if worst is None or hearing.rank > worst.rank else worst
        if worst.failed:
            break
    assert worst
    trial, finding = worst.trial, worst.finding
    result = Result.of(
        examination.case.id, trial.call, _worded(finding, trial), failed=worst.failed, excuse=worst.excuse
    )
    result = replace(result, oracle=trial.oracle if finding.verdict is not Verdict.SKIPPED else Oracle.NONE)
    expected = worst.expected.outcome if worst.failed else None
    covered, needed = (tuple(map(str, each)) for each in (rules.covered, rules.needed))
    return Checked(result, expected, examination.case.outcome.notes, covered, needed), trial


def _decide(hearing: _Hearing, examination: Examination, policy: Policy, rules: RuleBook, *, in_program: bool) -> None:
    """Say whether it fails. What a suite leaves unjudged is only counted."""
    trial, verdict, exact = hearing.trial, hearing.finding.verdict, policy is Policy.EXACT
    if verdict is Verdict.SKIPPED:
        failed = in_program and trial.is_owed and not is_collective(trial.call.op)
    else:
        failed = verdict not in _PASSING or (exact and verdict is Verdict.EQUIVALENT)
    found = Side(trial.source, trial.call, trial.found, examination.environment)
    hearing.finding, hearing.failed, hearing.excuse = rules.apply(
        examination.case.id, hearing.finding, failed, hearing.expected, found, exact=exact
    )


def _hear(trial: Trial, environment: Environment, judging: Judging) -> _Hearing:
    """Judge a trial with the first of its references under which it holds, or else with the last."""
    found = Side(trial.source, trial.call, trial.found, environment)
    expected = Side(trial.source, trial.call, trial.expected, oracles_for(environment))
    alpha = judging.budget / _RANDOM_CASES
    if trial.oracle is Oracle.TEXTBOOK:
        return _Hearing(trial, expected, judge_sampler(found, alpha))
    finding = IDENTICAL
    for references in trial.references:
        expected.outcome = replace(trial.expected, references=references)
        stricter, finding = finding, _measured_by_cpu(judge(expected, found, alpha=alpha), trial, expected, found)
        if (
            stricter.verdict is Verdict.DIFFERENT
            and finding.verdict in _PASSING
            and any(each.slack for each in references.values())
        ):
            finding = _explained(stricter)
        gated = (
            judging.accuracy.applied(finding, found) if judging.accuracy and not trial.oracle.is_own_kernel else finding
        )
        if gated.verdict is not Verdict.DIFFERENT or gated.symptom not in _MAY_BE_ROUNDING:
            break
    return _Hearing(trial, expected, gated)


def _explained(finding: Finding) -> Finding:
    """A difference that the roundings inside torch's own op explain. Only a level of accuracy can fail it."""
    reason = f"{finding.reason}; the roundings inside the op explain that"
    return replace(finding, verdict=Verdict.EQUIVALENT, reason=reason, details=(), symptom=Symptom.ACCURACY)


def _measured_by_cpu(finding: Finding, trial: Trial, expected: Side, found: Side) -> Finding:
    """The finding with its ratios of errors taken over the CPU's, where that ran the call too."""
    if not trial.trusted or not any(bias.ratios for bias in finding.biases):
        return finding
    outcome = replace(trial.trusted, references=expected.outcome.references)
    cpu = replace(expected, outcome=outcome, environment=Environment("cpu", ""))
    ratios = {bias.label: bias.ratios for bias in judge(cpu, found).biases}
    biases = (replace(bias, ratios=bias.ratios and ratios.get(bias.label, _SAME_ERRORS)) for bias in finding.biases)
    return replace(finding, biases=tuple(biases))


def _cpu_shares(finding: Finding, examination: Examination, judging: Judging) -> bool:
    """Whether the CPU fails this case too. A wrong gradient there excuses no wrong output here."""
    if not examination.on_cpu or finding.symptom is Symptom.ACCURACY:
        return False
    there = examination.on_cpu()
    failures = _failures(there.trials, there.environment, replace(judging, accuracy=None))
    return any(_is_about_gradient(finding) or not _is_about_gradient(failure) for failure in failures)


def _failures(trials: Iterable[Trial], environment: Environment, judging: Judging) -> Iterable[Finding]:
    findings = (_hear(trial, environment, judging).finding for trial in trials)
    return (finding for finding in findings if _is_wrong(finding))


def _is_wrong(finding: Finding) -> bool:
    """Whether the call ran, and gave or raised what it should not."""
    return finding.verdict is Verdict.DIFFERENT or (finding.verdict, finding.symptom) == _RAISES


def _is_about_gradient(finding: Finding) -> bool:
    return bool(finding.label and finding.label.is_gradient)


def _worded(finding: Finding, trial: Trial) -> Finding:
    """The finding, with its oracle named."""
    if not finding.reason or finding.verdict is Verdict.SKIPPED or trial.found.error or not trial.oracle.value:
        return finding
    return replace(finding, reason=f"against {trial.oracle.value}, {finding.reason}")

"""A verdict states a fact. The policy decides what fails."""

from enum import Enum

from golden.errors import GoldenError
from golden.judge.finding import Finding
from golden.judge.symptom import Symptom
from golden.judge.tensor import Side, same_values
from golden.model.records import Call, Header, Verdict
from golden.ops.allowlist import is_collective
from golden.ops.arithmetic import may_race, sums_in_any_order
from golden.ops.graphs import keeps_bits
from golden.ops.lookup import spec_of
from golden.ops.spec import Product


class Policy(str, Enum):
    DEFAULT = "default"
    EXACT = "exact"
    TOLERANT = "tolerant"

    @classmethod
    def named(cls, name: str) -> "Policy":
        try:
            return cls(name)
        except ValueError:
            raise GoldenError(f"There is no policy {name!r}. Choose default, exact or tolerant.") from None

    def fails(self, finding: Finding, recorded: Side, replayed: Side, header: Header) -> bool:
        """Whether a finding fails the run. `header` is that of the recorded side."""
        if finding.verdict is Verdict.SKIPPED:
            return not recorded.outcome.skipped or is_unjudged_arithmetic(header, recorded.call)
        if finding.verdict is not Verdict.EQUIVALENT:
            return finding.verdict is not Verdict.IDENTICAL
        if self is not Policy.DEFAULT:
            return self is Policy.EXACT
        stable = recorded.outcome.stable if recorded.outcome.stable is not None else not _races(replayed)
        same_hardware = recorded.environment.hardware == replayed.environment.hardware
        bits_should_hold = (
            same_hardware
            and stable
            and not recorded.call.random
            and keeps_bits(recorded.call)
            and recorded.outcome.backend == replayed.outcome.backend
            and finding.symptom not in (Symptom.WORDING, Symptom.STRIDES)
        )
        return bits_should_hold and not _only_unordered_sums_changed(recorded, replayed)

    def explain(self, same_hardware: bool) -> str:
        if self is Policy.EXACT:
            return "exact (--exact): every equivalent case fails"
        if self is Policy.TOLERANT:
            return "tolerant (--tolerant): equivalent cases pass"
        if same_hardware:
            return "same hardware, so deterministic values must keep their bits (--tolerant allows rounding)"
        return "other hardware, so equivalent cases pass (--exact fails them)"


def _races(replayed: Side) -> bool:
    """Whether it disagrees with itself, and a correct kernel might. Other noise is no excuse for other bits."""
    return replayed.outcome.stable is False and may_race(replayed.call)


def is_unjudged_arithmetic(header: Header, skipped: Call) -> bool:
    """Whether a case that its recording skipped fails. Collectives, and what a suite's device lacks, only count."""
    return header.kind == "program" and not is_collective(skipped.op)


def _only_unordered_sums_changed(recorded: Side, replayed: Side) -> bool:
    call, before = recorded.call, recorded.outcome.tensors
    flags = call.modes.flags
    ordered = flags.get("deterministic") == 2 or (
        flags.get("cuda.cudnn.deterministic") and spec_of(call).product is Product.CONV
    )
    if recorded.environment.device == "cpu" or ordered:
        return False
    changed = [
        label
        for outcome in (replayed.outcome, *replayed.outcome.reruns)
        for label in before | outcome.tensors
        if not (label in before and label in outcome.tensors and same_values(before[label], outcome.tensors[label]))
    ]
    return bool(changed) and all(sums_in_any_order(call, label) for label in changed)

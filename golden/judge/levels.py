"""Ascend's acceptance standard: how much less accurate than the trusted side a result may be."""

from enum import Enum

from msgspec.structs import replace

from golden.errors import GoldenError
from golden.judge.finding import Bias, Finding
from golden.judge.numerics.errors import Ratios
from golden.judge.symptom import Symptom
from golden.judge.tensor import Side
from golden.model.dtypes import DTYPES
from golden.model.records import Verdict
from golden.model.text import label_text
from golden.ops.arithmetic import is_exact

_NAMES = ("largest relative error", "mean relative error", "root-mean-square error")


class Level(Enum):
    L0 = Ratios(10, 2, 2)
    L1 = Ratios(5, 1.5, 1.5)
    L2 = Ratios(2, 1.2, 1.2)

    @classmethod
    def named(cls, name: str) -> "Level":
        if name not in cls.__members__:
            raise GoldenError(f"There is no level of accuracy {name!r}. Choose L0, L1 or L2.")
        return cls[name]

    def applied(self, finding: Finding, side: Side) -> Finding:
        """The finding on this side, unless it passes as rounding and is beyond the level or cannot be measured."""
        if finding.verdict is not Verdict.EQUIVALENT:
            return finding
        beyond = [(excess, bias) for bias in finding.biases if (excess := self._excess(bias)) > 1]
        if beyond:
            return self._failure(finding, side, *max(beyond, key=lambda found: found[0]))
        if any(bias.ratios is None and _can_be_measured(side, bias) for bias in finding.biases):
            reason = "--accuracy needs a float64 result, and there is none for this call"
            return replace(finding, verdict=Verdict.SKIPPED, reason=reason, symptom=Symptom.NONE)
        return finding

    def _excess(self, bias: Bias) -> float:
        return max((ratio / limit for ratio, limit in zip(bias.ratios or (), self.value, strict=False)), default=0)

    def _failure(self, finding: Finding, side: Side, excess: float, bias: Bias) -> Finding:
        assert bias.ratios
        rows = list(zip(_NAMES, bias.ratios, self.value, strict=True))
        name, ratio, limit = max(rows, key=lambda row: row[1] / row[2])
        what = label_text(bias.label, side.outcome.tensors)
        reason = f"the {name} of {what} is {ratio:.3g} times the trusted side's, and {self.name} allows {limit:g}"
        details = tuple(f"{name}: {ratio:.3g} times, of {limit:g} allowed" for name, ratio, limit in rows)
        return Finding(Verdict.DIFFERENT, reason, details, excess, Symptom.ACCURACY, bias.label, biases=finding.biases)


def _can_be_measured(side: Side, bias: Bias) -> bool:
    """Whether the result rounds, and float64 is wider than its dtype."""
    return not is_exact(side.call, bias.label) and DTYPES[side.result(bias.label).tensor.dtype].is_below_float64

from golden.judge.numerics.errors import Ratios
from golden.judge.symptom import Symptom
from golden.model.labels import Label
from golden.model.records import Record, Verdict


class Bias(Record, frozen=True):
    """How one tensor moved as a whole. From `bias` to `errors`, each is a mean in units of its mean magnitude."""

    label: Label
    size: int
    bias: float  # the signed change
    growth: float  # the change away from zero
    noise: float  # how large those two would be if the changes had random signs
    errors: tuple[float, float] | None = None  # each side's distance from float64
    steps: float = 0  # the largest error, in steps of its dtype
    ratios: Ratios | None = None


class Finding(Record, frozen=True):
    """What comparing two outcomes of one case showed. The policy decides whether that fails."""

    verdict: Verdict
    reason: str = ""
    details: tuple[str, ...] = ()  # lines for a person, under the reason
    severity: float = 0  # ranks findings of one verdict; for values, the worst error in units of its tolerance
    symptom: Symptom = Symptom.NONE
    label: Label | None = None  # the tensor that it is about
    largest: float | None = None  # the largest absolute difference
    biases: tuple[Bias, ...] = ()  # of every tensor of the case that changed
    also: tuple[Label, ...] = ()  # the other tensors of the case that have the same verdict

    @property
    def labels(self) -> tuple[Label, ...]:
        return (self.label, *self.also) if self.label else ()


IDENTICAL = Finding(Verdict.IDENTICAL)

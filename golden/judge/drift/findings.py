"""What comparing two runs shows beyond the verdicts. Every error is relative: a distance over a norm."""

from typing import Literal

from msgspec import Struct


class ModuleDrift(Struct, frozen=True):
    """One module in one direction. The figures are from the first fault's step, or else nearest to the limit."""

    module: str
    is_backward: bool
    id: str  # of its case in the report
    step: int
    error: float  # of what it made
    drift: float  # of what it was given, with the rounding of its dtype
    growth: float  # the first over the second
    limit: float  # the largest error that would have passed, and so the smallest fault that shows
    at_fault: bool


class StepDrift(Struct, frozen=True):
    """The largest errors in a run of steps, which is longer than one only where there are many."""

    first: int
    last: int
    results: float
    gradients: float
    weights: float


class Choice(Struct, frozen=True):
    """The first discrete result of its kind that differs."""

    kind: Literal["token", "expert", "mask", "draw", "choice"]
    id: str
    module: str
    step: int
    what: str  # such as "504 in the first run and 260 in the second"
    cause: Literal["rounding", "draws", "fault", "setup"]
    why: str  # a sentence


class SetupChange(Struct, frozen=True):
    """Something that the two runs were given, and that differs."""

    kind: Literal["weights", "data", "seed", "draws"]
    name: str  # the first that differs
    step: int
    error: float
    count: int = 1  # how many differ

    @property
    def noun(self) -> str:
        return {"seed": "seeds", "draws": "dropout masks"}.get(self.kind, self.kind)


class Drift(Struct, frozen=True):
    modules: list[ModuleDrift]  # in the order of running, so an inner module comes before the one that called it
    steps: list[StepDrift]
    choices: list[Choice]
    setup: list[SetupChange]
    calls: int  # that were judged
    not_judged: int  # calls that drift hides, that follow from another token, or that only one run has

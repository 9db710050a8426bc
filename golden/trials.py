"""What `check` hands from the side that runs ops to the judge: a call's outcome, beside what each oracle expects."""

from collections.abc import Callable, Iterable, Iterator
from enum import Enum
from typing import Any

from msgspec import Struct

from golden.model.labels import Label
from golden.model.records import Call, Case, Environment, Outcome, Reference
from golden.store.source import Source

References = dict[Label, Reference]


class Oracle(str, Enum):
    """Where an expected outcome comes from. The values are words for a report."""

    FLOAT64 = "float64"
    CPU = "the CPU"
    EAGER = "the same graph run eagerly"
    FUNCTION = "its reference function"
    DIFFERENCES = "central differences"
    TEXTBOOK = "its rules and distribution"
    SUITE = "the suite"
    LAYOUT = "the same call on copies that lie otherwise in memory"
    OUT = "the same call without out="
    IN_PLACE = "the same call out of place"
    NONE = ""

    @property
    def is_own_kernel(self) -> bool:
        """Whether it shares the kernel under test, and so finds only the faults of one layout or form."""
        return self in (Oracle.LAYOUT, Oracle.OUT, Oracle.IN_PLACE)


class Trial(Struct, frozen=True):
    oracle: Oracle
    source: Source  # holds the tensors of all the rest
    call: Call
    expected: Outcome
    found: Outcome
    # Ever more complete and costly ones. Each is made only if the one before allowed too little.
    references: Iterable[References] = ({},)
    trusted: Outcome | None = None  # the CPU's, which another device's accuracy is measured by
    is_owed: bool = True  # False where nothing is lost if it cannot be judged, as for a call that computes nothing


class Examination(Struct, frozen=True):
    """One case under `check`. Its trials run as they are asked for."""

    case: Case  # with the outcome under test
    environment: Environment
    trials: Iterator[Trial]
    on_cpu: Callable[[], "Examination"] | None = None  # the same case there, for another device


class Check(Struct, frozen=True):
    """What a worker needs to check cases."""

    judge: Callable[[Examination], tuple[Any, Trial]]  # gives a `golden.judge.check.Checked`, and the deciding trial
    in_suite: bool
    judges_captured: bool  # whether the outcomes that the cases come with are under test too

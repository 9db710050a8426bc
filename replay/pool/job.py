"""What a pool's workers are asked to do, as plain data that crosses into their processes."""

from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path

from golden.options import Setup
from golden.trials import Check


class Action(Enum):
    """What the engine does with each case."""

    RECORD = auto()  # give a bare call its outcome and references
    REPLAY = auto()  # run a call that already has an outcome, and record a submitted one that has none
    CHECK = auto()  # run a call, and hold it against the oracles


@dataclass(frozen=True)
class Suite:
    """A suite, whose cases the first worker submits by writing them into the journal `plan`."""

    name: str
    planner: str  # "module:class" of a `worker_main.Planner`. A name, since the parent must not import torch.
    plan: Path
    selection: str | None = None  # a `-k` expression, which may spare the planner some work


@dataclass(frozen=True)
class Job:
    action: Action
    setup: Setup
    recorded_on: str = "cpu"  # the kind of device that the cases were made for
    suite: Suite | None = None
    check: Check | None = None


@dataclass(frozen=True)
class Assignment:
    """One worker's part in a job. Cases are numbered through the recording, and then through those submitted."""

    job: Job  # with the one device that this worker uses
    recording: Path | None
    submitted: Path  # a journal that may still grow
    journal: Path  # where the worker writes its outcomes
    is_first: bool

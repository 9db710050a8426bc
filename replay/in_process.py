"""Replays cases in the caller's own process, for kernels that exist only there, as those of a pytest run may."""

import warnings
from collections.abc import Sequence
from contextlib import ExitStack
from functools import cache
from pathlib import Path

import torch
from msgspec.structs import replace

from golden.store.journal import Journal
from golden.store.reader import Recording
from golden_replay import compat
from golden_replay.devices import device_named, environment_of
from golden_replay.engine import Engine
from golden_replay.execute.runner import Runner
from golden_replay.execute.target import Target


def replay_cases(golden: Recording, positions: Sequence[int], path: Path) -> None:
    """Write a journal with the outcomes of some cases, each run on the kind of device that it was recorded on."""
    journal = Journal(path, known=golden)

    @cache
    def engine_and_environment(kind: str) -> tuple[Engine, str]:
        device = device_named(kind)
        engine = Engine(Runner(golden, journal, Target(device)), kind, None)
        return engine, journal.add_environment(environment_of(device))

    with ExitStack() as stack, warnings.catch_warnings(), compat.DisableAutocast():
        stack.callback(journal.end)
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        warnings.simplefilter("ignore")
        for position in positions:
            recorded = golden.case(position)
            kind = golden.header.environments[recorded.outcome.environment].device
            engine, environment = engine_and_environment(kind)
            case = engine.replay(recorded)
            journal.add(position, replace(case, outcome=replace(case.outcome, environment=environment)))

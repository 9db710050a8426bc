import dataclasses
import itertools
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
import torch
from msgspec.structs import replace

from golden.judge.case import judge
from golden.judge.tensor import Side
from golden.model.records import Environment
from golden.store.journal import Journal, Journals
from golden_recorder.suites import plan
from golden_replay.bridge import functions
from golden_replay.devices import device_named
from golden_replay.engine import Engine
from golden_replay.execute.runner import Runner

CPU = Environment("cpu", "here")


class Bench:
    """Records one suite call and replays it on another kernel, through the real engine, in this process."""

    def __init__(self, folder, stack):
        self._paths = (folder / f"{number}.journal" for number in itertools.count())
        self._stack = stack

    def _stage(self, source, make):
        journal = Journal(next(self._paths))
        journal.add(0, make(journal))
        journal.end()
        written = self._stack.enter_context(Journals([journal.path], fallback=source))
        case = written.case(0)
        return Side(written, case.call, case.outcome, CPU)

    def _engine(self, run, method, kernel):
        """The kernel takes the op's place, except in float64, so that references stay right."""
        real = functions.resolve(run.call.op)

        def planted(first, *args, **kwargs):
            is_wide = isinstance(first, torch.Tensor) and first.dtype in (torch.float64, torch.complex128)
            is_reference = is_wide and torch.get_default_dtype() is torch.float64
            return (real if is_reference or kernel is None else kernel)(first, *args, **kwargs)

        def make(journal):
            engine = Engine(Runner(run.source, journal, device_named("cpu")), "cpu", None)
            return method(engine, run.source.case(0))

        with pytest.MonkeyPatch.context() as patch:
            if kernel:
                patch.setattr(functions, "resolve", lambda name: planted)
            return self._stage(run.source, make)

    def record(self, planned, kernel=None, **modes):
        def planned_case(journal):
            (case,) = plan.plan("opinfo", journal)
            return replace(case, call=replace(case.call, modes=replace(case.call.modes, **modes)))

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(plan, "load_suite", lambda name: SimpleNamespace(cases=lambda: [planned]))
            return self._engine(self._stage(None, planned_case), Engine.record, kernel)

    def replay(self, recorded, kernel=None):
        return self._engine(recorded, Engine.replay, kernel)

    def judge(self, planned, kernel, environment=CPU, plain=False, **modes):
        recorded = self.record(planned, **modes)
        runs = [recorded, dataclasses.replace(self.replay(recorded, kernel), environment=environment)]
        if plain:
            runs = [dataclasses.replace(run, outcome=replace(run.outcome, references={})) for run in runs]
        return judge(*runs, 0, False)


@pytest.fixture
def bench(tmp_path):
    with ExitStack() as stack:
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        yield Bench(tmp_path, stack)

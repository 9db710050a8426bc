import pytest
import torch
from msgspec.structs import replace

from golden.judge.case import judge
from golden.judge.tensor import Side
from golden.model.records import Environment
from golden.store.memory import MemoryStore
from golden_recorder.suites.plan import plan_calls
from golden_replay.devices import device_named
from golden_replay.engine import Engine
from golden_replay.execute.runner import Runner
from golden_replay.execute.target import Target

CPU = Environment("cpu", "here")


class Bench:
    """Records one suite call and replays it on another kernel, through the real engine, in this process."""

    def _run(self, source, method, kernel):
        store = MemoryStore(fallback=source)
        target = Target(device_named("cpu"), kernel and (lambda function: kernel))
        case = method(Engine(Runner(source, store, target), "cpu", None), source.case(0))
        store.cases.append(case)
        return Side(store, case.call, case.outcome, CPU)

    def record(self, planned, kernel=None, **modes):
        store = MemoryStore()
        (case,) = plan_calls([planned], store, str)
        store.cases.append(replace(case, call=replace(case.call, modes=replace(case.call.modes, **modes))))
        return self._run(store, Engine.record, kernel)

    def replay(self, recorded, kernel=None):
        return self._run(recorded.source, Engine.replay, kernel)

    def judge(self, planned, kernel, environment=CPU, plain=False, **modes):
        recorded = self.record(planned, **modes)
        runs = [recorded, replace(self.replay(recorded, kernel), environment=environment)]
        if plain:
            runs = [replace(run, outcome=replace(run.outcome, references={})) for run in runs]
        return judge(*runs)


@pytest.fixture
def bench():
    threads = torch.get_num_threads()
    yield Bench()
    torch.set_num_threads(threads)

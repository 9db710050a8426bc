import pytest

from golden.judge.check import judge_examination
from golden.judge.levels import Level
from golden.judge.recordings import Judging
from golden.store.memory import MemoryStore
from golden_recorder.suites.plan import plan_calls
from golden_replay.check.examiner import Examiner
from golden_replay.devices import device_named
from golden_replay.execute.target import Target


def _check(planned, fault=None, *, accuracy=None, in_suite=True):
    store = MemoryStore()
    (case,) = plan_calls([planned], store, str)
    wrap = fault and (lambda op: lambda *args, **kwargs: fault(op, *args, **kwargs))
    examiner = Examiner(Target(device_named("cpu"), wrap), "cpu", 1 << 16, in_suite=in_suite)
    judging = Judging(accuracy=accuracy and Level[accuracy])
    return judge_examination(judging, examiner.examine(case, store), in_program=not in_suite)[0].result


@pytest.fixture
def check():
    """The result for one call of a suite. `fault(op, *args, **kwargs)` runs in the place of each op under test."""
    return _check

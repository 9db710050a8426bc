"""The process that runs ops. A crash, a hang or a spoilt device costs one case, and the parent starts another."""

import itertools
import os
import sys
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path

from msgspec.structs import replace

from golden.errors import GoldenError
from golden.model.records import Case, ErrorKind, Outcome
from golden.ops.dropout import WITHOUT_DROPOUT, without_dropout
from golden.store.journal import Journal, JournalFull, Journals
from golden.store.reader import Recording
from golden.store.source import Source
from golden.support.privacy import scrub
from golden_recorder.suites.plan import load_suite, plan, register
from golden_replay.bridge.observe import failure
from golden_replay.bridge.prepare import prepare
from golden_replay.devices import device_named, environment_of, open_device
from golden_replay.engine import Engine
from golden_replay.execute.runner import Runner
from golden_replay.execute.target import Target
from golden_replay.pool.child import lasting_imports
from golden_replay.pool.handle import Job
from golden_replay.reference.user_function import against_reference

# After a device error, later launches are dropped without a word. After a memory error, the memory may still be held.
_SPOILING = (ErrorKind.DEVICE, ErrorKind.OUT_OF_MEMORY)
_TELL_SECONDS = 0.05


def main() -> None:
    """Answers each request with None, or with an error that ends the whole run.

    Before its first answer, the worker that plans a suite sends lists of the ids that it has planned.
    """
    connection = Connection(int(sys.argv[1]))
    os.set_inheritable(connection.fileno(), False)
    with suppress(OSError):  # when memory runs out, the kernel should pick this process
        Path("/proc/self/oom_score_adj").write_text("1000")
    warnings.simplefilter("ignore")
    try:
        _serve(connection, *connection.recv())
    except JournalFull as error:
        connection.send(error.stopped_run())
    except GoldenError as error:
        connection.send(GoldenError(str(error)))
    except (EOFError, ConnectionError):
        pass
    sys.stdout.flush()
    os._exit(0)  # torch takes a third of a second to unload


def _serve(connection: Connection, job: Job, path: Path) -> None:
    while job.suite and not job.plans and not job.source.exists():
        time.sleep(0.01)  # the planner loads the suite first, since a first import may fill a cache
    prepare(job.setup)
    assert job.setup.device
    device = open_device(job.setup.device)
    source: Source
    if job.suite:
        with lasting_imports():
            load_suite(job.suite)  # it may register ops
        if job.plans:
            _write_plan(job.suite, job.source, connection.send)
        source = Journals([])
    else:
        source = Recording(job.source)
    journal = Journal(path, known=source)
    environments = {
        kind: journal.add_environment(environment_of(device_named(name)))
        for kind, name in {"cpu": "cpu", device.kind: device.name}.items()
    }
    runner = Runner(source, journal, Target(device))
    engine = Engine(runner, job.recorded_on, job.setup.draws)
    run = engine.record if job.suite else engine.replay
    stays_on_cpu = _cpu_keys(source) if job.recorded_on != "cpu" and not job.suite else []
    while True:
        connection.send(None)
        for position in connection.recv():
            if position >= len(source):  # a suite's plan has grown
                source = runner.source = journal.known = Journals([job.source])
            planned = source.case(position)
            journal.announce(position, planned.id)
            if job.suite:
                register(planned.call.op, job.suite)
            case = _attempt(run, runner, planned)
            environment = environments["cpu" if planned.outcome.environment in stays_on_cpu else device.kind]
            journal.add(position, replace(case, outcome=replace(case.outcome, environment=environment)))
            if case.outcome.error_kind in _SPOILING and not planned.outcome.skipped:
                return journal.end()


def _attempt(run: Callable[[Case], Case], runner: Runner, planned: Case) -> Case:
    """A file can hold a well-formed call that makes no sense. That is its case's error, and the others still run."""
    try:
        return against_reference(runner, run(planned))
    except GoldenError:
        raise
    except Exception as error:
        found = failure(error, runner.device).error or scrub(f"it could not be run: {error!r:.300}")
        return Case(planned.id, planned.call, Outcome(error=found))


def _cpu_keys(source: Source) -> list[str]:
    assert isinstance(source, Recording)
    return [key for key, environment in source.header.environments.items() if environment.device == "cpu"]


def _write_plan(suite: str, path: Path, tell: Callable[[list[str]], None]) -> None:
    journal, numbers, untold = Journal(path), itertools.count(), []
    cases = plan(suite, journal)
    with lasting_imports():  # a suite may import much before its first case
        first = list(itertools.islice(cases, 1))
    began = told_at = time.monotonic()
    for case in itertools.chain(first, cases):
        plain = None if case.outcome.skipped else without_dropout(case.call)
        for each in [case, Case(case.id + WITHOUT_DROPOUT, plain)] if plain else [case]:
            journal.add(next(numbers), each)
            untold.append(each.id)
        # Ever more rarely, since each time the other workers read the plan anew.
        if time.monotonic() - told_at > max(_TELL_SECONDS, (told_at - began) / 10):
            tell(untold)
            untold, told_at = [], time.monotonic()
    journal.end()
    tell(untold)

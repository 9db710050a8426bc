"""The process that runs ops. A crash, a hang or a spoilt device costs one case, and the parent starts another."""

import os
import pkgutil
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from types import FrameType
from typing import Protocol

from msgspec.structs import replace

from golden.errors import GoldenError
from golden.model.records import Case, ErrorKind, Outcome
from golden.store.journal import Journal, JournalFull
from golden.store.memory import MemoryStore
from golden.store.reader import Recording
from golden.support.privacy import scrub
from golden_replay.bridge.observe import failure
from golden_replay.bridge.prepare import prepare
from golden_replay.check.checker import Checker
from golden_replay.compat_compiler import is_compiling_in
from golden_replay.devices import device_named, environment_of, open_device
from golden_replay.engine import Engine
from golden_replay.execute.compilers import check_backend
from golden_replay.execute.runner import Runner
from golden_replay.execute.target import Target
from golden_replay.pool.beats import beats_of, start_beating
from golden_replay.pool.cases import NumberedCases
from golden_replay.pool.job import Action, Assignment
from golden_replay.reference import float64, whole
from golden_replay.reference.user_function import against_reference

# After a device error, later launches are dropped without a word. After a memory error, the memory may still be held.
_SPOILING = (ErrorKind.DEVICE, ErrorKind.OUT_OF_MEMORY)


class Planner(Protocol):
    """A suite, as a worker uses it. It is made from the suite's name and the selection."""

    def write_plan(self, path: Path) -> None:
        """Write the suite's cases into a new journal, numbered from 0, and end it."""

    def register(self, op: str) -> None:
        """Make sure that this process knows an op which the suite uses."""


def main() -> None:
    """Receive an assignment and then batches. Answer each with None, or with an error that ends the whole run."""
    connection = Connection(int(sys.argv[1]))
    os.set_inheritable(connection.fileno(), False)
    with suppress(OSError):  # when memory runs out, the kernel should pick this process
        Path("/proc/self/oom_score_adj").write_text("1000")
    warnings.simplefilter("ignore")
    try:
        _serve(connection, connection.recv())
    except JournalFull as error:
        connection.send(error.stopped_run())
    except GoldenError as error:
        connection.send(GoldenError(str(error)))
    except (EOFError, ConnectionError):
        pass
    sys.stdout.flush()
    os._exit(0)  # torch takes a third of a second to unload


def _serve(connection: Connection, assignment: Assignment) -> None:
    job = assignment.job
    while job.suite and not assignment.is_first and not job.suite.plan.exists():
        time.sleep(0.01)  # the first worker loads the suite alone, since a first import may fill a cache
    prepare(job.setup)
    assert job.setup.device
    device = open_device(job.setup.device)
    if job.setup.backend:
        check_backend(job.setup.backend)
    start_beating(beats_of(assignment.journal), _is_untimed)
    planner: Planner | None = None
    if job.suite:
        planner = pkgutil.resolve_name(job.suite.planner)(job.suite.name, job.suite.selection)
        if assignment.is_first:
            planner.write_plan(job.suite.plan)
    recording = Recording(assignment.recording) if assignment.recording else None
    cases, journal = NumberedCases(recording, assignment.submitted), Journal(assignment.journal)
    environments = {
        kind: journal.add_environment(environment_of(device_named(name)))
        for kind, name in {"cpu": "cpu", device.kind: device.name}.items()
    }
    stays_on_cpu = _cpu_environments(recording) if recording is not None and job.recorded_on != "cpu" else []
    runner = Runner(MemoryStore(), journal, Target(device, backend=job.setup.backend))
    replays_suite = recording is not None and recording.header.kind == "suite"
    engine = Engine(runner, job.recorded_on, job.setup.draws, replays_suite=replays_suite)
    checker = job.check and Checker(job.check, runner.target, job.recorded_on, job.setup.draws, journal)
    for number in _requests(connection):
        runner.source = journal.known = cases.source(number)
        given = cases.case(number)
        journal.announce(number, given.id)
        if planner:
            planner.register(given.call.op)
        kind = "cpu" if given.outcome.environment in stays_on_cpu else device.kind
        if checker:
            case = _attempt(partial(checker.check, number, kind, runner.source), runner, given)
        else:
            is_bare = job.action is Action.RECORD or given.outcome == Outcome()
            run = partial(_with_reference, runner, engine.record if is_bare else engine.replay)
            case = _attempt(run, runner, given)
        journal.add(number, replace(case, outcome=replace(case.outcome, environment=environments[kind])))
        if case.outcome.error_kind in _SPOILING and not given.outcome.skipped:
            break
    journal.end()


def _is_untimed(frame: FrameType) -> bool:
    """The timeout is for the kernel under test, and a compiler or a float64 reference can take far longer."""
    return is_compiling_in(frame) or frame.f_globals.get("__name__") in (float64.__name__, whole.__name__)


def _with_reference(runner: Runner, run: Callable[[Case], Case], case: Case) -> Case:
    return against_reference(runner, run(case))


def _requests(connection: Connection) -> Iterator[int]:
    """The number of each case to run. Before each batch, it tells the parent that this worker is free."""
    while True:
        connection.send(None)
        yield from connection.recv()


def _attempt(run: Callable[[Case], Case], runner: Runner, given: Case) -> Case:
    """Run a case. A well-formed call that makes no sense gets an error, so that the other cases still run."""
    try:
        return run(given)
    except GoldenError:
        raise
    except Exception as error:
        found = failure(error, runner.device).error or scrub(f"it could not be run: {error!r:.300}")
        return Case(given.id, given.call, Outcome(error=found))


def _cpu_environments(recording: Recording) -> list[str]:
    return [key for key, environment in recording.header.environments.items() if environment.device == "cpu"]

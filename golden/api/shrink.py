"""Cutting a failing case down to what triggers it."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from golden.api import StrPath, require_torch
from golden.api.outputs import check_output
from golden.api.paths import for_this_chip
from golden.errors import GoldenError
from golden.judge.case import judge
from golden.judge.check import judge_examination
from golden.judge.recordings import FALSE_ALARM_BUDGET, Judging
from golden.judge.tensor import side_of
from golden.model.records import Case
from golden.ops.graphs import EAGER
from golden.options import DEFAULT_TIMEOUT, Imports, Setup, checked_options
from golden.shrinker.oracles import Checks
from golden.shrinker.result import Shrunk, recording_of, summary
from golden.shrinker.shrink import Shrinking, Workers, shrink_case
from golden.shrinker.workers import Worker, copy_of
from golden.store.reader import Recording
from golden.store.staging import Staging
from golden.support.progress import progress
from golden.support.scratch import scratch_folder
from golden.trials import Check
from golden_replay.pool.job import Action, Job
from golden_replay.pool.jobs import common_kind
from golden_replay.pool.pool import Pool

DEFAULT_TIME_LIMIT = 600  # seconds


def shrink(
    path: StrPath,
    case: str,
    output: StrPath,
    *,
    force: bool = False,
    device: str | None = None,
    imports: Imports = (),
    backend: str | None = None,
    emulated_chip: str | None = None,
    draws: int | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    time_limit: float = DEFAULT_TIME_LIMIT,
) -> Shrunk:
    """Edit a failing case for as long as it fails alike, and write the smallest such call with its right answer.

    The options are those of `replay`. After `time_limit` seconds of trials it writes the smallest call so far.
    """
    setup = checked_options(
        Setup,
        device=device,
        imports=imports,
        backend=backend,
        emulated_chip=emulated_chip,
        draws=draws,
        timeout=timeout,
    )
    if not (isinstance(time_limit, int | float) and time_limit > 0):
        raise GoldenError(f"The time limit is {time_limit!r}. Give a number of seconds above 0.")
    with Recording(for_this_chip(path, setup)) as recording:
        failing = recording[case]
        require_torch()
        destination = for_this_chip(output, setup)
        check_output(destination, [recording.path], force=force)
        setup = replace(setup, device=(setup.device or recording.header.device).partition(",")[0])
        with Staging(destination):
            pass  # so that a place that cannot be written is refused before the work
        with workers_for(recording, setup) as workers, progress("Shrinking", None) as advance:
            found = shrink_case(recording, failing, workers, time_limit, partial(advance, 1))
        small = write_result(found, destination, setup, recording.header.device)
        is_confirmed = not found.has_answer or _fails_anew(destination, found, setup)
    return summary(found, destination, small, is_confirmed=is_confirmed)


def write_result(found: Shrinking, path: Path, setup: Setup, recorded_on: str) -> Case:
    expected = found.search.best.expected
    # A check gives the call as it was moved to its device.
    kind = common_kind(str(setup.device)) if isinstance(found.oracle, Checks) else recorded_on
    header, small = recording_of(expected, kind, setup.backend)
    with Staging(path) as staging:
        staging.publish(header, [small], [copy_of(small, expected.source)])
    return small


@contextmanager
def workers_for(recording: Recording, setup: Setup) -> Iterator[Workers]:
    """For any of a recording's cases. `setup` names one device."""
    recorded_on, plain = recording.header.device, replace(setup, device="cpu", imports=(), emulated_chip=None)
    check = Check(partial(judge_examination, Judging(), in_program=False), in_suite=False, judges_captured=False)
    with ExitStack() as stack:
        worker = partial(_worker, stack, recording)
        yield Workers(
            worker(Job(Action.REPLAY, setup, recorded_on)),
            worker(Job(Action.CHECK, setup, recorded_on, check=check)),
            worker(Job(Action.RECORD, replace(plain, backend=EAGER), recorded_on)),
            is_plain=plain == setup,
            backend=setup.backend,
        )


def _worker(stack: ExitStack, recording: Recording, job: Job) -> Worker:
    @contextmanager
    def opened() -> Iterator[Pool]:
        with scratch_folder() as folder, Pool(job, folder, recording) as pool:
            yield pool

    return stack.enter_context(closing(Worker(opened)))


def _fails_anew(path: Path, found: Shrinking, setup: Setup) -> bool:
    """Whether the result fails in a new process too, since earlier trials may have left state or damage."""
    with Recording(path) as small, ExitStack() as stack:
        worker, case = _worker(stack, small, Job(Action.REPLAY, setup, small.header.device)), small.case(0)
        finding = judge(side_of(small, case), worker.run(case, small).side, alpha=FALSE_ALARM_BUDGET)
    return finding.verdict is found.search.best.finding.verdict

"""Whole runs, from the side that has no torch: replay a recording, or record a suite."""

import subprocess
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from golden.errors import GoldenError
from golden.model.records import Origin
from golden.options import Setup
from golden.store.journal import Journals, RunStopped
from golden.store.reader import Recording
from golden.store.staging import Staging
from golden.support.progress import progress
from golden.support.selection import matcher, select
from golden_recorder.suites import BUILT_IN
from golden_replay.pool import spawn
from golden_replay.pool.pool import Job, Pool


def kind_of(devices: str) -> str:
    kinds = {device.partition(":")[0] for device in devices.split(",")}
    if len(kinds) > 1:
        raise GoldenError(f"--device {devices} mixes kinds of device. Run once for each kind.")
    return kinds.pop()


def hardware(setup: Setup) -> str:
    arguments = [msgspec.json.encode(setup).decode()]
    process = spawn.start(
        "golden_replay.pool.hardware", arguments, setup, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    )
    said = process.communicate()[bool(process.returncode)].decode(errors="replace").strip().rpartition("\n")[2]
    if process.returncode:
        raise GoldenError(said)
    return said


@contextmanager
def replaying(
    golden: Recording, staging: Staging, origin: Origin, setup: Setup, once: bool
) -> Iterator[Callable[[Sequence[int]], None]]:
    """A function that leaves the outcomes of the cases at some positions in the staging folder's journals.

    If it is called only `once`, its workers give up their memory and devices as it returns.
    """
    device = setup.device or golden.header.device
    header = replace(golden.header, device=kind_of(device), environments={}, origin=origin, ancestors=())
    staging.begin(header, golden.path)
    job = Job(golden.path.absolute(), golden.header.device, replace(setup, device=device))
    pool: Any = Pool
    if setup.ray:
        from golden_replay.pool.ray import Cluster as pool
    micros = golden.micros.tolist()
    with ExitStack() as stack:
        workers = cache(lambda: stack.enter_context(pool(job, staging.folder)))  # a set's list of members has no cases

        def run(positions: Sequence[int]) -> None:
            if positions:
                with progress("Replaying", len(positions)) as advance:
                    workers().run(golden, positions, micros, advance)
            if once:
                stack.close()

        yield run


def suite_setup(suite: str, setup: Setup) -> Setup:
    if suite not in BUILT_IN and not (suite.endswith(".py") and Path(suite).is_file()):
        raise GoldenError(f"There is no suite {suite!r}. Name a Python file, or one of {', '.join(BUILT_IN)}.")
    return replace(setup, device=setup.device or ("npu" if setup.emulated_chip else "cpu"))


def record_suite(suite: str, staging: Staging, selection: str | None, setup: Setup) -> Path:
    with Pool(Job(staging.plan, "cpu", setup, suite, plans=True), staging.folder) as workers:
        try:
            with progress("Recording", None) as advance:
                ids = workers.run_plan(matcher(selection), advance)
        except GoldenError as error:
            # After a mistake in the suite, the cases before it must not block the next try.
            if not workers.has_plan and not isinstance(error, RunStopped):
                workers.stop()
                staging.clear()
            raise
    if not ids:
        raise GoldenError(f"{suite} yields no calls. Yield `golden.suite.call(op, ...)` from `cases`.")
    select(ids, selection, suite)  # refuses a selection that matched nothing
    with Journals([staging.plan]) as plan, Journals(staging.journal_paths()) as journals:
        return staging.publish(staging.header(journals), journals, [journals, plan])

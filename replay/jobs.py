"""Whole runs, from the side that has no torch: replay a recording, or record a suite."""

from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from golden.errors import GoldenError
from golden.model import Header, Origin
from golden.options import Setup
from golden.progress import progress
from golden.selection import select
from golden.store.journal import Journals
from golden.store.reader import Recording
from golden.store.staging import Staging
from golden_recorder.suites import BUILT_IN
from golden_replay.workers import Job, Workers

_PLANNED_MICROS = 20_000


def _kind(devices: str) -> str:
    kinds = {device.partition(":")[0] for device in devices.split(",")}
    if len(kinds) > 1:
        raise GoldenError(f"--device {devices} mixes kinds of device. Run once for each kind.")
    return kinds.pop()


def replay(golden: Recording, staging: Staging, positions: Sequence[int], origin: Origin, setup: Setup) -> None:
    """Leave the outcomes of the cases at these positions in the staging folder's journals."""
    device = setup.device or golden.header.device
    header = replace(golden.header, device=_kind(device), environments={}, origin=origin)
    staging.begin(header)
    job = Job(golden.path.absolute(), golden.header.device, replace(setup, device=device))
    with Workers(job, staging.folder) as workers, progress("Replaying", len(positions)) as advance:
        workers.run(golden, positions, golden.micros.tolist(), advance)


def record_suite(suite: str, staging: Staging, selection: str | None, setup: Setup) -> Path:
    if suite not in BUILT_IN and not (suite.endswith(".py") and Path(suite).is_file()):
        raise GoldenError(f"There is no suite {suite!r}. Name a Python file, or one of {', '.join(BUILT_IN)}.")
    device = setup.device or ("npu" if setup.emulated_chip else "cpu")
    staging.begin(Header("suite", Path(suite).name, _kind(device)))
    job = Job(staging.plan, "cpu", replace(setup, device=device), suite)
    with Workers(job, staging.folder) as workers:
        workers.wait_for_plan()
        with Journals([staging.plan]) as plan:
            if not len(plan):
                raise GoldenError(
                    f"{suite} yields no calls, so nothing was recorded. Yield `golden.suite.call(op, ...)`."
                )
            positions = select([case.id for case in plan], selection, suite)
            with progress("Recording", len(positions)) as advance:
                workers.run(plan, positions, [_PLANNED_MICROS] * len(plan), advance)
    with Journals([staging.plan]) as plan, Journals(staging.journal_paths()) as journals:
        return staging.publish(staging.header(journals), journals, [journals, plan])

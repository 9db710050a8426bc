"""Recording a suite of calls."""

from pathlib import Path

from golden.api import StrPath
from golden.api.destination import new_recording
from golden.model.records import Header
from golden.options import DEFAULT_TIMEOUT, Imports, Setup, checked_options
from golden.support.privacy import scrub
from golden.support.selection import matcher
from golden_recorder.suites import record as suites
from golden_replay.pool.jobs import common_kind


def record_suite(
    path: StrPath,
    suite: StrPath,
    *,
    select: str | None = None,
    force: bool = False,
    device: str | None = None,
    imports: Imports = (),
    emulated_chip: str | None = None,
    seed: int | None = None,
    draws: int | None = None,
    jobs: int = 1,
    timeout: float = DEFAULT_TIMEOUT,
) -> Path:
    """Record a built-in suite or a suite file, and return the file written. `select` is a `-k` expression."""
    setup = checked_options(
        Setup,
        device=device,
        imports=imports,
        emulated_chip=emulated_chip,
        seed=seed,
        draws=draws,
        jobs=jobs,
        timeout=timeout,
    )
    matcher(select)  # refuse a bad expression before the work
    setup = suites.suite_setup(str(suite), setup)
    partial = scrub(f"-k {select}") if select else None
    header = Header("suite", Path(suite).name, common_kind(str(setup.device)), partial=partial)
    with new_recording(path, header, setup, force=force) as staging:
        return suites.record_suite(str(suite), staging, select, setup)

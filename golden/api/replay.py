"""Running a recording's calls again, and judging the results."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from msgspec.structs import replace

from golden.api import StrPath, require_torch
from golden.api.judging import check_compared, judging_from
from golden.api.leftovers import leftovers_of, place_for_results, remove_if_outdated
from golden.api.outputs import check_output
from golden.api.paths import for_this_chip
from golden.errors import GoldenError
from golden.judge.recordings import FALSE_ALARM_BUDGET, Judging
from golden.model.records import Origin
from golden.options import DEFAULT_TIMEOUT, Imports, Setup, checked_options
from golden.report.build import combine, compare
from golden.report.formats.files import ReportFiles
from golden.report.model import Report
from golden.store.journal import Journals
from golden.store.reader import Recording
from golden.store.recording_set import RecordingSet
from golden.store.results import ReplayResults
from golden.store.sets import member_path
from golden.store.staging import Staging
from golden.support.scratch import scratch_folder
from golden.support.selection import matcher, nothing_matches
from golden_replay.pool import jobs as pool_jobs
from golden_replay.pool.shards import split

Shard = tuple[int, int]  # its number, from 1, and how many there are


def replay(
    path: StrPath,
    *,
    output: StrPath | None = None,
    force: bool = False,
    keep: bool = True,
    shard: Shard | None = None,
    device: str | None = None,
    backend: str | None = None,
    imports: Imports = (),
    emulated_chip: str | None = None,
    seed: int | None = None,
    draws: int | None = None,
    ray: str | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    select: str | None = None,
    policy: str = "default",
    accuracy: str | None = None,
    rules: StrPath | None = None,
    budget: float = FALSE_ALARM_BUDGET,
    jobs: int = 1,
    json: StrPath | None = None,
    junit: StrPath | None = None,
    markdown: StrPath | None = None,
    html: StrPath | None = None,
) -> Report:
    """Run a recording's calls again and judge the results. The options from `select` on are those of `diff`.

    The results go to `output`. Without one, those of a failing replay go beside the recording, if `keep` is set.
    """
    files = ReportFiles(json=json, junit=junit, markdown=markdown, html=html)
    judging = judging_from(
        select=select, policy=policy, accuracy=accuracy, rules=rules, budget=budget, jobs=jobs, pictures=bool(html)
    )
    setup = checked_options(
        Setup,
        device=device,
        backend=backend,
        imports=imports,
        emulated_chip=emulated_chip,
        seed=seed,
        draws=draws,
        jobs=jobs,
        ray=ray,
        timeout=timeout,
    )
    path = for_this_chip(path, setup)
    destination = for_this_chip(output, setup) if output else None
    with RecordingSet(path) as goldens, ExitStack() as stack:
        require_torch()
        positions = choose(goldens, select, shard)
        stagings, reports = {}, {}
        for member in goldens:
            if destination:
                check_output(member_path(destination, member), goldens.paths, force=force)
            staging = Staging(member_path(destination, member)) if destination else scratch_staging()
            stagings[member] = stack.enter_context(staging)
        for member, golden in goldens.items():
            origin = Origin(golden.digest, golden.path.name, select, shard)
            name = stagings[member].name if destination else "the replay"
            with replaying(golden, stagings[member], origin, setup, judging, name=name, once=True) as run:
                reports[member] = run(positions[member])
        check_compared(reports, goldens, select)
        has_passed = all(report.ok for report in reports.values())
        removed = _remove_outdated(goldens, stagings, positions) if has_passed else []
        if destination:
            _keep_results(goldens, stagings, stagings, reports)
        elif keep and not has_passed:
            with suppress(GoldenError):  # the report matters more than a place to keep the results
                place = place_for_results(goldens, shard)
                targets = {member: stack.enter_context(Staging(member_path(place, member))) for member in goldens}
                _keep_results(goldens, stagings, targets, reports)
    report = combine(reports)
    report.setup = setup
    report.remarks += [f"Removed {path}, since this replay outdates its results." for path in removed]
    files.write(report)
    return report


@contextmanager
def replaying(
    golden: Recording, staging: Staging, origin: Origin, setup: Setup, judging: Judging, *, name: str, once: bool
) -> Iterator[Callable[[Sequence[int]], Report]]:
    """A function that replays the cases at some positions, and diffs their results, called `name`, with the golden."""

    def run_and_judge(positions: Sequence[int]) -> Report:
        run(positions)
        with _results(golden, staging, positions, name) as results:
            return compare(golden, results, judging, positions)

    with pool_jobs.replaying(golden, staging, origin, setup, once=once) as run:
        yield run_and_judge


def replay_in_process(path: StrPath, *, policy: str) -> Report:
    """Replay one file in this process, whose kernels no worker would have."""
    from golden_replay.in_process import replay_cases

    judging = judging_from(policy=policy)
    with Recording(path) as golden, scratch_staging() as staging:
        positions = list(range(len(golden.ids)))
        staging.begin(replace(golden.header, environments={}, origin=Origin(golden.digest, golden.path.name)))
        replay_cases(golden, positions, staging.folder / "0.journal")
        with _results(golden, staging, positions, "the replay") as results:
            return compare(golden, results, judging, positions)


@contextmanager
def _results(golden: Recording, staging: Staging, positions: Sequence[int], name: str) -> Iterator[ReplayResults]:
    with Journals(staging.journal_paths()) as journals:
        yield ReplayResults(journals, golden, positions, staging.header(journals), name)


@contextmanager
def scratch_staging() -> Iterator[Staging]:
    """A place for the journals of a replay that has no output."""
    with scratch_folder() as folder, Staging(folder / "replay.h5") as staging:
        yield staging


def checked_shard(shard: Shard | None) -> Shard:
    if shard and not (len(shard) == 2 and all(isinstance(number, int) for number in shard)):
        raise GoldenError(f"{shard!r} is not a shard. Give its number and their count, such as (2, 4).")
    number, count = shard or (1, 1)
    if not 1 <= number <= count:
        raise GoldenError(f"There is no shard {number}/{count}. They count from 1.")
    return number, count


def choose(goldens: RecordingSet, select: str | None, shard: Shard | None) -> dict[str, list[int]]:
    """The positions of the cases to run in each member."""
    number, count = checked_shard(shard)
    matches = matcher(select)
    chosen = {
        member: [position for position, case_id in enumerate(golden.ids) if matches(case_id)]
        for member, golden in goldens.items()
    }
    most = max(map(len, chosen.values()))
    if not most:
        raise nothing_matches(select, goldens.ids, goldens.main.name)
    if most < count:
        raise GoldenError(f"{most} cases cannot fill {count} shards. Use fewer shards.")
    if not shard:
        return chosen
    return {member: split(found, goldens[member].micros, count)[number - 1] for member, found in chosen.items()}


def _keep_results(
    goldens: RecordingSet,
    stagings: Mapping[str, Staging],
    targets: Mapping[str, Staging],
    reports: Mapping[str, Report],
) -> None:
    """Publish each member's journals at its target, and tell its report where."""
    run = os.urandom(16).hex() if len(goldens) > 1 else goldens.main.header.run
    for member in reversed(list(goldens)):  # the file that lists the others comes last
        with Journals(stagings[member].journal_paths()) as journals:
            header = replace(stagings[member].header(journals), run=run)
            written = targets[member].publish(header, journals, [journals, goldens[member]])
        reports[member].results_path = str(written)


def _remove_outdated(
    goldens: RecordingSet, stagings: Mapping[str, Staging], positions: Mapping[str, Sequence[int]]
) -> list[Path]:
    """Remove the results of earlier replays that this one contradicts, and return their paths."""
    leftovers = [path for path in leftovers_of(goldens) if path.resolve() != stagings[""].destination]
    if not leftovers:
        return []
    with ExitStack() as stack:
        results = {
            member: stack.enter_context(_results(golden, stagings[member], positions[member], "the replay"))
            for member, golden in goldens.items()
        }
        return [leftover for leftover in leftovers if remove_if_outdated(leftover, goldens, results)]

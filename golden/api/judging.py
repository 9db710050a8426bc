"""Replaying and diffing."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import h5py
from msgspec.structs import replace

from golden.api import StrPath, require_torch
from golden.api.paths import check_output, for_chip_of, for_this_chip, may_replace
from golden.errors import GoldenError
from golden.judge.policy import Policy
from golden.judge.recordings import FALSE_ALARM_BUDGET, Judging
from golden.judge.rules.load import find_rules
from golden.model.records import Origin, Verdict
from golden.options import Setup, options_from
from golden.report.build import compare
from golden.report.model import Report
from golden.store.reader import Recording
from golden.store.sets import member_path, member_paths
from golden.support.selection import matcher, nothing_matches

if TYPE_CHECKING:
    from golden.store.staging import Staging

REPORT_FILES = ("json", "junit", "markdown", "html")


def diff(recorded: StrPath, replayed: StrPath, **options: Any) -> Report:
    """Judge one recording against another. It needs no torch.

    The options are `select`, `policy` ("exact" or "tolerant"), `rules` (a file), `budget` (of false alarms), `jobs`,
    and a path for each report to write: `json`, `junit`, `markdown`, `html`.
    """
    recorded = for_chip_of(recorded, replayed)
    files = _report_files(options)
    judging = judging_from(options, "html" in files)
    options_from(options)
    with ExitStack() as stack:
        ours, theirs = open_set(stack, recorded), open_set(stack, replayed)
        if ours.keys() != theirs.keys():
            raise GoldenError(
                f"{recorded} and {replayed} hold other processes: {' '.join(sorted(ours.keys() ^ theirs.keys()))} "
                "is in only one. Record both with the same number of processes."
            )
        reports = {member: compare(ours[member], theirs[member], judging) for member in ours}
        for member, report in reports.items():
            report.results_path = theirs[member].name
        return _conclude(reports, ours, judging, files)


def replay(
    path: StrPath,
    *,
    output: StrPath | None = None,
    force: bool = False,
    keep: bool = True,
    shard: tuple[int, int] | None = None,
    **options: Any,
) -> Report:
    """Run a recording's calls again and judge the results. The options are those of `diff` and the fields of `Setup`.

    The results go to `output`. Without one, those of a failing replay go beside the recording, if `keep` is set.
    """
    from golden.store.journal import Journals
    from golden.store.staging import Staging

    files = _report_files(options)
    judging = judging_from(options, "html" in files)
    (setup,) = options_from(options | {"jobs": judging.jobs}, Setup)
    path, output = for_this_chip(path, setup), output and for_this_chip(output, setup)
    with ExitStack() as stack:
        goldens = open_set(stack, path)
        require_torch()
        positions = _choose(goldens, judging.selection, shard)
        stagings = {member: stack.enter_context(_staging(output, member, goldens, force)) for member in goldens}
        reports, token = {}, os.urandom(16).hex() if len(goldens) > 1 else None
        for member, golden in goldens.items():
            origin = Origin(golden.digest, golden.path.name, judging.selection, shard)
            shown = str(member_path(Path(output), member)) if output else "the replay"
            with replaying(golden, stagings[member], origin, setup, judging, shown, once=True) as run:
                reports[member] = run(positions[member])
        _check_compared(reports, goldens, judging.selection)

        def keep_results(targets: dict[str, Staging]) -> None:
            for member in reversed(goldens):  # the file that lists the others comes last
                with Journals(stagings[member].journal_paths()) as journals:
                    header = stagings[member].header(journals)
                    header = replace(header, run=token or header.run)
                    written = targets[member].publish(header, journals, [journals, goldens[member]])
                reports[member].results_path = str(written)

        if output:
            keep_results(stagings)
        elif keep and not all(report.ok for report in reports.values()):
            with suppress(GoldenError):  # the report matters more than a place to keep the results
                place = _place_for_results(path, goldens, shard)
                keep_results({member: stack.enter_context(Staging(member_path(place, member))) for member in goldens})
        return _conclude(reports, goldens, judging, files)


@contextmanager
def replaying(
    golden: Recording, staging: "Staging", origin: Origin, setup: Setup, judging: Judging, name: str, once: bool
) -> Iterator[Callable[[Sequence[int]], Report]]:
    """A function that replays the cases at some positions, and diffs their results with the golden."""
    from golden.store.journal import Journals
    from golden.store.results import ReplayResults
    from golden_replay.pool import jobs

    def run_and_judge(positions: Sequence[int]) -> Report:
        run(positions)
        with Journals(staging.journal_paths()) as journals:
            results = ReplayResults(journals, golden, positions, staging.header(journals), name)
            return compare(golden, results, judging, positions)

    with jobs.replaying(golden, staging, origin, setup, once) as run:
        yield run_and_judge


def open_set(stack: ExitStack, path: StrPath) -> dict[str, Recording]:
    """A recording under the empty name, and those of its program's other processes under theirs."""
    whole = stack.enter_context(Recording(path))
    others = member_paths(whole.path, whole.header.members).items()
    found = {"": whole} | {member: stack.enter_context(Recording(file)) for member, file in others if member}
    for recording in found.values():
        if recording.header.run != whole.header.run:
            raise GoldenError(f"{recording.name} comes from another run than {whole.name}. Copy the whole set again.")
    return found


def judging_from(options: dict[str, Any], pictures: bool = False) -> Judging:
    """Takes its own options out of `options`."""
    selection, rules = options.pop("select", None), options.pop("rules", None)
    budget, jobs = options.pop("budget", FALSE_ALARM_BUDGET), options.pop("jobs", 1)
    if not 0 < budget < 1 or jobs < 1:
        raise GoldenError("The budget is a probability between 0 and 1, and jobs a count from 1. Correct that option.")
    matcher(selection)  # refuse a bad expression before the work
    policy = Policy.named(options.pop("policy", "default"))
    return Judging(selection, policy, find_rules(rules and Path(rules)), budget, jobs, pictures)


def _report_files(options: dict[str, Any]) -> dict[str, Path]:
    files = {kind: Path(path) for kind in REPORT_FILES if (path := options.pop(kind, None))}
    for kind, path in files.items():
        if path.is_dir():
            raise GoldenError(f"--{kind} {path} is a folder. Give the path of the file to write.")
        if h5py.is_hdf5(path):
            raise GoldenError(f"--{kind} {path} would replace a recording. Give the report a path of its own.")
    return files


def _choose(
    goldens: dict[str, Recording], selection: str | None, shard: tuple[int, int] | None
) -> dict[str, list[int]]:
    from golden_replay.pool.shards import split

    matches, chosen = matcher(selection), {}
    if shard and not (len(shard) == 2 and all(isinstance(number, int) for number in shard)):
        raise GoldenError(f"{shard!r} is not a shard. Give its number and their count, such as (2, 4).")
    index, count = shard or (1, 1)
    if not 1 <= index <= count:
        raise GoldenError(f"There is no shard {index}/{count}. They count from 1.")
    for member, golden in goldens.items():
        chosen[member] = [position for position, case_id in enumerate(golden.ids) if matches(case_id)]
    most = max(map(len, chosen.values()))
    if not most:
        raise _nothing_matches(goldens, selection)
    if most < count:
        raise GoldenError(f"{most} cases cannot fill {count} shards. Use fewer shards.")
    return (
        {member: split(found, goldens[member].micros, count)[index - 1] for member, found in chosen.items()}
        if shard
        else chosen
    )


@contextmanager
def _staging(output: StrPath | None, member: str, goldens: dict[str, Recording], force: bool) -> Iterator["Staging"]:
    import tempfile

    from golden.store.staging import Staging

    if not output:
        with tempfile.TemporaryDirectory(prefix="golden-") as folder, Staging(Path(folder, "replay.h5")) as staging:
            yield staging
        return
    path = member_path(Path(output), member)
    check_output(path, [golden.path for golden in goldens.values()], force)
    with Staging(path) as staging:
        yield staging


def _place_for_results(path: Path, goldens: dict[str, Recording], shard: tuple[int, int] | None) -> Path:
    """Beside the golden, or else in the current folder."""
    stem = path.stem + (f".{shard[0]}of{shard[1]}" if shard else "")
    for folder in (path.parent, Path()):
        for number in ("", *range(2, 10)):
            place = folder / f"{stem}{number and f'.{number}'}.new.h5"
            if os.access(folder, os.W_OK) and all(may_replace(member_path(place, member)) for member in goldens):
                return place
    raise GoldenError("There is no folder to keep the results in.")


def _nothing_matches(goldens: dict[str, Recording], selection: str | None) -> GoldenError:
    ids = [case_id for golden in goldens.values() for case_id in golden.ids]
    return nothing_matches(selection, ids, goldens[""].name)


def _check_compared(reports: dict[str, Report], goldens: dict[str, Recording], selection: str | None) -> None:
    """No failures would read as a pass."""
    if any(result.verdict is not Verdict.SKIPPED for report in reports.values() for result in report.results):
        return
    reasons = [report.results[0].reason for report in reports.values() if report.results]
    if not reasons:
        raise _nothing_matches(goldens, selection)
    raise GoldenError(f"No case was compared: every one was skipped ({reasons[0]}). Record or select others.")


def _conclude(
    reports: dict[str, Report], goldens: dict[str, Recording], judging: Judging, files: dict[str, Path]
) -> Report:
    _check_compared(reports, goldens, judging.selection)
    report = (
        reports[""]
        if len(reports) == 1
        else Report.combined({member: found for member, found in reports.items() if found.results or not found.ok})
    )
    for kind, path in files.items():
        from golden.report.formats.files import WRITERS

        path.parent.mkdir(parents=True, exist_ok=True)
        WRITERS[kind](report, path)
    return report

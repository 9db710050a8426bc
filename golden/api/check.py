"""Judging a device with no golden: a suite, a recording or a program against the oracles."""

import itertools
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from golden.api import StrPath, require_torch
from golden.api.judging import judging_from, refuse_if_all_skipped
from golden.api.outputs import check_output, may_replace
from golden.api.paths import for_this_chip
from golden.api.record import capture_program
from golden.api.replay import Shard, checked_shard, choose, scratch_staging
from golden.errors import GoldenError
from golden.judge.check import judge_examination
from golden.judge.checked import CheckedCases, ExpectedCases
from golden.judge.recordings import FALSE_ALARM_BUDGET, Judging
from golden.model.records import Header, Origin
from golden.options import DEFAULT_MAX_SIZE, DEFAULT_TIMEOUT, Filters, Imports, Patterns, Setup, Steps, checked_options
from golden.report.build import combine, report_on_check
from golden.report.formats.files import ReportFiles
from golden.report.model import Report
from golden.store import hdf5
from golden.store.journal import Journals
from golden.store.reader import Recording
from golden.store.recording_set import RecordingSet
from golden.store.sets import member_path
from golden.store.staging import Staging
from golden.support.progress import progress
from golden.support.scratch import scratch_folder
from golden.support.selection import matcher
from golden.trials import Check
from golden_recorder.suites import record as suites
from golden_replay.pool.job import Action, Job
from golden_replay.pool.jobs import common_kind
from golden_replay.pool.pool import Pool

CALLS_PER_SIGNATURE = 2


@dataclass
class _Part:
    """The check of one file or suite, while its journals are open."""

    expected: ExpectedCases
    report: Report


def check(
    subject: StrPath | Sequence[StrPath] = (),
    *,
    suite: StrPath | None = None,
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
    timeout: float = DEFAULT_TIMEOUT,
    ops: Patterns = (),
    skip_ops: Patterns = (),
    modules: Patterns = (),
    steps: Steps = (),
    step_module: str = "",
    max_per_signature: int | None = None,
    paused: bool = False,
    max_size: float = DEFAULT_MAX_SIZE,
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
    """Judge a device against float64 and the other oracles, on the calls of a `suite` or of the `subject`.

    That is a recording, a script, or a program as `record_program` takes it, with that function's filters. The other
    options are those of `replay`. The failures go to `output`, or else into the current folder if `keep` is set.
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
        timeout=timeout,
    )
    filters = checked_options(
        Filters,
        ops=ops,
        skip_ops=skip_ops,
        modules=modules,
        steps=steps,
        step_module=step_module,
        max_per_signature=max_per_signature,
        paused=paused,
        max_size=max_size,
    )
    words = [os.fspath(word) for word in ([subject] if isinstance(subject, str | os.PathLike) else subject)]
    if bool(suite) == bool(words):
        raise GoldenError("Say what to check: either --suite NAME, or a recording, or SCRIPT.py, or -m MODULE.")
    is_program = bool(words) and not _names_a_recording(words)
    if not is_program and filters != Filters():
        raise GoldenError("Those filters are for programs. Choose the cases of a suite or a recording with -k.")
    require_torch()
    destination = for_this_chip(output, setup) if output else None
    if destination:
        check_output(destination, [Path(word) for word in words[:1] if Path(word).is_file()], force=force)
    with ExitStack() as stack:
        if suite:
            parts = {"": stack.enter_context(_of_suite(str(suite), setup, judging, shard))}
        else:
            path = (
                stack.enter_context(_captured(words, filters, setup)) if is_program else for_this_chip(words[0], setup)
            )
            goldens = stack.enter_context(RecordingSet(path))
            judges_captured = is_program and not setup.device
            parts = {
                member: stack.enter_context(_of_recording(goldens[member], chosen, setup, judging, judges_captured))
                for member, chosen in choose(goldens, select, shard).items()
            }
            if is_program:
                _add_failed_status(parts[""].report, goldens.main.header)
        report = combine({member: part.report for member, part in parts.items()})
        report.setup = setup
        if report.ok:
            refuse_if_all_skipped(report.results)
        if destination:
            _keep_failures(parts, destination, shard, force=force)
        elif keep and any(next(part.expected.failures(), None) for part in parts.values()):
            with suppress(GoldenError):  # the report matters more than a place to keep the failures
                _keep_failures(parts, _place_for_failures(parts, shard), shard, force=False)
    files.write(report)
    return report


def _names_a_recording(words: Sequence[str]) -> bool:
    if not (words[0].endswith(".h5") or hdf5.has_signature(Path(words[0]))):
        return False
    if words[1:]:
        raise GoldenError(f"{words[0]} is a recording, and takes no arguments. Leave out {words[1]}.")
    return True


def _job(header: Header, setup: Setup, judging: Judging, *, judges_captured: bool = False) -> Job:
    in_suite = header.kind == "suite"
    judge = partial(judge_examination, judging, in_program=not in_suite)
    return Job(Action.CHECK, setup, header.device, check=Check(judge, in_suite, judges_captured))


@contextmanager
def _of_suite(suite: str, setup: Setup, judging: Judging, shard: Shard | None) -> Iterator[_Part]:
    """A suite is planned as it runs, so its shards take the matching cases in turn."""
    setup = suites.suite_setup(suite, setup)
    header, (number, count) = Header("suite", Path(suite).name), checked_shard(shard)
    matches, turns = matcher(judging.selection), itertools.cycle(range(1, count + 1))
    with scratch_staging() as staging:
        staging.begin(replace(header, device=common_kind(str(setup.device))))
        job = _job(header, setup, judging)
        suites.run_suite(suite, job, staging, judging.selection, lambda name: matches(name) and next(turns) == number)
        with Journals([staging.plan]) as inputs, Journals(staging.journal_paths(), inputs) as journals:
            if not len(journals):
                raise GoldenError(f"{suite} has too few cases to fill {count} shards. Use fewer shards.")
            yield _part(journals, staging, judging, is_whole=not shard)


@contextmanager
def _of_recording(
    golden: Recording, positions: Sequence[int], setup: Setup, judging: Judging, judges_captured: bool
) -> Iterator[_Part]:
    setup = replace(setup, device=setup.device or golden.header.device)
    with scratch_staging() as staging:
        staging.begin(replace(golden.header, device=common_kind(str(setup.device)), environments={}, ancestors=()))
        if positions:
            job = _job(golden.header, setup, judging, judges_captured=judges_captured)
            with Pool(job, staging.folder, golden) as pool, progress("Checking", len(positions)) as advance:
                pool.run(positions, advance)
        with Journals(staging.journal_paths(), golden) as journals:
            program = golden if judges_captured else None
            yield _part(journals, staging, judging, program, is_whole=len(positions) == len(golden))


def _part(
    journals: Journals, staging: Staging, judging: Judging, program: Recording | None = None, *, is_whole: bool
) -> _Part:
    found = CheckedCases(journals, staging.header(journals))
    expected = ExpectedCases(found)
    return _Part(expected, report_on_check(expected, found, judging, program, is_whole=is_whole))


@contextmanager
def _captured(words: list[str], filters: Filters, setup: Setup) -> Iterator[Path]:
    """Run a program, and keep a sample of its calls for as long as the block lasts."""
    filters = replace(filters, max_per_signature=filters.max_per_signature or CALLS_PER_SIGNATURE, for_check=True)
    with scratch_folder() as folder:
        yield capture_program(folder / "program.h5", words, filters, replace(setup, device=None), force=False)[0]


def _add_failed_status(report: Report, header: Header) -> None:
    if header.status and not header.incomplete:
        report.failed_run = f"{header.title} failed with status {header.status}, so it may have stopped early."


def _place_for_failures(parts: Mapping[str, _Part], shard: Shard | None) -> Path:
    stem = Path(parts[""].expected.header.title).stem or "check"
    place = Path(f"{stem}.{shard[0]}of{shard[1]}.failures.h5" if shard else f"{stem}.failures.h5")
    if not all(may_replace(member_path(place, member)) for member in parts):
        raise GoldenError(f"{place} is taken.")
    return place


def _keep_failures(parts: Mapping[str, _Part], place: Path, shard: Shard | None, *, force: bool) -> None:
    """Write each member's failures as a recording that holds the right answers."""
    run = os.urandom(16).hex() if len(parts) > 1 else ""
    for member, part in reversed(list(parts.items())):  # the file that lists the others comes last
        path, expected = member_path(place, member), part.expected
        check_output(path, [], force=force)
        origin = Origin("", expected.header.title, shard=shard)  # which lets a later check replace the file
        header = replace(
            expected.header, origin=origin, run=run, incomplete=None, status=0, notes=(), repeats=0, partial=None
        )
        with Staging(path) as staging:
            sources = [expected] if expected.fallback is None else [expected, expected.fallback]
            part.report.failures_path = str(staging.publish(header, expected.failures(), sources))

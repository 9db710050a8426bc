"""Tests marked `golden`: their torch calls are recorded once, and captured and diffed on every later run."""

import os
import shutil
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from inspect import signature
from pathlib import Path
from typing import Any

import pytest

import golden
from golden.api.block import prepare_process
from golden.api.paths import for_this_chip
from golden.api.replay import replay_in_process
from golden.describe.cases import listing
from golden.describe.summaries import recorded_summary
from golden.errors import GoldenError
from golden.judge.case import OTHER_RANGES
from golden.options import Setup, checked_options
from golden.plugin.collect import replay_options
from golden.plugin.orphans import file_stem, folder_of
from golden.report.model import Report
from golden.support.scratch import scratch_folder

_HAS_KERNELS = pytest.StashKey[bool]()
_IS_SEEDED = pytest.StashKey[bool]()
_MARKER_OPTIONS = ["per_chip", *(name for name in signature(golden.record).parameters if name not in ("path", "title"))]


def title_of(item: pytest.Item) -> str:
    return f"{item.path.name}::{item.nodeid.partition('::')[2]}"


def import_kernels(config: pytest.Config) -> None:
    """Import the modules of `--golden-import` here, where marked tests run. With a device, they are for its replay."""
    options = replay_options(config)
    if options["imports"] and not options["device"] and _HAS_KERNELS not in config.stash:
        with _failing_the_test():
            prepare_process(checked_options(Setup, imports=options["imports"], emulated_chip=options["emulated_chip"]))
        config.stash[_HAS_KERNELS] = True


def seed_fixture(name: str, owner: Any) -> None:
    """Seed the fixture that is about to be set up for `owner`, which is a test or a wider scope.

    A test's own fixtures share one seeding, so that one of them can still seed for the others.
    """
    if not isinstance(owner, pytest.Item):
        label = name
    elif _IS_SEEDED in owner.stash or (seed := _marker_options(owner)["seed"]) is None:
        return
    else:
        label = f"fixtures {seed}"  # not the body's seed, or the two would draw the same values
        owner.stash[_IS_SEEDED] = True
    with _failing_the_test():
        prepare_process(Setup(seed=zlib.crc32(label.encode())))


def _marker_options(item: pytest.Item) -> dict[str, Any]:
    marker = item.get_closest_marker("golden")
    assert marker
    return {"seed": 0, **marker.kwargs}


@contextmanager
def _failing_the_test() -> Iterator[None]:
    try:
        yield
    except GoldenError as error:
        raise pytest.fail.Exception(str(error), pytrace=False) from None


@contextmanager
def checked(item: pytest.Item) -> Iterator[None]:
    """Capture a test's body. Then make that its golden, or check it against the one that it has."""
    item.stash[_IS_SEEDED] = True  # a fixture that the body asks for draws from the body's seed
    with _failing_the_test(), _checked(item):
        yield


@contextmanager
def _checked(item: pytest.Item) -> Iterator[None]:
    recording = _marker_options(item)
    if unknown := recording.keys() - _MARKER_OPTIONS:
        raise GoldenError(f"The marker has no option {min(unknown)!r}. Choose from {', '.join(_MARKER_OPTIONS)}.")
    chip = ".{device}" if recording.pop("per_chip", False) else ""
    path = for_this_chip(folder_of(item.path) / f"{file_stem(item)}{chip}.h5", Setup())
    with scratch_folder() as scratch:
        captured, home = scratch / path.name, Path.cwd()
        with golden.record(captured, title=title_of(item), **recording):
            yield
        if getattr(item, "_excinfo", None):  # unittest reports a failure or a skip without raising
            return
        with ExitStack() as stack:  # the test may have left for another folder, with other rules
            stack.callback(os.chdir, Path.cwd())
            os.chdir(home)
            path = path.relative_to(home) if path.is_relative_to(home) else path
            summary = recorded_summary(captured)
            remarks = summary.remarks
            if item.config.getoption("golden_record"):
                if summary.errors:
                    pytest.fail("\n".join(summary.errors), pytrace=False)
                _install(captured, path)
                remarks = [*remarks, "\n".join(summary.rules)]
            else:
                _check(captured, path, replay_options(item.config))
    for remark in filter(None, remarks):  # what went unrecorded is unchecked, however the rest fared
        item.warn(pytest.PytestWarning(f"golden: {remark}"))


def _check(captured: Path, path: Path, options: dict[str, Any]) -> None:
    if not path.exists():
        pytest.fail(f"There is no golden at {path}. Record it with --golden-record, and commit it.", pytrace=False)
    new, policy = path.with_suffix(".new.h5"), options["policy"]
    report = golden.diff(path, captured, policy=policy)
    if not (report.ok or _fails_only_for_ranges(report)):
        shutil.move(captured, new)
        pytest.fail(str(golden.diff(path, new, policy=policy)), pytrace=False)
    # A capture has no float64 results and sees no stray write, so even a case with the same bits needs its replay.
    if not (report := replay_in_process(path, policy=policy)).ok:
        report.results_path = str(shutil.move(captured, new))
        pytest.fail(str(report), pytrace=False)
    new.unlink(missing_ok=True)
    if options["device"] and not (report := golden.replay(path, **options)).ok:
        pytest.fail(str(report), pytrace=False)


def _fails_only_for_ranges(report: Report) -> bool:
    """Whether seeded calls with other ranges are all that failed. The replay of the golden judges those."""
    return not report.problems and all(result.finding.reason == OTHER_RANGES for result in report.failures)


def _install(captured: Path, path: Path) -> None:
    """Make a capture the golden, unless nothing changed: recording again should leave version control clean."""
    path.with_suffix(".new.h5").unlink(missing_ok=True)  # accepting those results would undo this recording
    with suppress(GoldenError), golden.open(path) as old, golden.open(captured) as new:
        if list(listing(old, None, with_values=True)) == list(listing(new, None, with_values=True)):
            return
    golden.merge(path, [captured], force=True)

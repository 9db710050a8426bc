"""Tests marked `golden`: their torch calls are recorded once, and captured and diffed on every later run."""

import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from inspect import signature
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pytest

import golden
from golden.api.paths import for_this_chip
from golden.describe.cases import listing
from golden.describe.summaries import recorded_summary
from golden.errors import GoldenError
from golden.options import Setup
from golden.plugin.collect import replay_options
from golden.plugin.orphans import file_stem, folder_of

_MARKER_OPTIONS = ["per_chip", *(name for name in signature(golden.record).parameters if name not in ("path", "title"))]


def title_of(item: pytest.Item) -> str:
    return f"{item.path.name}::{item.nodeid.partition('::')[2]}"


@contextmanager
def checked(item: pytest.Item) -> Iterator[None]:
    try:
        with _checked(item):
            yield
    except GoldenError as error:
        raise pytest.fail.Exception(str(error), pytrace=False) from None


@contextmanager
def _checked(item: pytest.Item) -> Iterator[None]:
    marker, options = item.get_closest_marker("golden"), replay_options(item.config)
    assert marker
    if unknown := marker.kwargs.keys() - _MARKER_OPTIONS:
        raise GoldenError(f"The marker has no option {min(unknown)!r}. Choose from {', '.join(_MARKER_OPTIONS)}.")
    recording = {"seed": 0, **marker.kwargs}
    chip = ".{device}" if recording.pop("per_chip", False) else ""
    path = for_this_chip(folder_of(item.path) / f"{file_stem(item)}{chip}.h5", Setup())
    with TemporaryDirectory(prefix="golden-") as scratch:
        captured, home = Path(scratch, path.name), Path.cwd()
        with golden.record(captured, title=title_of(item), **recording):
            yield
        if getattr(item, "_excinfo", None):  # unittest reports a failure or a skip without raising
            return
        with ExitStack() as stack:  # the test may have left for another folder, with other rules
            stack.callback(os.chdir, Path.cwd())
            os.chdir(home)
            path = path.relative_to(home) if path.is_relative_to(home) else path
            lines, is_well = recorded_summary(captured)
            if item.config.getoption("golden_record"):
                if not is_well:
                    pytest.fail("\n".join(lines[:-1]), pytrace=False)
                _install(captured, path)
            else:
                _check(captured, path, options)
    for line in lines[:-1]:  # what went unrecorded is unchecked, however the rest fared
        item.warn(pytest.PytestWarning(f"golden: {line}"))


def _check(captured: Path, path: Path, options: dict[str, Any]) -> None:
    if not path.exists():
        pytest.fail(f"There is no golden at {path}. Record it with --golden-record, and commit it.", pytrace=False)
    new = path.with_suffix(".new.h5")
    if not golden.diff(path, captured, policy=options["policy"]).ok:
        shutil.move(captured, new)
        pytest.fail(str(golden.diff(path, new, policy=options["policy"])), pytrace=False)
    new.unlink(missing_ok=True)
    if options["device"] and not (report := golden.replay(path, **options)).ok:
        pytest.fail(str(report), pytrace=False)


def _install(captured: Path, path: Path) -> None:
    """Make a capture the golden, unless nothing changed: recording again should leave version control clean."""
    with suppress(GoldenError), golden.open(path) as old, golden.open(captured) as new:
        if list(listing(old, None, with_values=True)) == list(listing(new, None, with_values=True)):
            return
    golden.merge(path, [captured], force=True)

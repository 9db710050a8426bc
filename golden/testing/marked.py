"""Tests marked `golden`: their torch calls are recorded once, and captured and diffed on every later run."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

import golden
from golden.api.paths import for_this_chip
from golden.errors import GoldenError
from golden.model import Verdict
from golden.options import Setup
from golden.report.written import recorded_summary
from golden.testing.cases import replay_options
from golden.testing.orphans import file_stem, folder_of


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
    recording = {"seed": 0, **marker.kwargs}
    chip = ".{device}" if recording.pop("per_chip", False) else ""
    path = for_this_chip(folder_of(item.path) / f"{file_stem(item)}{chip}.h5", Setup())
    path = path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
    with TemporaryDirectory(prefix="golden-") as scratch:
        captured = Path(scratch, path.name)
        with golden.record(captured, title=title_of(item), **recording):
            yield
        if item.config.getoption("golden_record"):
            lines, is_well = recorded_summary(captured)
            if not is_well:
                pytest.fail("\n".join(lines[:-1]), pytrace=False)
            _install(captured, path)
            return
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
    """An unchanged golden stays as it is, so that recording again leaves version control clean."""
    with suppress(GoldenError):
        if path.exists() and all(result.verdict is Verdict.IDENTICAL for result in golden.diff(path, captured).results):
            return
    golden.merge(path, [captured], force=True)

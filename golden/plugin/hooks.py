"""Declares the options. The rest of the plugin, in `golden.plugin`, loads only once something uses it."""

from __future__ import annotations

import os
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

_ORPHANS = pytest.StashKey[list[str]]()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("golden")
    group.addoption("--golden-record", action="store_true", help="Record the goldens of tests marked `golden`.")
    group.addoption("--golden-device", metavar="D", help="Replay on this device.")
    group.addoption(
        "--golden-policy",
        choices=("default", "exact", "tolerant"),
        default="default",
        help="Which equivalent cases fail.",
    )
    group.addoption(
        "--golden-import", action="append", default=[], metavar="MODULE", help="Import this before replaying."
    )
    group.addoption("--golden-emulate-npu", action="store_true", help="Replay with a CPU-backed npu device.")
    parser.addini("golden_files", "Patterns of recordings to collect even when they are not named.", type="args")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "golden(**filters): record this test's torch calls, and compare them on later runs."
    )


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    """Collect a recording that is named or listed. Other projects have HDF5 files too."""
    if file_path.suffix != ".h5":
        return None
    is_listed = any(map(file_path.match, parent.config.getini("golden_files"))) and not file_path.match("*.new.h5")
    if not is_listed and not parent.session.isinitpath(file_path):
        return None
    from golden.plugin.collect import GoldenFile

    return GoldenFile.from_parent(parent, path=file_path)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    if not item.get_closest_marker("golden"):
        return (yield)
    from golden.plugin.marker import checked

    with checked(item):
        return (yield)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    if not any((folder / "goldens").is_dir() for folder in {path.parent for path in {item.path for item in items}}):
        return
    from golden.plugin.orphans import orphans

    config.stash[_ORPHANS] = [str(path) for path in orphans(config, items)]
    getattr(config, "workeroutput", {})["golden_orphans"] = config.stash[_ORPHANS]


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node: Any) -> None:
    """Fetch the orphans from a worker, since under xdist only the workers collect."""
    if found := getattr(node, "workeroutput", {}).get("golden_orphans"):
        node.config.stash[_ORPHANS] = found


def pytest_terminal_summary(terminalreporter: Any, config: pytest.Config) -> None:
    if found := config.stash.get(_ORPHANS, []):
        terminalreporter.section("goldens whose test is gone")
        for path in found:
            terminalreporter.line(os.path.relpath(path))

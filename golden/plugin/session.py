"""The hooks of a pytest session. What they call loads only once a test or a recording needs it."""

import os
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

_ORPHANS = pytest.StashKey[list[str]]()
_FIXTURES_OF_MARKED_TESTS = pytest.StashKey[set[str]]()


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    """Collect a recording that is named or listed. Other projects have HDF5 files too."""
    if file_path.suffix != ".h5":
        return None
    is_listed = any(map(file_path.match, parent.config.getini("golden_files"))) and not file_path.match("*.new.h5")
    if not is_listed and not parent.session.isinitpath(file_path):
        return None
    from golden.plugin.collect import GoldenFile

    return GoldenFile.from_parent(parent, path=file_path)


def pytest_collection_finish(session: pytest.Session) -> None:
    marked = (item for item in session.items if item.get_closest_marker("golden"))
    session.config.stash[_FIXTURES_OF_MARKED_TESTS] = {
        name for item in marked for name in getattr(item, "fixturenames", ())
    }


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup(item: pytest.Item) -> Generator[None, None, None]:
    if item.get_closest_marker("golden"):
        from golden.plugin.marker import import_kernels

        import_kernels(item.config)
    return (yield)


@pytest.hookimpl(tryfirst=True)
def pytest_fixture_setup(fixturedef: Any, request: Any) -> None:
    """Seed a fixture that a marked test needs. One of a wider scope may be set up for any earlier test."""
    if fixturedef.scope == "function":
        is_needed = request.node.get_closest_marker("golden") is not None
    else:
        is_needed = fixturedef.argname in request.config.stash.get(_FIXTURES_OF_MARKED_TESTS, ())
    if is_needed:
        from golden.plugin.marker import seed_fixture

        seed_fixture(fixturedef.argname, request.node)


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

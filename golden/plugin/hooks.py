"""Declares the options. pytest loads this module wherever golden is installed, so it must work in every release."""

from __future__ import annotations

import inspect

import pytest

_NEEDS = "golden needs pytest 7 and pluggy 1.1, or later ones. Upgrade them with `pip install -U pytest pluggy`."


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
    if hasattr(pytest, "StashKey") and "wrapper" in inspect.signature(pytest.hookimpl).parameters:
        config.pluginmanager.import_plugin("golden.plugin.session")
    else:
        config.pluginmanager.register(_TooOld())


class _TooOld:
    """Leaves other tests alone, and lets none that needs golden pass unchecked."""

    def pytest_collection_modifyitems(self, config: pytest.Config, items: list[pytest.Item]) -> None:
        if config.getini("golden_files") or any(item.get_closest_marker("golden") for item in items):
            raise pytest.UsageError(_NEEDS)

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        if any(argument.partition("::")[0].endswith(".h5") for argument in session.config.args):
            raise pytest.UsageError(_NEEDS)

"""Finds the goldens whose test is gone. It imports little, since it is asked wherever there is a `goldens` folder."""

import re
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import pytest

FOLDER = "goldens"


def file_stem(item: pytest.Item) -> str:
    """Name a test's golden: readably, and uniquely even on a file system that ignores case."""
    name = item.nodeid.partition("::")[2]
    plain = re.sub(r"[^\w-]+", "-", name).strip("-")[:80]
    return plain if plain == name == name.lower() else f"{plain}-{zlib.crc32(ascii(name).encode()):08x}"


def folder_of(test_file: Path) -> Path:
    return test_file.parent / FOLDER / test_file.stem


def orphans(config: pytest.Config, items: Sequence[pytest.Item]) -> Iterator[Path]:
    """Find the goldens that no test owns. `items` are all that were collected, before any was deselected."""
    if config.getoption("lf", False) or any("::" in argument for argument in config.args):
        return  # only a file that was collected whole says which of its tests are gone
    files = {item.path for item in items}
    alive = {folder_of(item.path) / file_stem(item) for item in items if item.get_closest_marker("golden")}
    for parent in sorted({file.parent for file in files}):
        for found in sorted(parent.glob(f"{FOLDER}/*/*.h5")):
            test_file = parent / f"{found.parent.name}.py"
            is_known = test_file in files or (not test_file.exists() and "test" in test_file.name)
            if (
                is_known
                and not found.name.endswith(".new.h5")
                and found.with_name(found.name.partition(".")[0]) not in alive
            ):
                yield found

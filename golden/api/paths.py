"""The paths that users give. `{device}` in one stands for the chip, so that one command serves a golden for each."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from golden.api import StrPath, require_torch
from golden.errors import GoldenError
from golden.options import Setup

PLACEHOLDER = "{device}"


def for_chip(path: StrPath, hardware: str) -> Path:
    return Path(str(path).replace(PLACEHOLDER, re.sub(r"[^a-z0-9]+", "-", hardware.lower()).strip("-")))


def for_this_chip(path: StrPath, setup: Setup) -> Path:
    """The chip is that of the chosen device; without one, this machine's accelerator, or else its CPU."""
    if PLACEHOLDER not in str(path):
        return Path(path)
    from golden_replay.pool.jobs import hardware

    require_torch()
    return for_chip(path, hardware(setup))


def for_chip_of(path: StrPath, results: StrPath) -> Path:
    """The chip is the one that `results` came from."""
    if PLACEHOLDER not in str(path):
        return Path(path)
    from golden.store.edit import chips
    from golden.store.reader import Recording
    from golden.store.sets import member_paths

    with Recording(results) as whole:
        members = member_paths(whole.path, whole.header.members)
    for member in members.values():
        with Recording(member) as recording:
            for hardware in chips(recording.header):
                return for_chip(path, hardware)
    raise GoldenError(f"{results} names no chip. Write the path without {PLACEHOLDER}.")


def may_replace(path: Path) -> bool:
    """Results can be made again. Anything else may be someone's only copy."""
    from golden.store.reader import Recording

    if not path.is_file() or not path.stat().st_size:
        return True
    with suppress(GoldenError), Recording(path) as existing:
        return existing.header.origin is not None
    return False


def check_output(path: Path, inputs: Sequence[Path], force: bool) -> None:
    if path.exists() and any(map(path.samefile, inputs)):
        raise GoldenError(f"-o {path} is also an input, which it would destroy. Choose another path.")
    if not force and not may_replace(path):
        raise GoldenError(
            f"{path} exists and is not a replay's result. Replace it with --force, or choose another path."
        )

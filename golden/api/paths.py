"""The paths that users give. `{device}` in one stands for the chip, so that one command serves a golden for each."""

import re
from pathlib import Path

from golden.api import StrPath, require_torch
from golden.options import Setup
from golden_replay.pool.chip import hardware

PLACEHOLDER = "{device}"


def for_chip(path: StrPath, hardware: str) -> Path:
    return Path(str(path).replace(PLACEHOLDER, re.sub(r"[^a-z0-9]+", "-", hardware.lower()).strip("-")))


def for_this_chip(path: StrPath, setup: Setup) -> Path:
    """Fill in the chip of the chosen device; without one, this machine's accelerator, or else its CPU."""
    if PLACEHOLDER not in str(path):
        return Path(path)
    require_torch()
    return for_chip(path, hardware(setup))

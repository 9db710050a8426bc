"""Finds the name of a chip, from the side that has no torch."""

import subprocess

import msgspec

from golden.errors import GoldenError
from golden.options import Setup
from golden_replay.pool import spawn


def hardware(setup: Setup) -> str:
    """Ask a new process which chip this setup runs on."""
    arguments, emulated = [msgspec.json.encode(setup).decode()], bool(setup.emulated_chip)
    process = spawn.start(
        "golden_replay.pool.hardware", arguments, emulated=emulated, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    )
    output, errors = process.communicate()
    if process.returncode:
        raise GoldenError(_last_line(errors))
    return _last_line(output)


def _last_line(output: bytes) -> str:
    return output.decode(errors="replace").strip().rpartition("\n")[2]

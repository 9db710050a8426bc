"""The Python API, which the command line and the pytest plugin call too.

This is the one part of `golden` that reaches up into the other two packages. It imports their modules that need torch
inside functions.
"""

import importlib.util
import os

from golden.errors import GoldenError

StrPath = str | os.PathLike[str]


def require_torch() -> None:
    if importlib.util.find_spec("torch") is None:
        raise GoldenError("Recording and replay need torch, which is not installed. Install it, or use `golden diff`.")

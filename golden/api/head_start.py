"""Lets a command's first worker import torch while the command is still loading itself."""

from contextlib import AbstractContextManager, nullcontext

from golden_replay.pool import starter


def head_start(*, emulated: bool, ray: str | None = None) -> AbstractContextManager[None]:
    return nullcontext() if ray else starter.one_ahead(emulated)

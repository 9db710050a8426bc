"""Starts worker processes. It imports little, so that a command can start one before it loads the rest of itself."""

import os
import signal
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from golden_replay.pool import spawn

# Inductor's cache of graphs would hide a lowering that a module has replaced, in a user's compiled op too.
_UNCACHED = {"TORCHINDUCTOR_FX_GRAPH_CACHE": "0", "TORCHINDUCTOR_FX_GRAPH_REMOTE_CACHE": "0"}


class Started:
    """A worker that imports torch, and then waits at `socket` for its assignment."""

    def __init__(self, emulated: bool) -> None:
        self.log = tempfile.TemporaryFile()  # noqa: SIM115, since it lasts as long as this object
        self.socket, theirs = socket.socketpair()
        for end in (self.socket, theirs):
            end.setblocking(True)  # whatever default timeout the caller has set
        with theirs:
            # In its own session, so that Ctrl-C reaches only the parent and is not taken for a crash.
            self.process = spawn.start(
                "golden_replay.pool.worker_main", [str(theirs.fileno())], _UNCACHED, emulated=emulated,
                stdin=subprocess.DEVNULL, stderr=self.log, pass_fds=[theirs.fileno()], start_new_session=True,
            )  # fmt: skip

    def kill(self) -> None:
        """Kill it with whatever it started, such as a kernel compiler."""
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)

    def stop(self) -> None:
        self.kill()
        with self.log, self.socket:
            self.process.wait()


_ahead: dict[bool, Started] = {}  # by whether it is to emulate an NPU


def take(emulated: bool) -> Started:
    return _ahead.pop(emulated, None) or Started(emulated)


@contextmanager
def one_ahead(emulated: bool) -> Iterator[None]:
    """Start a worker now, for the first pool inside the block."""
    with suppress(OSError):  # the pool meets it again, once the command has cleared away its old reports
        _ahead[emulated] = Started(emulated)
    try:
        yield
    finally:
        if unused := _ahead.pop(emulated, None):
            unused.stop()

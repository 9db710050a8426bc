"""Record PyTorch ops, replay them on other hardware or software, and diff the results."""

from importlib import import_module

TYPE_CHECKING = False  # importing `typing` would slow every pytest run and `golden --help`
if TYPE_CHECKING:
    from golden.api.block import record
    from golden.api.check import check
    from golden.api.control import op, pause, resume, step
    from golden.api.diff import diff
    from golden.api.edit import accept, merge, recover
    from golden.api.files import open, verify
    from golden.api.record import record_program
    from golden.api.replay import replay
    from golden.api.repro import repro
    from golden.api.shrink import shrink
    from golden.api.suite import record_suite
    from golden.errors import GoldenError
    from golden_replay.devices import Device, Flag, register_device

_HOMES = {
    "golden.errors": ["GoldenError"],
    "golden.api.block": ["record"],
    "golden.api.check": ["check"],
    "golden.api.control": ["op", "pause", "resume", "step"],
    "golden.api.diff": ["diff"],
    "golden.api.edit": ["accept", "merge", "recover"],
    "golden.api.files": ["open", "verify"],
    "golden.api.record": ["record_program"],
    "golden.api.replay": ["replay"],
    "golden.api.repro": ["repro"],
    "golden.api.shrink": ["shrink"],
    "golden.api.suite": ["record_suite"],
}
__all__ = [name for names in _HOMES.values() for name in names]
_HOMES["golden_replay.devices"] = ["Device", "Flag", "register_device"]  # not for `import *`, as they need torch


def __getattr__(name: str) -> object:
    """Import a public name at its first use, so that each command loads only what it needs."""
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(module), name)
    raise AttributeError(f"module 'golden' has no attribute {name!r}")

"""Record PyTorch ops, replay them on other hardware or software, and diff the results."""

from importlib import import_module

TYPE_CHECKING = False  # importing `typing` would slow every pytest run and `golden --help`
if TYPE_CHECKING:
    from golden.api.block import record
    from golden.api.control import op, pause, resume, step
    from golden.api.diff import diff
    from golden.api.edit import accept, merge, recover
    from golden.api.files import open, verify
    from golden.api.record import record_program
    from golden.api.replay import replay
    from golden.api.repro import repro
    from golden.api.suite import record_suite
    from golden.errors import GoldenError

_HOMES = {
    "errors": ["GoldenError"],
    "api.block": ["record"],
    "api.control": ["op", "pause", "resume", "step"],
    "api.diff": ["diff"],
    "api.edit": ["accept", "merge", "recover"],
    "api.files": ["open", "verify"],
    "api.record": ["record_program"],
    "api.replay": ["replay"],
    "api.repro": ["repro"],
    "api.suite": ["record_suite"],
}
__all__ = [name for names in _HOMES.values() for name in names]


def __getattr__(name: str) -> object:
    """Import a public name at its first use, so that each command loads only what it needs."""
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"golden.{module}"), name)
    raise AttributeError(f"module 'golden' has no attribute {name!r}")

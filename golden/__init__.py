"""Record PyTorch ops, replay them on other hardware or software, and diff the results."""

TYPE_CHECKING = False  # importing `typing` would slow every pytest run and `golden --help`
if TYPE_CHECKING:
    from golden.api.control import op, pause, resume, step
    from golden.api.files import accept, merge, open, repro, verify
    from golden.api.judging import diff, replay
    from golden.api.recording import record, record_program, record_suite, recover
    from golden.errors import GoldenError

_HOMES = {
    "errors": ["GoldenError"],
    "api.control": ["op", "pause", "resume", "step"],
    "api.files": ["accept", "merge", "open", "repro", "verify"],
    "api.judging": ["diff", "replay"],
    "api.recording": ["record", "record_program", "record_suite", "recover"],
}
__all__ = [name for names in _HOMES.values() for name in names]


def __getattr__(name: str) -> object:
    """Import no more than the name needs."""
    from importlib import import_module

    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"golden.{module}"), name)
    raise AttributeError(f"module 'golden' has no attribute {name!r}")

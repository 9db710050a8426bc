"""Record PyTorch ops, replay them on other hardware or software, and diff the results."""

TYPE_CHECKING = False  # importing `typing` would slow every pytest run and `golden --help`
if TYPE_CHECKING:
    from golden.api.control import op, pause, resume, step
    from golden.api.files import accept, merge, open, repro, verify
    from golden.api.judging import diff, replay
    from golden.api.recording import record, record_program, record_suite, recover
    from golden.errors import GoldenError

__all__ = [
    "GoldenError",
    "accept",
    "diff",
    "merge",
    "op",
    "open",
    "pause",
    "record",
    "record_program",
    "record_suite",
    "recover",
    "replay",
    "repro",
    "resume",
    "step",
    "verify",
]


def __getattr__(name: str) -> object:
    """Import no more than the name needs. The lightest modules come first."""
    from importlib import import_module

    for module in ("errors", "api.control", "api.recording", "api.judging", "api.files") if name in __all__ else ():
        if found := vars(import_module(f"golden.{module}")).get(name):
            globals()[name] = found
            return found
    raise AttributeError(f"module 'golden' has no attribute {name!r}")

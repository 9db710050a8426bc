"""Record PyTorch ops, replay them on other hardware or software, and diff the results."""

TYPE_CHECKING = False  # importing `typing` would slow every pytest run and `golden --help`
if TYPE_CHECKING:
    from golden.api import diff, open, pause, record, record_program, record_suite, replay, resume, step
    from golden.errors import GoldenError

__all__ = [
    "GoldenError",
    "diff",
    "open",
    "pause",
    "record",
    "record_program",
    "record_suite",
    "replay",
    "resume",
    "step",
]


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'golden' has no attribute {name!r}")
    from golden import api

    return getattr(api, name)

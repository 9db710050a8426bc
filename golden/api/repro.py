"""Writing a script that shows one case."""

from pathlib import Path

from golden.api import StrPath
from golden.api.judging import golden_for
from golden.reproducer.script import write_repro
from golden.store.reader import Recording


def repro(path: StrPath, case: str, *, against: StrPath | None = None, folder: StrPath = ".") -> Path:
    """Write a script that shows one case with only torch and NumPy, and return it. Large inputs go beside it."""
    if not against:
        with Recording(path) as recording:
            return write_repro(recording, case, Path(folder), None)
    with Recording(golden_for(path, against)) as recording, Recording(against) as results:
        return write_repro(recording, case, Path(folder), results)

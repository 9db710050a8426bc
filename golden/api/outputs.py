"""Which files a command may write over."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from golden.errors import GoldenError
from golden.store.reader import Recording


def may_replace(path: Path) -> bool:
    """Whether the path is free or holds a replay's results. Once cases are accepted into those, they are a golden."""
    if not path.is_file() or not path.stat().st_size:
        return True
    with suppress(GoldenError), Recording(path) as existing:
        return existing.header.origin is not None and not existing.header.ancestors
    return False


def check_output(path: Path, inputs: Sequence[Path], *, force: bool) -> None:
    """Refuse to write over an input or, without `force`, over anything but a replay's results."""
    if path.exists() and any(map(path.samefile, inputs)):
        raise GoldenError(f"-o {path} is also an input, which it would destroy. Choose another path.")
    if not force and not may_replace(path):
        raise GoldenError(
            f"{path} exists and is not a replay's result, or has had cases accepted into it. "
            "Replace it with --force, or choose another path."
        )

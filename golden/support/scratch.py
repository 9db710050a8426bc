"""Temporary folders. A killed process cannot remove its own, so the next one that makes one does."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from golden.support.locks import lock

_PREFIX = "golden-"
_IN_USE = "golden.lock"  # locked for as long as the folder's process lives


@contextmanager
def scratch_folder() -> Iterator[Path]:
    _remove_abandoned()
    with tempfile.TemporaryDirectory(prefix=_PREFIX) as name, Path(name, "unlocked").open("wb") as held:
        if lock(held):  # it gets its name only now, so that no other process finds it unlocked
            Path(name, "unlocked").rename(Path(name, _IN_USE))
        yield Path(name)


def _remove_abandoned() -> None:
    for path in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with suppress(OSError):  # it is in use, or it is no scratch folder
            if path.lstat().st_uid == os.getuid():
                with (path / _IN_USE).open("rb+") as held:
                    if lock(held):
                        shutil.rmtree(path)

"""The files that a report can be written as."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

from golden.errors import GoldenError
from golden.report.formats import html, json, junit, markdown
from golden.report.model import Report
from golden.store import hdf5

FORMATS: dict[str, Callable[[Report], Iterator[str]]] = {
    "json": json.render,
    "junit": junit.render,
    "markdown": markdown.render,
    "html": html.render,
}


class ReportFiles:
    """A path for each of `FORMATS` that a user asked for. Each holds a whole report on this run, or nothing.

    Making one discards the reports of an earlier run, since they would speak for this one if it ended in an error.
    """

    def __init__(self, **paths: str | os.PathLike[str] | None) -> None:
        self._paths = {name: Path(path) for name, path in paths.items() if path}
        self._discard()
        self._check()

    def write(self, report: Report) -> None:
        with ExitStack() as unfinished:
            unfinished.callback(self._discard)
            self._check()  # the run may have written its results to one of the paths
            for name, path in self._paths.items():
                try:
                    path.parent.mkdir(parents=True, exist_ok=True)
                    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
                        file.writelines(FORMATS[name](report))
                except OSError as error:
                    raise GoldenError(
                        f"Cannot write {path}: {error.strerror}. Check the path and the free space."
                    ) from None
            unfinished.pop_all()

    def _check(self) -> None:
        for name, path in self._paths.items():
            if path.is_dir():
                raise GoldenError(f"--{name} {path} is a folder. Give the path of the file to write.")
            if hdf5.has_signature(path):
                raise GoldenError(f"--{name} {path} would replace a recording. Give the report a path of its own.")

    def _discard(self) -> None:
        """Empty each file, and remove it unless it is a link, such as /dev/stdout, or its folder forbids that."""
        for path in self._paths.values():
            with suppress(OSError):
                if path.is_file() and not hdf5.has_signature(path):
                    os.truncate(path, 0)
                    if not path.is_symlink():
                        path.unlink()

"""The files that a report can be written as."""

import os
from collections.abc import Callable, Iterator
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
    """A path for each of `FORMATS` that a user asked for. A wrong one is refused at once, before the work."""

    def __init__(self, **paths: str | os.PathLike[str] | None) -> None:
        self._paths = {name: Path(path) for name, path in paths.items() if path}
        self._check()

    def _check(self) -> None:
        for name, path in self._paths.items():
            if path.is_dir():
                raise GoldenError(f"--{name} {path} is a folder. Give the path of the file to write.")
            if hdf5.has_signature(path):
                raise GoldenError(f"--{name} {path} would replace a recording. Give the report a path of its own.")

    def write(self, report: Report) -> None:
        self._check()  # the run may have written its results to one of them
        for name, path in self._paths.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
                file.writelines(FORMATS[name](report))

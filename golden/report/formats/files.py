"""The files that a report can be written as. Each rendering is imported when it is asked for."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path

from golden.errors import GoldenError
from golden.report.model import Report


def _is_recording(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(4) == b"\x89HDF"


def _write(kind: str, report: Report, path: Path) -> None:
    if _is_recording(path):
        raise GoldenError(f"{path} is a recording, and the report would replace it. Give --{kind} another path.")
    render = import_module(f"golden.report.formats.{kind}").render
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        file.writelines(render(report))


WRITERS: dict[str, Callable[[Report, Path], None]] = {
    kind: partial(_write, kind) for kind in ("json", "junit", "markdown", "html")
}

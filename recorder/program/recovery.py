"""Turns what an interrupted run left beside its destination into a recording."""

import os
from contextlib import ExitStack
from pathlib import Path

from golden.errors import DamagedError, GoldenError
from golden.model.records import INTERRUPTED
from golden.store.journal import Journals
from golden.store.reader import Recording
from golden.store.source import Source
from golden.store.staging import Manifest, Staging
from golden_recorder.program.sealing import seal


def recover(path: str | os.PathLike[str]) -> Path:
    """Publish what the run that was to write `path` left. Returns the file written, which replaces no other."""
    nothing = GoldenError(
        f"There is nothing to recover for {os.fspath(path)}: no interrupted run left a finished case. "
        "Name the file that it was writing."
    )
    staging = Staging(Path(path))
    if not staging.folder.is_dir():
        raise nothing
    with staging:
        for journal in staging.journal_paths():
            _cut_at_damage(journal)
        if not staging.holds_cases():
            raise nothing
        run = staging.resume()
        if run.header.kind == "program" and not run.header.origin:
            return seal(staging, INTERRUPTED)
        return _seal_workers(staging, run)


def _cut_at_damage(path: Path) -> None:
    """Cut a journal at its first damaged tensor. A power cut can lose one from before frames that were saved."""
    with Journals([path]) as journal:
        for place, digest in journal.blobs_in_order():
            try:
                journal.check(digest)
            except DamagedError:
                return os.truncate(path, place)


def _seal_workers(staging: Staging, run: Manifest) -> Path:
    with ExitStack() as stack:
        journals = stack.enter_context(Journals(staging.journal_paths()))
        inputs: Source = stack.enter_context(_replayed(run) if run.header.origin else Journals([staging.plan]))
        during = f", during {' and '.join(journals.running.values())}" if journals.running else ""
        return staging.publish(staging.header(journals, INTERRUPTED + during), journals, [journals, inputs])


def _replayed(run: Manifest) -> Recording:
    """Open the golden of an interrupted replay, whose journals leave out the tensors that it has."""
    assert run.header.origin
    path = Path(os.fsdecode(run.source or run.header.origin.name))
    if path.is_file():
        golden = Recording(path)
        if golden.digest == run.header.origin.digest:
            return golden
        golden.close()
    raise GoldenError(f"The interrupted replay needs {path} as it was then. Put it back, or replay again.")

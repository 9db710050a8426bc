"""Shows how far a long job has come."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from golden.support import slow


@contextmanager
def progress(label: str, total: int | None) -> Iterator[Callable[..., None]]:
    """A bar on a terminal, and nothing in a log. It takes a count of items done, and the total where that grows."""
    if not sys.stderr.isatty():
        yield lambda count, total=None: None
        return
    columns = *slow.progress.Progress.get_default_columns(), slow.progress.MofNCompleteColumn()
    console = slow.console.Console(stderr=True)
    with slow.progress.Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(label, total=total)
        yield lambda count, total=None: bar.update(task, advance=count, total=total)

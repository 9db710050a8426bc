"""Shows how far a long job has come."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def progress(label: str, total: int | None) -> Iterator[Callable[..., None]]:
    """A bar on a terminal, and nothing in a log. It takes a count of items done, and the total where that grows."""
    if not sys.stderr.isatty():
        yield lambda count, total=None: None
        return
    from rich.console import Console  # slow to import, and only a terminal needs it
    from rich.progress import MofNCompleteColumn, Progress

    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(label, total=total)
        yield lambda count, total=None: bar.update(task, advance=count, total=total)

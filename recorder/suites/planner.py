"""What a pool's worker needs of a suite: its plan, and the ops that it defines."""

import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path

from golden.model.records import Case
from golden.ops.dropout import WITHOUT_DROPOUT, without_dropout
from golden.store.journal import Journal
from golden_recorder.suites.plan import load_suite, plan
from golden_replay.bridge import functions
from golden_replay.bridge.prepare import users_code
from golden_replay.pool.child import lasting_imports


class SuitePlanner:
    def __init__(self, name: str, selection: str | None = None) -> None:
        self._name, self._selection = name, selection
        with lasting_imports():
            self._suite = load_suite(name)  # it may register ops

    def write_plan(self, path: Path) -> None:
        """Write each of the suite's cases into a new journal as soon as it is yielded."""
        journal = Journal(path)
        cases = plan(self._name, journal, self._selection)
        with lasting_imports():  # a suite may import much before its first case
            first = list(itertools.islice(cases, 1))
        for number, case in enumerate(_with_dropout_off_too(itertools.chain(first, cases))):
            journal.add(number, case)
        journal.end()

    def register(self, op: str) -> None:
        """Make an op known here, by running the suite's `cases` as far as the import that defines it."""
        if functions.is_known(op):
            return
        with users_code(self._name):
            for _ in self._suite.cases():
                if functions.is_known(op):
                    return


def _with_dropout_off_too(cases: Iterable[Case]) -> Iterator[Case]:
    """Each case, followed by the same call without dropout where it has dropout inside."""
    for case in cases:
        yield case
        if not case.outcome.skipped and (call := without_dropout(case.call)):
            yield Case(case.id + WITHOUT_DROPOUT, call)

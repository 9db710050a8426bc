"""Checks every digest of a recording. Other commands check only what they read."""

import os
from collections.abc import Callable
from functools import partial

from golden.errors import DamagedError
from golden.fingerprint.format import decode
from golden.model.records import Case
from golden.store.light import is_batch, unpacked
from golden.store.reader import Recording
from golden.store.source import Source
from golden.support.progress import progress

_LARGE_ENOUGH_TO_REMEMBER = 4096  # bytes; remembering millions of smaller blobs would cost more than reading them


class Checker:
    """Reads all that a case needs from its source. What many cases share is read once."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._found: dict[object, str | None] = {}

    def problem(self, case: Case) -> str | None:
        source = self._source
        try:
            for tensor in (*case.call.all_tensors(), *case.outcome.all_tensors()):
                if tensor.recipe:
                    self._once(tensor, partial(source.stored, tensor))
                elif tensor.digest and tensor.kept:
                    if source.check_length(tensor) < _LARGE_ENOUGH_TO_REMEMBER:
                        source.read(tensor.digest)
                    else:
                        self._once(tensor.digest, partial(source.check, tensor.digest))
            for tensor in case.call.all_tensors():
                if tensor.digest and not tensor.kept and not tensor.recipe:
                    return "an input's values were left out"
            if is_batch(case):
                unpacked(source, case)
            if fingerprint := case.outcome.fingerprint:
                self._once(("fingerprint", fingerprint), lambda: decode(source.read(fingerprint)))
        except DamagedError as error:
            return error.problem
        return None

    def _once(self, key: object, read: Callable[[], object]) -> None:
        if key not in self._found:
            try:
                read()
                self._found[key] = None
            except DamagedError as error:
                self._found[key] = error.problem
        if problem := self._found[key]:
            raise DamagedError(self._source.name, problem)


def verify(path: str | os.PathLike[str]) -> list[tuple[str, str]]:
    """The id of each damaged case, and its problem. A file whose index is damaged raises, since it has no ids."""
    with Recording(path, may_be_light=True) as recording, progress("Verifying", len(recording)) as advance:
        checker, damaged = Checker(recording), []
        for position, case_id in enumerate(recording.ids):
            try:
                problem = checker.problem(recording.case(position))
            except DamagedError as error:
                problem = error.problem
            if problem:
                damaged.append((case_id, problem))
            advance(1)
        return damaged

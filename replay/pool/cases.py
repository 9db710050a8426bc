"""A job's cases by number, as the parent and each worker find them."""

from pathlib import Path

from golden.model.records import Case
from golden.store.journal import Journals
from golden.store.memory import MemoryStore
from golden.store.source import Source


class NumberedCases:
    """The cases of a recording, followed by those of a journal that may still grow."""

    def __init__(self, recording: Source | None, submitted: Path) -> None:
        self._recording = MemoryStore() if recording is None else recording
        self._path = submitted
        self._submitted = Journals([], self._recording)

    def close(self) -> None:
        self._submitted.__exit__()

    def source(self, number: int) -> Source:
        """The source that has the tensors of this case, and of every case before it."""
        if number < len(self._recording):
            return self._recording
        if number >= len(self._recording) + len(self._submitted):
            self.close()
            self._submitted = Journals([self._path], self._recording)
        return self._submitted

    def case(self, number: int) -> Case:
        source = self.source(number)
        return source.case(number if source is self._recording else number - len(self._recording))

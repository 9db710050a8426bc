"""Follows a journal while another process writes it."""

from pathlib import Path

import msgspec

from golden.store.frames import HEAD, Frame, frames

_OUTCOME = msgspec.json.Decoder(tuple[str, msgspec.Raw])


class JournalTail:
    def __init__(self, path: Path) -> None:
        self.ids: list[str] = []  # of the cases seen so far, in the order in which they were written
        self.has_ended = False
        self._path, self._offset = path, 0

    def read(self) -> None:
        """Take in what was written since the last call."""
        if not self._path.exists():
            return
        with self._path.open("rb") as file:
            for kind, _, offset, length, payload in frames(file, self._offset):
                self._offset = offset + HEAD.size + length
                if kind == Frame.OUTCOME:
                    self.ids.append(_OUTCOME.decode(payload)[0])
                elif kind == Frame.END:
                    self.has_ended = True

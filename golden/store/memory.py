"""A store that can be read while it is written, for cases that need not outlive their process."""

import numpy as np

from golden.model.records import Case
from golden.store.blobs import Bytes, digest_of
from golden.store.source import Sink, Source


class MemoryStore(Source):
    def __init__(self, fallback: Source | None = None) -> None:
        self.name, self.fallback = "memory", fallback
        self.cases: list[Case] = []
        self.notes: list[str] = []
        self._places: dict[str, int] = {}
        self._blobs: list[bytes] = []

    def put(self, raw: Bytes, digest: str | None = None) -> str:
        digest = digest or digest_of(raw)
        if digest not in self._places:
            self._places[digest] = len(self._blobs)
            self._blobs.append(bytes(raw))
        return digest

    def note(self, text: str) -> None:
        self.notes.append(text)

    def copy_to(self, sink: Sink) -> None:
        """Give another store every blob of this one."""
        for digest, place in self._places.items():
            sink.put(self._blobs[place], digest)

    def __len__(self) -> int:
        return len(self.cases)

    def case(self, position: int) -> Case:
        return self.cases[position]

    def find(self, digest: str) -> tuple[int, int] | None:
        place = self._places.get(digest)
        return None if place is None else (place, len(self._blobs[place]))

    def lengths(self, digests: np.ndarray) -> np.ndarray:
        found = (self.find(digest.decode()) for digest in digests)
        return np.array([place[1] if place else -1 for place in found], np.int64)

    def _fetch(self, place: int, length: int, start: int, into: np.ndarray) -> None:
        into[:] = np.frombuffer(self._blobs[place], np.uint8, len(into), start)

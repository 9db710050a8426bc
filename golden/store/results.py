"""A replay's outcomes, read from its journals as they would be from the file that those seal into."""

import copy
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from golden.model.records import Case, Header
from golden.store.journal import Journals
from golden.store.source import IndexedSource
from golden.store.writer import storable


class ReplayResults(IndexedSource):
    """`positions` are those in the golden, which holds the tensors that the replay had no need to write again."""

    fallback: IndexedSource

    def __init__(
        self, journals: Journals, golden: IndexedSource, positions: Sequence[int], header: Header, name: str
    ) -> None:
        self._journals, self._numbers = journals, positions
        self.name, self.blobs, self.deltas, self.fallback = name, journals.blobs, journals.deltas, golden
        self.ids = [golden.ids[position] for position in positions]
        # A device that ran none of these cases is left out of the file, and so of the report.
        used = {
            key: environment
            for key, environment in header.environments.items()
            if environment.device != header.device or any(case.outcome.environment == key for case in self)
        }
        self.header = replace(header, environments=used)

    def reopened(self) -> "ReplayResults":
        other = copy.copy(self)
        other._journals, other.fallback = self._journals.reopened(), self.fallback.reopened()
        return other

    def case(self, position: int) -> Case:
        return storable(self._journals.numbered(self._numbers[position]))[0]

    def _fetch(self, place: int, length: int, start: int, into: np.ndarray) -> None:
        self._journals._fetch(place, length, start, into)

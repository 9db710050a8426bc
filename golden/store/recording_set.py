"""The open files of one recording. A program with several processes has one for each."""

import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path

from golden.errors import GoldenError
from golden.store.reader import Recording
from golden.store.sets import member_paths


class RecordingSet(Mapping[str, Recording]):
    """The recordings by member, such as `rank0`. The main file, which lists the others, has the empty name."""

    def __init__(self, path: str | os.PathLike[str], *, may_be_light: bool = False) -> None:
        with ExitStack() as stack:
            self.main = stack.enter_context(Recording(path, may_be_light=may_be_light))
            self._members = {
                member: stack.enter_context(Recording(file, may_be_light=may_be_light)) if member else self.main
                for member, file in member_paths(self.main.path, self.main.header.members).items()
            }
            for recording in self._members.values():
                if recording.header.run != self.main.header.run:
                    raise GoldenError(
                        f"{recording.name} comes from another run than {self.main.name}. Copy the whole set again."
                    )
            self.close = stack.pop_all().close

    @property
    def paths(self) -> list[Path]:
        return [recording.path for recording in self.values()]

    @property
    def ids(self) -> list[str]:
        """The case ids of all members. One id can be in several."""
        return [case_id for recording in self.values() for case_id in recording.ids]

    def __getitem__(self, member: str) -> Recording:
        return self._members[member]

    def __iter__(self) -> Iterator[str]:
        return iter(self._members)

    def __len__(self) -> int:
        return len(self._members)

    def __enter__(self) -> "RecordingSet":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

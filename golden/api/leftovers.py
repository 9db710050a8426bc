"""The results that a failing replay keeps beside its golden, such as `core.new.h5`."""

import glob
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from golden.api.outputs import may_replace
from golden.errors import GoldenError
from golden.judge.recordings import is_replay_of
from golden.model.records import Outcome
from golden.store.acceptance import chips
from golden.store.reader import Recording
from golden.store.recording_set import RecordingSet
from golden.store.sets import member_path
from golden.store.source import IndexedSource
from golden.store.staging import Staging

_AFTER_THE_STEM = re.compile(r"(\.\d+of\d+)?(\.\d)?\.new\.h5")


def place_for_results(goldens: RecordingSet, shard: tuple[int, int] | None) -> Path:
    """A free name beside the golden, or else in the current folder."""
    path = goldens.main.path
    stem = f"{path.stem}.{shard[0]}of{shard[1]}" if shard else path.stem
    names = [f"{stem}.new.h5", *(f"{stem}.{number}.new.h5" for number in range(2, 10))]
    for place in (folder / name for folder in (path.parent, Path()) for name in names):
        if os.access(place.parent, os.W_OK) and all(may_replace(member_path(place, member)) for member in goldens):
            return place
    raise GoldenError("There is no folder to keep the results in.")


def leftovers_of(goldens: RecordingSet) -> Iterator[Path]:
    """The files that have a name which `place_for_results` gives."""
    path = goldens.main.path
    for folder in {folder.resolve(): folder for folder in (path.parent, Path())}.values():
        for found in sorted(folder.glob(f"{glob.escape(path.stem)}.*h5")):
            if _AFTER_THE_STEM.fullmatch(found.name.removeprefix(path.stem)):
                yield found


def remove_if_outdated(leftover: Path, goldens: RecordingSet, results: Mapping[str, IndexedSource]) -> bool:
    """Remove earlier results that newer ones contradict, so that nobody accepts a fault that has since been fixed."""
    with suppress(GoldenError, OSError), Staging(leftover), RecordingSet(leftover) as earlier:
        if not may_replace(leftover) or not is_replay_of(goldens.main, earlier.main):
            return False
        if any(_contradicts(results[member], earlier[member]) for member in results.keys() & earlier.keys()):
            for path in earlier.paths:
                path.unlink()
            return True
    return False


def _contradicts(newer: IndexedSource, earlier: Recording) -> bool:
    """Whether some case now gives another result on the same chip."""
    if chips(newer.header) != chips(earlier.header):
        return False
    return any(
        _essence(newer[case_id].outcome) != _essence(earlier[case_id].outcome)
        for case_id in earlier.ids
        if case_id in newer
    )


def _essence(outcome: Outcome) -> Outcome:
    """An outcome without what a replay adds about it, such as its time and its references."""
    reruns = tuple(map(_essence, outcome.reruns))
    return replace(outcome, micros=0, environment="", references={}, stable=None, notes=(), reruns=reruns)

"""Reading recordings. None of this needs torch."""

from golden.api import StrPath
from golden.store.reader import Recording
from golden.store.recording_set import RecordingSet
from golden.store.verify import verify as verify_file


def open(path: StrPath) -> Recording:
    """A recording, to iterate over or to index by case id."""
    return Recording(path, may_be_light=True)


def verify(path: StrPath) -> list[tuple[str, str]]:
    """Check every digest. Returns each damaged case with what is wrong."""
    with RecordingSet(path, may_be_light=True) as recordings:
        return [
            (f"{member}/{case}" if member else case, problem)
            for member, recording in recordings.items()
            for case, problem in verify_file(recording.path)
        ]

import shutil
from pathlib import Path

import pytest

import golden
from golden.store.recording_set import RecordingSet

FORKS = """
import os, torch
torch.ones(2)
if not os.fork():
    torch.zeros(2)
    os._exit(0)
os.wait()
"""


def ops_in(path):
    with RecordingSet(path) as recordings:
        return [case.call.name for recording in recordings.values() for case in recording]


def test_a_set_is_found_through_a_link_to_it_and_through_a_link_for_each_file(write):
    for folder in ("store", "annex"):
        Path(folder).mkdir()
    Path("link.h5").symlink_to("store/run.h5")

    golden.record_program("link.h5", [write("forks.py", FORKS)])

    assert ops_in("link.h5") == ops_in("store/run.h5") == ["ones", "zeros"]
    for number, file in enumerate(sorted(Path("store").iterdir())):
        Path(file.name).symlink_to(shutil.copy(file, f"annex/{number}"))
    assert ops_in("run.h5") == ["ones", "zeros"]
    Path("store/run.h5").unlink()
    with pytest.raises(golden.GoldenError, match=r"process0\.h5 exists"):
        golden.record_program("link.h5", ["forks.py"])

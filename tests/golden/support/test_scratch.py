import subprocess
import sys
import tempfile

from golden.support.scratch import scratch_folder

KILLED = """
import os
from golden.support.scratch import scratch_folder
with scratch_folder() as folder:
    (folder / "results").write_text("large")
    os.kill(os.getpid(), 9)
"""


def test_the_folder_of_a_killed_process_goes_with_the_next_and_no_other_does(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    (someones := tmp_path / "golden-data").mkdir()

    with scratch_folder() as in_use:
        subprocess.run([sys.executable, "-c", KILLED], check=False)
        assert len(list(tmp_path.glob("*/results"))) == 1
        with scratch_folder() as newest:
            assert set(tmp_path.iterdir()) == {someones, in_use, newest}

    assert list(tmp_path.iterdir()) == [someones]

"""Writes the format 1 files and what is pinned about them.

Users have files like these, so they stay as they are once format 1 is released. A new format gets a new folder.
"""

import json
import subprocess
import sys
from pathlib import Path

import msgspec
import xxhash

import golden

FOLDER = Path(__file__).parent
PAIRS = [("program.h5", "program.changed.h5"), ("suite.h5", "suite.changed.h5")]


def contents(path):
    """A digest of every record as it is decoded, and of every tensor's values in its own shape."""
    running = xxhash.xxh3_128()
    with golden.open(path) as recording:
        running.update(msgspec.json.encode(recording.header, order="sorted"))
        for case in recording:
            running.update(msgspec.json.encode(case, order="sorted"))
            for tensor in (*case.call.all_tensors(), *case.outcome.all_tensors()):
                if tensor.fill or tensor.recipe or (tensor.digest and tensor.kept):
                    running.update(recording.array(tensor).tobytes())
    return running.hexdigest()


def verdicts(recorded, changed):
    return {result.id: result.verdict.value for result in golden.diff(FOLDER / recorded, FOLDER / changed).results}


def main():
    for command in (
        "record --force -o program.h5 --draws 16384 --skip-op cat program.py",
        "replay program.h5 --force -o program.changed.h5 --import changes.py --shard 1/1 -k program",
        "record --force -o suite.h5 --emulate-npu --suite suite.py",
        "record --force -o suite.changed.h5 --emulate-npu --suite suite.py --import changes.py",
    ):
        status = subprocess.run([sys.executable, "-m", "golden", *command.split()], cwd=FOLDER).returncode
        if status != ("changes.py" in command):
            sys.exit(f"golden {command} exited with status {status}")
    pinned = {
        "contents": {name: contents(FOLDER / name) for pair in PAIRS for name in pair},
        "verdicts": {recorded: verdicts(recorded, changed) for recorded, changed in PAIRS},
    }
    (FOLDER / "pinned.json").write_text(json.dumps(pinned, indent=1) + "\n")


if __name__ == "__main__":
    main()

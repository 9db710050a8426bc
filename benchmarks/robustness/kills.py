"""Kills `record`, `replay -o`, `accept` and `merge` at random moments, each while it replaces an existing file.

Afterwards that file must be the old one or a whole new one, no process may be left, and every call that ended over a
second before the kill must be in what was written or what `golden recover` gives.
"""

import argparse
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import golden
from golden.errors import GoldenError
from golden.store.staging import Staging

STEPS = Path(__file__).with_name("steps.py")
TARGET = "the target é.h5"
# The command, and the file that is in its way.
COMMANDS = {
    "record": (["record", "--force", "--op", "*step", "-o", TARGET, STEPS], "changed.h5"),
    "replay": (["replay", "../golden.h5", "--import", STEPS, "-o", TARGET], "changed.h5"),
    "accept": (["accept", TARGET, "../changed.h5"], "golden.h5"),
    "merge": (["merge", "-o", TARGET, "../1.h5", "../2.h5"], "changed.h5"),
}
# Half are `kill -9`. Ctrl-C goes to the whole group, as from a terminal.
KILLS = [(os.kill, signal.SIGKILL), (os.killpg, signal.SIGKILL), (os.kill, signal.SIGTERM), (os.killpg, signal.SIGINT)]
STEP_SECONDS = 0.03


def start(words, folder, pause=0.0, change=0):
    return subprocess.Popen(
        [sys.executable, "-m", "golden", *words],
        cwd=folder,
        env=os.environ | {"STEP_SECONDS": str(pause), "STEP_CHANGE": str(change)},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job inherits it as ignored
    )


def prepare(folder):
    """A golden, a replay of it with other results, and the two halves of the golden. Returns its number of cases."""
    assert start(["record", "--op", "*step", "-o", "golden.h5", STEPS], folder).wait() == 0
    assert start(["replay", "golden.h5", "--import", STEPS, "-o", "changed.h5"], folder, change=1).wait() == 1
    with golden.open(folder / "golden.h5") as whole:
        cases = list(whole)
        for name, half in (("1.h5", cases[::2]), ("2.h5", cases[1::2])):
            with Staging(folder / name) as staging:
                staging.publish(whole.header, half, [whole])
    return len(cases)


def await_moment(process, folder, has_calls, calls, rng):
    """Starting takes most of a run's time, so a moment is a random delay into a random phase."""
    staging = Staging(folder / TARGET).folder
    phases = {
        "starting": (lambda: True, 1.0 if has_calls else 0.3),
        "working": (
            lambda: (folder / "calls.log" if has_calls else staging).exists(),
            calls * STEP_SECONDS * has_calls,
        ),
        "sealing": ((staging / "sealed.h5").exists, 0.12),
    }
    phase = rng.choice(["starting", "working", "working", "sealing", "sealing"])
    begun, length = phases[phase]
    while not begun() and process.poll() is None:
        time.sleep(0.002)
    time.sleep(rng.uniform(0, length or 0.05))


def is_running(pid):
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    return False


def inspect(folder, old, calls, killed_at):
    """What is wrong, in capitals, or else what became of the run; and the age of the oldest call that was lost."""
    target, log = folder / TARGET, folder / "calls.log"
    ended = [line.split() for line in log.read_text().splitlines()] if log.exists() else []
    deadline = time.monotonic() + 5
    while any(is_running(pid) for _, _, pid in ended):
        if time.monotonic() > deadline:
            return "PROCESS LEFT", 0
        time.sleep(0.02)
    try:
        golden.recover(target)
    except GoldenError as error:
        if "nothing to recover" not in str(error):
            return f"NOT RECOVERED: {error}".upper(), 0
    if not target.exists():
        return "GOLDEN LOST", 0
    is_old, kept, outcome = target.read_bytes() == old.read_bytes(), set(), "old file, nothing to keep"
    for path in folder.glob("*.h5"):
        if path == target and is_old:
            continue
        try:
            if golden.verify(path):
                return "HALF-WRITTEN", 0
        except GoldenError:
            return "HALF-WRITTEN", 0
        with golden.open(path) as recording:
            if (path == target or not recording.header.incomplete) and len(recording) != calls:
                return "PART PASSES FOR WHOLE", 0
            kept |= {case.call.args[1] for case in recording}
        outcome = "old file, calls kept" if is_old else "new file"
    lost = max((killed_at - float(when) for number, when, _ in ended if int(number) not in kept), default=0)
    return "CALLS LOST" if lost > 1 else outcome, lost


def trial(name, base, calls, rng):
    (words, old), folder = COMMANDS[name], base / "trial"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    shutil.copyfile(base / old, folder / TARGET)
    process = start(words, folder, STEP_SECONDS)
    await_moment(process, folder, STEPS in words, calls, rng)
    if process.poll() is not None:
        return None
    (send, number), killed_at = rng.choice(KILLS), time.time()
    send(process.pid, number)
    process.wait(60)
    return inspect(folder, base / old, calls, killed_at)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    options, tally, oldest = parser.parse_args(), Counter(), 0.0
    rng = random.Random(options.seed)
    with tempfile.TemporaryDirectory() as folder:
        calls = prepare(Path(folder))
        for number in range(options.kills):
            name = list(COMMANDS)[number % len(COMMANDS)]
            # A run that ends before its kill does not count.
            outcome, lost = next(filter(None, (trial(name, Path(folder), calls, rng) for _ in range(20))))
            tally[name, outcome] += 1
            oldest = max(oldest, lost)
    for (name, outcome), count in sorted(tally.items()):
        print(f"{name:8} {outcome:28} {count:4}")
    print(f"The oldest call that was lost ended {oldest:.3f} s before its kill.")
    sys.exit(any(outcome.isupper() for _, outcome in tally))


if __name__ == "__main__":
    main()

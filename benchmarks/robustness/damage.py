"""Damages recordings and runs the commands on them, under caps on memory and time.

After accidental damage a command must refuse the file, or give every verdict that the whole file gives; and `verify`
may pass only a file that reads the same. A forged file has right digests, so it may say anything, but in good order.
"""

import argparse
import io
import json
import os
import random
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
import traceback
from collections import Counter
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import forge
import h5py
import numpy as np

import golden
from golden.cli import main as cli
from golden.store.layout import INDEX

SAMPLES = Path(__file__).parents[2] / "tests/golden/store/format1"
MEMORY, SECONDS = 2 << 30, 20


def regions(path):
    """Byte positions by what they hold, so that small tables are hit as often as large tensors."""
    owners = np.zeros(path.stat().st_size, np.int8)  # 0 is HDF5's own metadata
    with h5py.File(path) as file:
        for number, name in enumerate((*INDEX, "records", "pool"), 2):
            start = file[name].id.get_offset()
            owners[start : start + file[name].nbytes] = number
        for dataset in file["tensors"].values():
            for chunk in map(dataset.id.get_chunk_info, range(dataset.id.get_num_chunks())):
                owners[chunk.byte_offset : chunk.byte_offset + chunk.size] = 1
    return [np.flatnonzero(owners == number) for number in (0, 0, *np.unique(owners))]


def flip_bits(path, rng, only_tensors=False):
    region, content = regions(path)[-1] if only_tensors else rng.choice(regions(path)), bytearray(path.read_bytes())
    for _ in range(rng.choice([1, 1, 1, 2, 16])):
        content[region[rng.randrange(len(region))]] ^= 1 << rng.randrange(8)
    path.write_bytes(content)


def truncate(path, rng):
    size = path.stat().st_size
    os.truncate(path, rng.choice([rng.randrange(size), rng.randrange(4096), size - rng.randint(1, 64)]))
    if rng.random() < 0.5:  # as a download into a file that was sized beforehand
        os.truncate(path, size)


def edit_metadata(path, rng):
    with h5py.File(path, "r+") as file:
        name = rng.choice([*INDEX, "records", "pool", *(f"tensors/{number}" for number in file["tensors"])])
        values = file[name][...]
        match rng.choice(["attribute", "delete", "link", "retype", "resize", "cell", "cell", "enormous"]):
            case "attribute":
                odd = [0, -1, 2, 1.5, "1", b"golden", np.bytes_(b"0" * 32), [1, 1], h5py.Empty("i8")]
                file.attrs[rng.choice(list(file.attrs))] = rng.choice(odd)
            case "delete":
                del file[name]
            case "link":
                forge.put(file, name, rng.choice([h5py.SoftLink("/pool"), h5py.ExternalLink(path.name, name), file]))
            case "retype":
                forge.put(file, name, values.reshape(-1).view(np.uint8).astype(rng.choice(["i2", "f4", "S1", "i1"])))
            case "resize":
                forge.put(file, name, rng.choice([values[:-1], values[:0], np.concatenate([values, values])]))
            case "cell":
                column = values[rng.choice(values.dtype.names[1:])] if values.dtype.names else values
                column.flat[rng.randrange(column.size)] = np.array(rng.choice([-1, 0, 1, 77, 2**40])).astype(
                    column.dtype
                )
                file[name][...] = values
            case "enormous":
                del file[name]
                file.create_dataset(name, (1 << 44, *values.shape[1:]), values.dtype, chunks=rng.choice([None, True]))


def forge_index(path, rng):
    with h5py.File(path, "r+") as file:
        name = rng.choice(["cases", "blocks", "blobs"])
        values = file[name][...]
        column = values[rng.choice(values.dtype.names[1:])] if values.dtype.names else values
        column.flat[rng.randrange(column.size)] = rng.choice([-1, 0, 1, 8, 2**20, 2**35, 2**63 - 1])
        file[name][...] = values
        forge.reseal(file)


def forge_records(path, rng):
    forge.edit_records(path, lambda header, cases: forge.scramble(rng.choice([header, *cases]), rng.choice))


ACCIDENTS = [flip_bits, flip_bits, flip_bits, truncate, edit_metadata]
FORGERIES = [forge_index, forge_records, forge_records]


def command(*words):
    """The exit status of a command that runs in this process. Whatever escapes it would be a traceback."""
    output = io.TextIOWrapper(io.BytesIO())
    with redirect_stdout(output), redirect_stderr(output):
        try:
            cli(list(map(str, words)))
        except SystemExit as ended:
            return ended.code


def verdicts(report):
    return [(case["id"], case["verdict"]) for case in json.loads(report.read_text())["cases"]]


def values(path):
    with golden.open(path) as recording:
        return (
            recording.header,
            list(recording),
            [recording.read(row.decode()).tobytes() for row in recording.blobs.rows["digest"]],
        )


def judge(pair, whole, damaged, expected, case_id):
    """`expected` is None for a forgery."""
    report = damaged.with_suffix(".json")
    status = command("diff", *(damaged if path == whole else path for path in pair), "--json", report)
    command("show", damaged, case_id)
    verified = command("verify", damaged) == 0
    if expected and status != 2 and (status, verdicts(report)) != expected:
        return "FALSE PASS" if status == 0 else "WRONG VERDICT"
    if expected and verified and values(damaged) != values(whole):
        return "FALSE PASS"
    return "refused" if status == 2 else "same verdicts" if expected else "judged"


def cap():
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY, MEMORY))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def in_child(work, *args):
    reading, writing = os.pipe()
    if not (child := os.fork()):
        try:
            cap()
            signal.alarm(SECONDS)
            os.write(writing, work(*args).encode())
        except BaseException:
            traceback.print_exc(-3)
            os.write(writing, b"TRACEBACK")
        os._exit(0)
    os.close(writing)
    with open(reading) as answer:
        said, status = answer.read(), os.waitpid(child, 0)[1]
    return said or ("HANG" if status == signal.SIGALRM else "CRASH")


def replay(path):
    """Through the real command, on kernels that differ, so that a pass is always false."""
    report = path.with_suffix(".json")
    words = ["replay", path, "-o", path.with_suffix(".out.h5"), "--json", report, "--import", SAMPLES / "changes.py"]
    try:
        run = subprocess.run(
            [sys.executable, "-m", "golden", *words], capture_output=True, timeout=5 * SECONDS, preexec_fn=cap
        )
    except subprocess.TimeoutExpired:
        return "HANG"
    if b"Traceback" in run.stdout + run.stderr:
        return "TRACEBACK"
    return verdicts(report) if run.returncode == 1 else {0: "FALSE PASS", 2: "refused"}.get(run.returncode, "CRASH")


def trials(count, replays, seed, folder):
    pairs = [(SAMPLES / f"{name}.h5", SAMPLES / f"{name}.changed.h5") for name in ("program", "suite")]
    pairs.append(forge.recorded_graphs(folder))
    damaged, report, expected, ids = folder / "damaged.h5", folder / "whole.json", {}, {}
    for pair in pairs:
        expected[pair] = command("diff", *pair, "--json", report), verdicts(report)
        ids[pair] = [case_id for case_id, _ in expected[pair][1]]
        command("verify", pair[0]), command("show", pair[0], ids[pair][0])  # so that children need import nothing
    for number in range(count):
        rng = random.Random(f"{seed} {number}")
        pair, harm = rng.choice(pairs), rng.choice(ACCIDENTS + FORGERIES)
        whole = rng.choice(pair)
        harm(Path(shutil.copyfile(whole, damaged)), rng)
        right = expected[pair] if harm in ACCIDENTS else None
        yield number, harm.__name__, in_child(judge, pair, whole, damaged, right, rng.choice(ids[pair]))
    right = replay(Path(shutil.copyfile(pairs[0][0], damaged))) if replays else None
    for number in range(replays):
        rng = random.Random(f"{seed} replay {number}")
        flip_bits(Path(shutil.copyfile(pairs[0][0], damaged)), rng, only_tensors=True)
        found = replay(damaged)
        yield (
            number,
            "replay",
            found if isinstance(found, str) else "same verdicts" if found == right else "WRONG VERDICT",
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=2000)
    parser.add_argument("--replays", type=int, default=20, help="further files, with damaged tensors, to replay")
    parser.add_argument("--seed", type=int, default=0)
    options, tally = parser.parse_args(), Counter()
    with tempfile.TemporaryDirectory() as folder:
        for number, harm, found in trials(options.files, options.replays, options.seed, Path(folder)):
            tally[harm, found] += 1
            if found.isupper():
                print(f"{found}: file {number}, {harm}", flush=True)
    for (harm, found), count in sorted(tally.items()):
        print(f"{harm:14} {found:14} {count:5}")
    sys.exit(any(found.isupper() for _, found in tally))


if __name__ == "__main__":
    main()

"""Fuzzes the decoders, with the code that trusts what they let through. Only a GoldenError may come out.

`--seconds` is guided by coverage and needs `pip install atheris`. `--runs` mutates blindly from a seed.
"""

import argparse
import ast
import contextlib
import inspect
import io
import itertools
import json
import random
import re
import sys
import tempfile
import traceback
import warnings
import zlib
from pathlib import Path

import h5py
import msgspec
import torch

if guided := any(word.startswith("--seconds") for word in sys.argv):
    import atheris

with atheris.instrument_imports(["golden", "golden_recorder"]) if guided else contextlib.nullcontext():
    import forge

    from golden.describe.cases import inspection
    from golden.errors import GoldenError, Unsupported
    from golden.fingerprint import format as fingerprints
    from golden.judge.case import inputs_differ, judge
    from golden.judge.random import judge_fingerprints
    from golden.judge.tensor import side_of
    from golden.model.geometry import span
    from golden.model.records import Backward, Case, Header, decoder
    from golden.ops.retarget import retarget
    from golden.store.frames import frame, frames
    from golden.store.journal import Journal, Journals
    from golden.store.layout import INDEX, check_index
    from golden.store.reader import Recording
    from golden.store.validation import Invalid, check_case, check_header
    from golden.store.verify import Checker
    from golden_replay.bridge import functions, snapshot, values
    from golden_replay.bridge.graphs import Builder
    from golden_replay.bridge.rebuild import rebuild
    from golden_replay.devices import device_named

SAMPLES = Path(__file__).parents[2] / "tests/golden/store/format1"
SCRATCH = tempfile.TemporaryDirectory()
RECORDINGS = [Recording(path) for path in (*sorted(SAMPLES.glob("*.h5")), *forge.recorded_graphs(SCRATCH.name))]
# Each distinct op once, or the dtypes' cases would outnumber the rest.
CASES = [(file, case) for file in RECORDINGS[:-2] for case in {case.call.op: case for case in file}.values()]
GRAPHS = [(RECORDINGS[-2], case) for case in RECORDINGS[-2]]
PRINTS = [zlib.decompress(file.read(case.outcome.fingerprint)) for file, case in CASES if case.outcome.fingerprint]
LARGEST = 1 << 22  # bytes; larger tensors are within the limits, and only slow
REFUSED = (msgspec.DecodeError, UnicodeDecodeError, RecursionError, Invalid)


def picker(data):
    """Chooses by the input's bytes, so that the fuzzer steers it."""
    stream = io.BytesIO(data)
    return lambda items: items[int.from_bytes(stream.read(1 + (len(items) > 256)), "little") % len(items)]


def scrambled(text, data):
    record, pick = json.loads(text), picker(data)
    for _ in range(pick([1, 1, 2, 3, 5])):
        forge.scramble(record, pick)
    return json.dumps(record).encode()


def case_text(which, data, cases=CASES):
    file, original = cases[which % len(cases)]
    try:
        case = decoder(Case).decode(data)
        check_case(case)
    except REFUSED:
        return
    found = [*case.call.all_tensors(), *case.outcome.all_tensors(), *case.outcome.tensors.values()]
    if any(max(tensor.offset + span(tensor), tensor.size) > LARGEST for tensor in found):
        return
    for use in (_show, _judge, _rebuild):
        with contextlib.suppress(GoldenError):
            use(file, case, original)


def _show(file, case, original):
    Checker(file).problem(case)
    list(inspection(file, case.id))


def _judge(file, case, original):
    """Also against the same case in the changed recording, since equal results are hardly looked at."""
    runs = [side_of(other, other[original.id]) for other in RECORDINGS if original.id in other]
    for run in runs:
        for one, other in itertools.permutations([side_of(file, case), run]):
            judge(one, other, alpha=1e-6, drifted=inputs_differ(one.call, other.call))


def _rebuild(file, case, original):
    """An exception here is its case's error in a replay. Writing past a tensor's memory would be a crash."""
    with contextlib.suppress(
        RuntimeError, LookupError, TypeError, ValueError, AttributeError, OverflowError, Unsupported
    ):
        live = rebuild(case.call.tensors, file, device_named("cpu"))
        for tensor in live:
            reach = span(snapshot.describe(tensor, None, blank=True)) + tensor.storage_offset() * tensor.element_size()
            assert not tensor.numel() or reach <= tensor.untyped_storage().nbytes()
        for value in (*case.call.args, *case.call.kwargs.values()):
            values.decode(value, live, [])
        if case.call.graph:
            _build(retarget(case.call, "cpu", "cuda").graph)
        else:
            functions.resolve(case.call.op)


def _build(graph):
    """The source that fx writes must call nothing but the functions that it was given, whatever words the file has."""
    forward = Builder("cpu").function(graph).__closure__[0].cell_contents
    for node in ast.walk(ast.parse(inspect.getsource(forward))):
        if isinstance(node, ast.Call):
            assert re.fullmatch(r"golden_replay_bridge_graphs_\w+|slice|device|complex|abs", ast.unparse(node.func))


def case_tree(which, data):
    case_text(which, scrambled(msgspec.json.encode(CASES[which % len(CASES)][1]), data))


def graph_tree(which, data):
    case_text(which, scrambled(msgspec.json.encode(GRAPHS[which % len(GRAPHS)][1]), data), GRAPHS)


def header_tree(which, data):
    with contextlib.suppress(*REFUSED):
        text = scrambled(msgspec.json.encode(RECORDINGS[which % len(RECORDINGS)].header), data)
        check_header(msgspec.json.decode(text, type=Header), 10)


def fingerprint_tree(which, data):
    text = PRINTS[which % len(PRINTS)]
    with contextlib.suppress(GoldenError):
        changed = fingerprints.decode(zlib.compress(scrambled(text, data), 1))
        other = fingerprints.decode(zlib.compress(PRINTS[which // 8 % len(PRINTS)], 1))
        judge_fingerprints(*((changed, other) if which < 128 else (other, changed)), 1e-6)


def index_tables(which, data):
    index, records, pool = TABLES[which % len(TABLES)]
    index, pick = {name: table.copy() for name, table in index.items()}, picker(data)
    for _ in range(pick([1, 2, 4])):
        table = index[pick(["cases", "blocks", "blobs"])]
        column = table[pick(table.dtype.names[1:])] if table.dtype.names else table.T[pick(range(4))]
        column[pick(range(len(column)))] = pick([-1, 0, 1, 1 << 20, 1 << 62, -(1 << 63), int(pick(column))])
    with contextlib.suppress(Invalid):
        check_index(index, records, pool)
        assert all(0 <= start <= start + length <= records for _, start, length in index["blocks"].tolist())
        assert all(0 <= at <= at + length <= pool for _, at, length in index["blobs"].tolist() if length < 1 << 20)
        assert all(0 <= block < len(index["blocks"]) for block in index["cases"][:, 0])


def journal_bytes(which, data):
    path = Path(SCRATCH.name, "fuzzed.journal")
    path.write_bytes(data)
    with contextlib.suppress(GoldenError), Journals([path]) as journals:
        list(journals)
        for digest in journals.blobs.rows["digest"]:
            journals.check(digest.decode(errors="replace"))


def journal_frames(which, data):
    """With right checksums, so that what lies behind them is reached."""
    pick, found = picker(data), list(FRAMES)
    for _ in range(pick([1, 2, 4])):
        kind, number, payload = found[place := pick(range(len(found)))]
        kind, number = pick([kind, kind, pick(range(12))]), pick([number, number, 0, 5000, 2**32 - 1])
        found[place] = kind, number, pick([payload, payload[:-1], pick(found)[2], b"[]", b"[" * 5000])
    journal_bytes(which, b"".join(frame(kind, number, payload) for kind, number, payload in found))


def _tables(file):
    with h5py.File(file.path) as raw:
        return {name: raw[name][...] for name in INDEX}, len(raw["records"]), len(raw["pool"])


def _journal():
    journal, (file, case) = Journal(Path(SCRATCH.name, "seed.journal")), CASES[0]
    journal.add_environment(next(iter(file.header.environments.values())))
    journal.put(b"values")
    for number in range(3):
        journal.announce(number, case.id)
        journal.add(number, case)
    journal.add_backward(1, Backward(), {})
    journal.drop(2)
    journal.note("a note")
    journal.end()
    return journal.path.read_bytes()


TABLES, JOURNAL = list(map(_tables, RECORDINGS)), _journal()
FRAMES = [(kind, number, payload) for kind, number, _, _, payload in frames(io.BytesIO(JOURNAL))]
TARGETS = [
    case_text,
    journal_bytes,
    *[case_tree, graph_tree] * 3,
    header_tree,
    fingerprint_tree,
    index_tables,
    journal_frames,
]


def run(data):
    """The first byte chooses the target, and the second the record that it starts from."""
    if len(data) > 1:
        TARGETS[data[0] % len(TARGETS)](data[1], data[2:])


def corpus(rng):
    yield from (bytes([0, which]) + msgspec.json.encode(case) for which, (_, case) in enumerate(CASES[:256]))
    yield b"\1\0" + JOURNAL
    yield from (bytes([target]) + rng.randbytes(40) for target in range(2, len(TARGETS)) for _ in range(50))


def run_blindly(count, rng):
    """Returns the number of distinct failures."""
    seeds, failures = list(corpus(rng)), set()
    for _ in range(count):
        data = bytearray(rng.choice(seeds))
        for _ in range(rng.choice([1, 1, 2, 8])):
            data[rng.randrange(1, len(data))] = rng.choice([rng.randrange(256), rng.choice(b"0123456789-")])
        try:
            run(bytes(data))
        except Exception as error:
            if (where := traceback.extract_tb(error.__traceback__)[-1][:2]) not in failures:
                failures.add(where)
                print(traceback.format_exc(-4), data[:60].hex())
    print(f"{count} inputs, {len(failures)} distinct failures")
    return len(failures)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int)
    parser.add_argument("--runs", type=int, default=3000)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    rng = random.Random(options.seed)
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    if not guided:
        sys.exit(bool(run_blindly(options.runs, rng)))
    folder = Path(SCRATCH.name, "corpus")
    folder.mkdir()
    for number, data in enumerate(corpus(rng)):
        (folder / str(number)).write_bytes(data)
    # Under atheris the process grows by some 3 KB an input, and without it not, so single allocations are capped.
    limits = [f"-max_total_time={options.seconds}", f"-seed={options.seed}", "-timeout=20"]
    limits += ["-malloc_limit_mb=2048", "-rss_limit_mb=12000"]
    atheris.Setup([sys.argv[0], str(folder), *limits], run)
    atheris.Fuzz()


if __name__ == "__main__":
    main()

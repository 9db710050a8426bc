"""Edits a recording and makes its digests right again, as a faulty or hostile writer would."""

import json
import subprocess
import sys
import zlib
from pathlib import Path

import h5py
import numpy as np

from golden.store.blobs import digest_of
from golden.store.layout import BLOCK_ROW, INDEX, index_digest


def recorded_graphs(folder):
    """Two recordings to start from, which hold compiled graphs."""
    paths = Path(folder, "graphs.h5"), Path(folder, "graphs.changed.h5")
    subprocess.run([sys.executable, Path(__file__).with_name("graphs.py"), *paths], check=True)
    return paths


def put(file, name, values):
    del file[name]
    file[name] = np.frombuffer(values, np.uint8) if isinstance(values, bytes) else values


def reseal(file):
    file.attrs["digest"] = np.bytes_(index_digest({name: file[name][...] for name in INDEX}))


def read_cases(file):
    records = file["records"][...].tobytes()
    blocks = (zlib.decompress(records[start : start + length]) for _, start, length in file["blocks"])
    return [json.loads(line) for block in blocks for line in block.splitlines()]


def write_lines(file, ids, lines):
    """One block for each case."""
    packed = [zlib.compress(line, 1) for line in lines]
    starts = np.cumsum([0, *map(len, packed)])
    blocks = [(digest_of(block), start, len(block)) for block, start in zip(packed, starts, strict=False)]
    put(file, "records", b"".join(packed))
    put(file, "blocks", np.array(blocks, BLOCK_ROW))
    put(file, "cases", np.array([(number, 0, len(line), 0) for number, line in enumerate(lines)], "<i8"))
    put(file, "ids", zlib.compress(json.dumps(ids).encode()))
    reseal(file)


def edit_records(path, change):
    """`change` gets the header and the list of cases as JSON values, and changes them in place."""
    with h5py.File(path, "r+") as file:
        header, cases = json.loads(file["header"][...].tobytes()), read_cases(file)
        change(header, cases)
        put(file, "header", json.dumps(header).encode())
        write_lines(file, [str(case.get("id")) for case in cases], [json.dumps(case).encode() for case in cases])


ODD_VALUES = [
    *(None, True, 0, 1, -1, 2, 7, 2**31, 2**40, 2**63, -(2**63) - 1, 10**30, 0.5, 1e308),
    *("", "x", "cpu", "onnx", "float32", "bool", "complex32", "bits8", "00", "0" * 32, "\x1b[2J", "torch.load"),
    *("torch.cond", "torch.autograd.Function", "operator.getitem", "x=1); print(", "')\nprint('", "tvm"),
    *([], [0], [-1], [1, 1], [2**62, 2**62], [1] * 100, {}, {"type": "tensor", "index": 99}),
    *({"type": "group", "kind": kind} for kind in ("slice", "dict", "nested", "pickle")),
    *({"type": "symbol", "kind": kind, "name": "os.system"} for kind in ("type", "dtype", "device", "layout")),
]
_FIELDS = (
    "shape strides offset storage fill digest kept conj neg names grad recipe sample device random stand_in draws "
    "raised error skipped stable reruns fingerprint returned threads out.0 out.9 arg.0 arg.9 grad.0.0 grad.x "
    "graph graphs nodes symbolic autocast compiler backend options omitted constant"
).split()


def places(value):
    """Every container in a JSON value, with each of its keys. A long list would crowd out the rest, so it gives few."""
    for key in (
        list(value)
        if isinstance(value, dict)
        else range(len(value))[: _items(value)]
        if isinstance(value, list)
        else ()
    ):
        yield value, key
        yield from places(value[key])


def _items(values):
    """A graph's nodes all count."""
    return len(values) if values and isinstance(values[0], dict) and "op" in values[0] else 3


def scramble(record, pick):
    """Make one change somewhere in a record. `pick` chooses one item of a sequence."""
    if not (found := list(places(record))):
        return
    holder, key = pick(found)
    other, other_key = pick(found)
    value = json.loads(json.dumps(pick([pick(ODD_VALUES), other[other_key]])))
    match pick(["replace", "replace", "nudge", "delete", "add"]):
        case "nudge" if type(holder[key]) is int:
            holder[key] += pick([-1, 1, 8])
        case "delete":
            del holder[key]
        case "add" if isinstance(holder, dict):
            holder[pick(_FIELDS)] = value
        case _:
            holder[key] = value

import os
import shutil
import zlib

import forge
import h5py
import numpy as np
import pytest
from msgspec.structs import replace

import golden
from golden.errors import DamagedError, GoldenError
from golden.model.records import Call, Case, Group, Header, Outcome, Recipe, Tensor
from golden.store import limits
from golden.store.writer import write
from golden.support import free_memory


def read_all(path):
    with golden.open(path) as recording:
        return [recording.array(tensor) for case in recording for tensor in case.call.tensors]


def nested(depth):
    value = 1
    for _ in range(depth):
        value = {"type": "group", "kind": "list", "items": [value]}
    return value


RECIPE = {"kind": "uniform", "seed": 1, "low": 0, "high": 1}
TENSORS = [
    ({"lead": -4}, "too much memory"),
    ({"trail": 1 << 40}, "too much memory"),
    ({"untouched": [[0, 1 << 40]]}, "untouched elements"),
    ({"dtype": "object"}, "unknown dtype"),
    ({"shape": [-6]}, "impossible shape"),
    ({"shape": [2**70]}, "impossible shape"),
    ({"shape": [1] * 65}, "64 dimensions"),
    ({"shape": [7]}, "does not fit its bytes"),
    ({"shape": [0]}, "malformed digest"),
    ({"strides": [-1]}, "impossible shape, strides"),
    ({"strides": [1, 1]}, "impossible shape, strides"),
    ({"strides": [2**50]}, "spans more than"),
    ({"shape": [2**50, 6], "strides": [0, 1]}, "spans more than"),
    ({"offset": -4}, "impossible shape"),
    ({"offset": 2**50}, "spans more than"),
    ({"storage": -1}, "negative storage"),
    ({"digest": "../../etc"}, "malformed digest"),
    ({"digest": "0" * 32}, "tensor is missing"),
    ({"digest": None, "fill": "00"}, "does not fit its dtype"),
    ({"digest": None, "fill": "00000000", "shape": [2**36]}, "more than 64 GiB"),
    ({"recipe": RECIPE, "shape": [2**36]}, "more than 64 GiB"),
    ({"recipe": RECIPE | {"seed": -1}}, "impossible seed"),
    ({"recipe": RECIPE}, "other values than it was recorded with"),
    ({"device": "_dynamo"}, "names the device"),
    ({"names": ["a", "b"]}, "names that do not fit"),
]
FIRST = {"type": "tensor", "index": 0}


def graph(node=None, **fields):
    nodes = [{"op": "torch.sin", "args": [FIRST]} | (node or {})]
    stored = {"inputs": [{}], "nodes": nodes, "outputs": [FIRST]}
    return {"op": "torch.compile", "args": [FIRST], "kwargs": {}, "graph": stored} | fields


CALLS = [
    (graph(op="torch.sin"), "does not fit its op"),
    (graph(args=["text"]), "other than tensors and numbers"),
    (graph(graph={"inputs": [{"symbolic": [7]}]}), "symbolic size"),
    (graph({"args": [{"type": "tensor", "index": 1}]}), "before it is made"),
    (graph({"kwargs": {"a=print()": 1}}), "the keyword"),
    (graph({"kwargs": {"cdata": 4096}}), "the keyword"),
    (graph({"args": ["a'); print('"]}), "text that a graph may not hold"),
    (graph({"args": [{"type": "group", "kind": "array", "items": [FIRST]}]}), "'array' that a graph may not hold"),
    (graph({"args": [{"type": "symbol", "kind": "type", "name": "int"}]}), "'type' that a graph may not hold"),
    (graph({"autocast": {"cpu": "half"}}), "unknown autocast"),
    (graph({"op": "torch.cond"}), "graphs do not fit"),
    (graph(compiler={"options": {"trace.enabled": True}}), "option 'trace.enabled'"),
    (graph(compiler={"backend": "os:system"}), "names a backend"),
    ({"op": ""}, "names no op"),
    ({"args": [{"type": "tensor", "index": 1}]}, "tensor that it lacks"),
    ({"args": [{"type": "tensor", "index": -1}]}, "tensor that it lacks"),
    ({"args": [nested(100)]}, "nests values"),
    ({"args": [{"type": "group", "kind": "pickle"}]}, "malformed 'pickle'"),
    ({"args": [{"type": "group", "kind": "slice"}]}, "malformed 'slice'"),
    ({"args": [{"type": "symbol", "kind": "module", "name": "os"}]}, "unknown 'module'"),
    ({"op": "torch.Tensor.new", "kwargs": {"cdata": 4096}}, "raw pointer"),
    ({"modes": {"threads": 10**6}}, "number of threads"),
    ({"modes": {"threads": 0}}, "number of threads"),
    ({"modes": {"autocast": {"cpu": "half"}}}, "unknown dtype"),
    ({"backward": [{"wanted": [3]}]}, "gradient of a tensor that it lacks"),
    ({"draws": 2**60}, "number of draws"),
    ({"stand_in": {"op": "torch.rand", "stand_in": {"op": "torch.rand"}}}, "stand-in"),
]
ONE = {"dtype": "bool", "shape": [], "fill": "01"}
OUTCOMES = [
    *(({"tensors": {label: ONE}}, "unknown label") for label in ("out", "out.-1", "out.00", "arg.1", "grad.0.1")),
    ({"returned": {"type": "tensor", "index": 1}}, "tensor that it lacks"),
    (
        {"references": {"out.0": {"value": ONE, "sensitivity": ONE | {"dtype": "complex32", "fill": "0" * 8}}}},
        "not fit",
    ),
    ({"shares": {"out.0": {"argument": 1}}}, "shares memory with a tensor that it lacks"),
    ({"stray_writes": [-1]}, "writes beside a tensor that it lacks"),
    ({"overlaps": {"out.0": 7}}, "overlap of outputs that it lacks"),
    ({"spoiled": {"arg.9": ["backward"]}}, "unknown label"),
    ({"error": ""}, "empty error"),
    ({"micros": 10**18}, "24 hours"),
    ({"reruns": [{"reruns": [{}]}]}, "reruns of a rerun"),
]


@pytest.mark.parametrize(
    ("part", "fields", "message"),
    [(part, *row) for part, rows in {"tensor": TENSORS, "call": CALLS, "outcome": OUTCOMES}.items() for row in rows],
)
def test_nonsense_is_refused_even_when_its_digests_are_right(small, part, fields, message):
    def change(header, cases):
        {**cases[0], "tensor": cases[0]["call"]["tensors"][0]}[part].update(fields)

    forge.edit_records(small, change)

    with pytest.raises(DamagedError, match=message):
        read_all(small)
    assert [case_id for case_id, _ in golden.verify(small)] == ["flip/0"]


@pytest.mark.parametrize(("fields", "message"), OUTCOMES)
def test_a_bad_outcome_is_refused_straight_after_its_call_passed_in_another_file(small, fields, message):
    whole = shutil.copy(small, small.with_name("whole.h5"))
    forge.edit_records(small, lambda header, cases: cases[0]["outcome"].update(fields))

    with golden.open(whole) as one, golden.open(small) as other:
        one.case(0)
        with pytest.raises(DamagedError, match=message):
            other.case(0)


def test_forging_alone_leaves_a_file_whole(small):
    forge.edit_records(small, lambda header, cases: None)

    assert golden.verify(small) == []


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda header, cases: cases.append(cases[0]), "one id for each case"),
        (lambda header, cases: header.update(device="cpu,cpu,cpu"), "names the device"),
        (lambda header, cases: header.update(random_cases=10**9), "miscounts"),
    ],
)
def test_a_nonsensical_index_is_refused_on_opening(small, change, message):
    forge.edit_records(small, change)

    with pytest.raises(DamagedError, match=message):
        golden.open(small)


@pytest.mark.parametrize("line", [b'{"x":' + b"[" * 10**6, b"{}", b"\xff"], ids=["deep", "empty", "binary"])
def test_a_record_that_is_not_a_case_is_refused(small, line):
    with h5py.File(small, "r+") as file:
        forge.write_lines(file, ["a"], [line])

    with pytest.raises(DamagedError, match="cannot be read"):
        read_all(small)


def test_a_case_cannot_hide_under_another_id(small):
    with h5py.File(small, "r+") as file:
        forge.put(file, "ids", zlib.compress(b'["flip/1", "flip/0", "flip/2"]'))
        forge.reseal(file)

    with pytest.raises(DamagedError, match="another id"):
        read_all(small)


def test_decompression_stops_at_its_limit(small):
    with h5py.File(small, "r+") as file:
        forge.write_lines(file, ["a"], [bytes(limits.MAX_CASE_BYTES + limits.BLOCK_BYTES + 9)])
        file["cases"][0, 2] = 10
        forge.reseal(file)
    with pytest.raises(DamagedError, match="unpack to more than"):
        read_all(small)

    with h5py.File(small, "r+") as file:
        forge.put(file, "ids", zlib.compress(b" " * 10**6 + b'["a"]'))
        forge.reseal(file)
    with pytest.raises(DamagedError, match="unpack to more than"):
        golden.open(small)


def external_link(file, name, values, other):
    with h5py.File(other, "w") as elsewhere:
        elsewhere["values"] = values
    file[name] = h5py.ExternalLink(other, "values")


def external_storage(file, name, values, other):
    file.create_dataset(name, data=values, external=[(other, 0, values.nbytes)])


def virtual_dataset(file, name, values, other):
    external_link(file, "link", values, other)
    layout = h5py.VirtualLayout(values.shape, values.dtype)
    layout[...] = h5py.VirtualSource(other, "values", values.shape)
    file.create_virtual_dataset(name, layout)


def filtered(file, name, values, other):
    file.create_dataset(name, data=values, chunks=(min(len(values), 1 << 14),), compression="gzip")


def unallocated(file, name, values, other):
    file.create_dataset(name, (1 << 40,), values.dtype)


@pytest.mark.parametrize("name", ["header", "pool", "tensors/0"])
@pytest.mark.parametrize("store", [external_link, external_storage, virtual_dataset, filtered, unallocated])
def test_hdf5_is_not_followed_out_of_the_file(small, name, store):
    with h5py.File(small, "r+") as file:
        values = file[name][...]
        del file[name]
        store(file, name, values, str(small.with_name("other")))

    with pytest.raises(DamagedError):
        read_all(small)


@pytest.mark.parametrize(("version", "message"), [(3, "Upgrade golden"), (0, "no format version"), ("1", "no format")])
def test_other_format_versions_are_refused(small, version, message):
    with h5py.File(small, "r+") as file:
        file.attrs["version"] = version

    with pytest.raises(GoldenError, match=message):
        golden.open(small)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda path: path.write_text("version https://git-lfs.github.com/spec/v1\n"), "git lfs pull"),
        (lambda path: path.touch(), "is empty"),
        (lambda path: path.write_text("<html>"), "not a golden recording"),
        (lambda path: h5py.File(path, "w").close(), "not a golden recording"),
        (lambda path: path.mkdir(), "not a file"),
        (os.mkfifo, "not a file"),
        (lambda path: None, "No such file"),
    ],
)
def test_what_is_not_a_recording_is_named_for_what_it_is(tmp_path, make, message):
    make(tmp_path / "f.h5")

    with pytest.raises(GoldenError, match=message):
        golden.open(tmp_path / "f.h5")


def test_a_truncated_file_says_that_it_is_cut_short(small):
    os.truncate(small, small.stat().st_size - 1)

    with pytest.raises(DamagedError, match="cut short"):
        golden.open(small)


def test_a_file_that_is_open_in_h5py_is_still_read(small):
    with h5py.File(small):
        assert len(read_all(small)) == 3


@pytest.mark.parametrize(("name", "case_id"), [("pool", "flip/0"), ("tensors/1", "flip/2")])
def test_verify_names_only_the_damaged_case(small, name, case_id):
    with h5py.File(small, "r+") as file:
        file[name][3] += 1

    assert golden.verify(small) == [(case_id, "a tensor does not match its digest")]


def test_verify_names_every_case_of_a_damaged_block(small):
    with h5py.File(small, "r+") as file:
        file["records"][9] ^= 1

    assert [case_id for case_id, _ in golden.verify(small)] == ["flip/0", "flip/1", "flip/2"]


def test_a_tensor_larger_than_free_memory_is_not_attempted(small, monkeypatch):
    monkeypatch.setattr(free_memory, "available", lambda: 1e9)
    seeded = Tensor("float32", (1 << 33,), "0" * 32, recipe=Recipe("uniform", 0, 0, 1), kept=False)

    with golden.open(small) as recording, pytest.raises(MemoryError, match=r"34\.4 GB"):
        recording.array(seeded)


def test_a_tensor_without_values_says_so(small):
    with golden.open(small) as recording, pytest.raises(GoldenError, match="only the geometry"):
        recording.array(Tensor("float32", (8, 64)))


def written(path, *cases):
    write(path, Header("suite"), cases, [])
    with golden.open(path) as recording:
        return list(recording)


def test_the_limits_leave_room_for_real_tensors(tmp_path):
    seeded = Tensor("float16", (2**31 + 8, 4), "0" * 32, recipe=Recipe("bell", 2**63 - 1, -1, 1), kept=False)
    mask = Tensor("float32", (8, 64, 16384, 16384), fill="00000000", strides=(0, 0, 0, 0))
    case = Case("add", Call("torch.add", tensors=(seeded, mask)))

    assert written(tmp_path / "f.h5", case) == [case]


def test_a_case_past_a_limit_is_written_as_skipped_and_an_error_stays_an_error(tmp_path):
    deep = 1
    for _ in range(100):
        deep = Group("list", (deep,))
    case = Case("deep", Call("torch.tensor", (deep,)))

    skipped, failed = written(tmp_path / "f.h5", case, replace(case, id="failed", outcome=Outcome(error="a crash")))

    assert "nests values" in skipped.outcome.skipped
    assert (failed.outcome.error, failed.outcome.skipped) == ("a crash", None)


def test_ids_that_repeat_or_are_too_long_are_made_to_fit(tmp_path):
    ids = ["a", "a", "a", "b" * 2000, "b" * 2001]

    cases = written(tmp_path / "f.h5", *(Case(case_id, Call("torch.exp")) for case_id in ids))

    assert len({case.id for case in cases}) == 5
    assert max(len(case.id) for case in cases) == limits.MAX_ID_LENGTH


def test_a_recording_without_cases_opens(tmp_path):
    assert written(tmp_path / "f.h5") == []


def test_equal_tensors_are_stored_once_and_zeros_not_at_all(tmp_path, save):
    sparse = np.zeros(1 << 22, np.float32)
    sparse[5] = 1

    path = save(tmp_path / "f.h5", [sparse] * 4)

    assert path.stat().st_size < 200_000
    assert all((array == sparse).all() for array in read_all(path))

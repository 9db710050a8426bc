"""A large tensor that differs little from another, or from zeros, is stored as its differences."""

import re
from pathlib import Path

import forge
import h5py
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import golden
from golden.errors import DamagedError
from golden.model.records import Call, Case, Header, Outcome, Tensor
from golden.store.blobs import LARGE, PIECE, digest_of
from golden.store.journal import Journal, Journals, annex_of
from golden.store.staging import Staging
from golden.store.writer import write
from golden_recorder.program.launch import journal_name

MANUAL = Path(__file__).parents[3] / "docs/reference/format.md"


def dense(length=2 * LARGE, seed=0):
    return np.random.default_rng(seed).integers(1, 256, length, np.uint8)


def touched(raw, places=(5000, 700_000)):
    raw = raw.copy()
    raw[list(places)] ^= 1
    return raw


def fill(path, blobs):
    journal = Journal(path, with_annex=True)
    for number, raw in enumerate(blobs):
        call = Call("torch.neg", tensors=(Tensor("uint8", raw.shape, journal.put(raw)),))
        journal.add(number, Case(f"neg/{number}", call, Outcome()))
    journal.end()
    return path


def seal(path, blobs, keep=slice(None)):
    with Journals([fill(path.with_suffix(".journal"), blobs)]) as journal:
        write(path, Header("program"), list(journal)[keep], [journal])
    return path


def check(path, blobs):
    """Returns the file's deltas."""
    with golden.open(path) as recording:
        for case, raw in zip(recording, blobs, strict=True):
            (tensor,) = case.call.tensors
            assert np.array_equal(recording.array(tensor), raw)
            assert b"".join(map(bytes, recording.pieces(tensor.digest))) == raw.tobytes()
        return recording.header.deltas


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.data(), st.sampled_from([LARGE, PIECE, 2 * PIECE]), st.sampled_from([0, 1, 128, 256, 768, 4096, 70_656]))
def test_any_changes_read_back(tmp_path_factory, data, size, extra):
    blobs = [dense(size + extra), np.zeros(size + extra, np.uint8)]
    starts = st.integers(0, size + extra - 1) | st.sampled_from([0, size - 1, size + extra - 1, LARGE - 1])
    for _ in range(3):
        blobs.append(raw := blobs[data.draw(st.integers(0, len(blobs) - 1))].copy())
        for start, count in data.draw(st.lists(st.tuples(starts, st.sampled_from([1, 5000, LARGE])), max_size=4)):
            raw[start : start + count] += 3

    check(seal(tmp_path_factory.mktemp("deltas") / "r.h5", blobs), blobs)


def test_small_changes_take_little_room(tmp_path):
    scattered = np.zeros(2 * LARGE, np.uint8)
    scattered[::100_000] = 1
    blobs = [dense(), touched(dense()), scattered]

    deltas = check(seal(tmp_path / "r.h5", blobs), blobs)

    assert [deltas[digest_of(raw)].base for raw in blobs[1:]] == [digest_of(blobs[0]), ""]
    assert (tmp_path / "r.h5").stat().st_size < 1.1 * len(blobs[0])


def test_a_base_that_no_case_needs_stays_out_of_the_file(tmp_path):
    blobs = [dense(), touched(dense())]

    assert check(seal(tmp_path / "r.h5", blobs, slice(1, None)), blobs[1:]) == {}
    with golden.open(tmp_path / "r.h5") as recording:
        assert not recording.find(digest_of(blobs[0]))


def test_two_files_whose_deltas_name_each_other_can_be_joined(tmp_path):
    blobs = [dense(), touched(dense())]
    with golden.open(seal(tmp_path / "a.h5", blobs)) as a, golden.open(seal(tmp_path / "b.h5", blobs[::-1])) as b:
        write(tmp_path / "both.h5", Header("program"), a, [a, b])

    check(tmp_path / "both.h5", blobs)


def test_the_manuals_example_rebuilds_them(tmp_path):
    blobs = [dense(), touched(dense()), touched(np.zeros(LARGE + 512, np.uint8))]
    exec(re.search(r"```python\n(.*?)```", MANUAL.read_text(), re.S)[1], example := {})

    with h5py.File(seal(tmp_path / "r.h5", blobs)) as file:
        found = [example["array"](file, case["call"]["tensors"][0]) for case in example["cases"](file)]

    assert len(check(tmp_path / "r.h5", blobs)) == 2
    assert all(np.array_equal(*pair) for pair in zip(found, blobs, strict=True))


@pytest.mark.parametrize("field", ["numbers", "units", "base"])
@pytest.mark.parametrize("wrong", ["numbers", "units", "base", "itself", "absent", "empty"])
def test_a_forged_delta_is_refused(tmp_path, field, wrong):
    def change(header, cases):
        ((digest, delta),) = header["deltas"].items()
        delta[field] = (delta | {"itself": digest, "absent": "0" * 32, "empty": ""})[wrong]

    forge.edit_records(path := seal(tmp_path / "r.h5", [dense(), touched(dense())]), change)

    assert [case for case, _ in golden.verify(path)] == ([] if field == wrong else ["neg/1"])


@pytest.mark.parametrize("numbers", [[1, 1], [170, 1], [-1, 170], [1, 512], [1, 2**63 - 1], [-(2**63), 1]])
def test_units_out_of_order_or_of_range_are_refused(tmp_path, numbers):
    blobs = [dense(), touched(dense())]
    (delta,) = check(path := seal(tmp_path / "r.h5", blobs), blobs).values()
    with golden.open(path) as recording:
        place, length = recording.find(delta.numbers)
    with h5py.File(path, "r+") as file:
        file["pool"][place : place + length] = np.array(numbers, "<i8").view(np.uint8)

    with pytest.raises(DamagedError, match="out of order"):
        check(path, blobs)


def test_recovery_stops_at_a_base_that_never_reached_the_disk(tmp_path):
    blobs = [dense(seed=1), touched(dense(seed=1)), dense(), touched(dense())]
    with Staging(tmp_path / "r.h5") as staging:
        staging.begin(Header("program"))
        journal = fill(staging.folder / journal_name(is_main=True), blobs)
    with annex_of(journal).open("r+b") as annex:
        annex.seek(3 * LARGE)
        annex.write(bytes(4096))

    assert len(check(golden.recover(tmp_path / "r.h5"), blobs[:2])) == 1


def test_a_tied_embeddings_gradient_is_stored_once_and_stays_so(tmp_path):
    torch.manual_seed(0)
    weight = torch.randn(4096, 128, requires_grad=True)
    with golden.record(path := tmp_path / "r.h5"):
        hidden = torch.nn.functional.embedding(torch.tensor([3, 900, 2000, 4000]), weight)
        torch.nn.functional.linear(hidden, weight).sum().mul(0.01).sin().backward()

    assert golden.replay(path, output=tmp_path / "again.h5", policy="exact").ok
    golden.merge(tmp_path / "merged.h5", [tmp_path / "again.h5"])

    for file in (path, tmp_path / "merged.h5"):
        assert golden.verify(file) == []
        assert file.stat().st_size < 2.2 * weight.nbytes  # the weight and its dense gradient

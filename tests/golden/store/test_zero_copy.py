"""A program's large tensors are sealed in place, and copied wherever that cannot be done."""

import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import pytest
import torch

import golden
from golden.store import journal, zero_copy
from golden.store.blobs import ANNEX_START
from golden.store.staging import Staging


def record(path, count=3):
    """Dense tensors of odd sizes and several types, with a small one and one that is half zeros."""
    dtypes = [torch.float32, torch.bfloat16, torch.complex64]
    inputs = [torch.arange(2**19 + 7 * index).to(dtypes[index % 3]) + index for index in range(count)]
    inputs += [torch.arange(5.0), torch.arange(2.0**19).sub(2**18).relu()]
    with golden.record(path):
        outputs = [x.abs() + 1 for x in inputs]
    return [output.float().numpy() for output in outputs]


def check(path, outputs):
    with golden.open(path) as recording:
        found = [recording.array(case.outcome.tensors["out.0"]) for case in recording if case.call.name == "add"]
    assert golden.verify(path) == []
    assert all(np.array_equal(ours.astype(np.float32), theirs) for ours, theirs in zip(found, outputs, strict=True))
    with h5py.File(path) as file:
        return {dataset.chunks is None for dataset in file["tensors"].values()}


@pytest.mark.parametrize("count", [1, 3, 40])
def test_dense_tensors_stay_where_they_were_written(tmp_path, count):
    assert check(tmp_path / "r.h5", record(tmp_path / "r.h5", count)) == {True, False}
    assert os.listdir(tmp_path) == ["r.h5"] and (tmp_path / "r.h5").stat().st_nlink == 1


def test_they_are_copied_where_hdf5_would_place_them_elsewhere(tmp_path, monkeypatch):
    monkeypatch.setattr(journal, "ANNEX_START", 4000)

    assert check(tmp_path / "r.h5", record(tmp_path / "r.h5")) == {False}


def test_they_are_copied_without_hard_links(tmp_path, monkeypatch):
    def refuse(*paths):
        raise PermissionError

    monkeypatch.setattr(os, "link", refuse)

    assert check(tmp_path / "r.h5", record(tmp_path / "r.h5")) == {False}


@pytest.mark.parametrize("step", [(shutil, "copyfileobj"), (Staging, "target"), (zero_copy, "reserve")])
def test_a_seal_that_is_cut_off_can_be_recovered(tmp_path, monkeypatch, step):
    def interrupt(*args):
        if not isinstance(args[0], Staging) or (args[0].folder / "sealed.h5").exists():
            raise KeyboardInterrupt
        return args[0].destination

    outputs = record(tmp_path / "whole.h5")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(*step, interrupt)
        record(tmp_path / "r.h5")

    assert check(golden.recover(tmp_path / "r.h5"), outputs) == {True, False}


def test_threads_that_store_one_tensor_at_once_store_it_once(tmp_path):
    raw, barrier = np.random.default_rng(0).bytes(1 << 23), threading.Barrier(4)
    written = journal.Journal(tmp_path / "a.journal", with_annex=True)

    def store():
        barrier.wait()
        written.put(raw)

    with ThreadPoolExecutor(4) as pool:
        for stored in [pool.submit(store) for _ in range(4)]:
            stored.result()
    written.end()

    assert journal.annex_of(written.path).stat().st_size == ANNEX_START + len(raw)


def test_an_annex_that_holds_a_tensor_twice_still_seals(tmp_path, monkeypatch):
    put = journal.Journal.put

    def forgetful(self, *args, **kwargs):
        self._seen.clear()
        return put(self, *args, **kwargs)

    monkeypatch.setattr(journal.Journal, "put", forgetful)
    check(tmp_path / "r.h5", record(tmp_path / "r.h5"))

"""Memory that nothing has written stays out of a recording, and stays uncommitted."""

from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

import golden
from golden.model.labels import FIRST_OUTPUT
from golden.store.memory import MemoryStore
from golden_replay.devices import device_named
from golden_replay.execute.runner import Runner
from golden_replay.execute.target import Target

SECRET = b"hf_madeup_secret"
SIZE = 4000  # bytes


def stir_heap():
    """Free many blocks that hold the secret, between others that stay."""
    blocks = [bytearray(SECRET * (SIZE // 8)) for _ in range(400)]
    return blocks[::2]


def partly_written(tensor):
    tensor[0] = 1
    return tensor.clone()


def while_paused(allocate):
    golden.pause()
    tensor = allocate()
    golden.resume()
    return tensor


def from_numpy():
    return torch.from_numpy(np.frombuffer(bytearray(SECRET * 8), np.float32))


def regrown():
    tensor = torch.ones(SIZE // 4)
    tensor.untyped_storage().resize_(0)
    tensor.untyped_storage().resize_(SIZE)
    return tensor


@golden.op
def padded():
    return partly_written(torch.empty(SIZE // 4))


def while_counting_flops(allocate):
    def counted():
        with FlopCounterMode(display=False):
            return allocate()

    return while_paused(counted)


PROGRAMS = {
    "size keyword": lambda: partly_written(torch.Tensor(size=(SIZE // 4,))),
    "regrown storage": lambda: partly_written(regrown()),
    "user's op": padded,
    "empty under a mode": lambda: partly_written(while_counting_flops(lambda: torch.empty(SIZE // 4))),
    "Tensor under a mode": lambda: partly_written(while_counting_flops(lambda: torch.Tensor(SIZE // 4))),
    "resize under a mode": lambda: partly_written(while_counting_flops(lambda: torch.ones(1).resize_(SIZE // 4))),
    "all by a slice": lambda: from_numpy().__setitem__(slice(0, 32), 1),
    "all by an ellipsis": lambda: from_numpy().__setitem__((None, ..., slice(None)), torch.arange(32.0)),
    "Tensor": lambda: partly_written(torch.Tensor(SIZE // 4)),
    "Size": lambda: partly_written(torch.Tensor(torch.Size([SIZE // 4]))),
    "FloatTensor": lambda: partly_written(torch.FloatTensor(SIZE // 40, 10)),
    "storage": lambda: partly_written(torch.ByteTensor().set_(torch.UntypedStorage(SIZE))),
    "gaps": lambda: torch.empty_strided([2], [SIZE // 4]).as_strided([SIZE // 4], [1]),
    "paused new": lambda: partly_written(while_paused(lambda: torch.ones(1).new(SIZE // 4))),
    "paused resize": lambda: partly_written(while_paused(lambda: torch.ones(1).resize_(SIZE // 4))),
    "init": lambda: nn.init.normal_(from_numpy()),
    "copy": lambda: from_numpy().copy_(torch.arange(32.0)),
    "out": lambda: torch.neg(torch.arange(32.0), out=from_numpy()),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_what_the_heap_held_is_not_stored(cases, tmp_path, name):
    def program():
        torch.tensor(list(b"a stored tensor is found"), dtype=torch.uint8)
        kept = stir_heap()
        for _ in range(20):
            kept.append(PROGRAMS[name]())

    assert not any(case.outcome.skipped for case in cases(program))
    stored = (tmp_path / "r.h5").read_bytes()
    assert b"a stored tensor is found" in stored and SECRET not in stored


@pytest.mark.parametrize("key", [np.s_[1:], np.s_[::2], np.s_[..., :3], np.s_[0], np.s_[:, [0]], False], ids=repr)
def test_a_write_to_a_part_keeps_the_rest(cases, key):
    x = torch.arange(8.0).view(2, 4)
    (case,) = cases(lambda: x.__setitem__(key, -1))

    assert case.call.tensors[0].digest


def resident_bytes(field="VmRSS:"):
    return int(Path("/proc/self/status").read_text().split(field)[1].split()[0]) * 1024


def test_growing_and_indexed_writes_commit_nothing_even_for_a_moment(tmp_path):
    with golden.record(tmp_path / "r.h5"):
        Path("/proc/self/clear_refs").write_text("5")  # which resets the peak
        before = resident_bytes()
        torch.empty(2**17, 256).index_copy_(0, torch.tensor([3, 2**17 - 1]), torch.ones(2, 256))
        torch.empty(0).resize_(2**25)
        grown = resident_bytes("VmHWM:") - before

    with golden.open(tmp_path / "r.h5") as recording:
        (write,) = [case.call for case in recording if case.call.name == "index_copy_"]
    assert write.tensors[0].untouched == ((0, 3 * 256), (4 * 256, 2**25 - 256))
    assert grown < 2**25 and golden.replay(tmp_path / "r.h5", policy="exact", keep=False).ok


def test_a_large_allocation_stays_uncommitted_and_replays(tmp_path):
    with golden.record(tmp_path / "r.h5"):
        before = resident_bytes()
        caches = [torch.empty(2**24), torch.ones(1).new_empty(2**24), torch.Tensor(2**24)]
        caches[0][:8] = 1
        grown = resident_bytes() - before
        from_numpy().zero_()
        destination = torch.from_numpy(np.arange(4.0))
        torch.exp(destination, out=destination)  # which reads what it overwrites

    assert grown < 2**25 and golden.replay(tmp_path / "r.h5", policy="exact").ok


@golden.op
def half_written(x):
    result = torch.empty(SIZE, dtype=torch.uint8)
    result[: len(x)] = x
    return result


def test_a_replay_gives_a_users_op_neither_the_heap_nor_zeros(tmp_path):
    with golden.record(tmp_path / "r.h5"):
        half_written(torch.ones(16, dtype=torch.uint8))

    with golden.open(tmp_path / "r.h5") as recording:
        (case,) = [case for case in recording if case.call.op.endswith("half_written")]
        run = Runner(recording, MemoryStore(), Target(device_named("cpu"))).run(case.call)

    assert run.results[FIRST_OUTPUT][16:].view(torch.float32).isnan().all()

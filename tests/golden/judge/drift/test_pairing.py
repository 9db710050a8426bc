from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from golden.judge.drift import pairing
from golden.model.events import Event, Kind
from golden.model.records import Call
from golden.store.light import Batch


def batches(numbers, size):
    events = [Event(Kind.LEAVE, "M", f"M.{number}", 0, "M", 0, "", "", {}, {}) for number in numbers]
    return [Batch(Call(""), events[start : start + size]) for start in range(0, len(events), size)]


@settings(max_examples=60, derandomize=True, deadline=None)
@given(gaps=st.tuples(*[st.sets(st.integers(0, 199), max_size=12)] * 2), sizes=st.tuples(*[st.integers(1, 70)] * 2))
def test_runs_that_are_longer_than_the_window_pair_all_that_they_share(gaps, sizes):
    ours, theirs = ([number for number in range(200) if number not in gap] for gap in gaps)
    window, pairing._WINDOW = pairing._WINDOW, 32
    try:
        pairs = list(pairing.paired(batches(ours, sizes[0]), batches(theirs, sizes[1]), lambda *_: None))
    finally:
        pairing._WINDOW = window

    assert [pair.ours.place for pair in pairs if pair.ours] == [f"M.{number}" for number in ours]
    assert [pair.theirs.place for pair in pairs if pair.theirs] == [f"M.{number}" for number in theirs]
    assert sum(bool(pair.ours and pair.theirs) for pair in pairs) == len({*ours} & {*theirs})


def loading(model, checkpoint, order):
    """A program that loads its weights on another thread, as transformers does, and then trains."""

    def load(name):
        model.get_parameter(name).data = torch.asarray(checkpoint[name], dtype=model.head.weight.dtype, copy=True)

    def program():
        with ThreadPoolExecutor(1) as pool:
            list(pool.map(load, order(checkpoint)))
        model.train_for()

    return program


@pytest.mark.parametrize("light", [True, False])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_threads_may_take_other_turns_in_each_run(net, compare, light, dtype):
    checkpoint = net(seed=1).state_dict()
    first, second = loading(net(), checkpoint, list), loading(net(is_fused=True).to(dtype), checkpoint, reversed)

    report = compare(first, second, light=light)

    assert report.ok, str(report)


def test_another_weight_from_a_thread_is_still_another_set_up(net, compare):
    checkpoint = net(seed=1).state_dict()
    other = checkpoint | {"blocks.1.mlp.0.weight": checkpoint["blocks.1.mlp.0.weight"] * 1.05}

    report = compare(loading(net(), checkpoint, list), loading(net(), other, reversed))

    assert not report.ok and "Other weights: Net.blocks.1.mlp.0.weight" in str(report)

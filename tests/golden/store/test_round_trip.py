import ctypes
import itertools
import os
import tempfile
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from golden.model.records import Call, Case, Header
from golden.store.journal import Journal, Journals
from golden.store.reader import Recording
from golden.store.writer import write
from golden.support.privacy import holds_path
from golden_replay.bridge.rebuild import rebuild
from golden_replay.bridge.snapshot import TORCH_DTYPES, describe_arguments
from golden_replay.bridge.values import Encoder, decode
from golden_replay.devices import device_named

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
STORAGE = 4096  # bytes, which the largest view below fits
EXAMPLES = int(os.environ.get("ROUND_TRIPS", 150))


def through_a_file(value):
    with tempfile.TemporaryDirectory() as folder:
        journal, encode = Journal(Path(folder, "journal")), Encoder()
        tree = encode(value)
        journal.add(0, Case("a", Call("torch.op", (tree,), tensors=describe_arguments(encode.tensors, journal))))
        journal.end()
        with Journals([journal.path]) as journals:
            write(Path(folder, "f.h5"), Header("program"), journals, [journals])
        with Recording(Path(folder, "f.h5")) as recording:
            call = recording["a"].call
            return decode(call.args[0], rebuild(call.tensors, recording, device_named("cpu")), [])


def addresses(tensor):
    """Of each byte of each element, in the order of their indices."""
    size = tensor.element_size()
    starts = [
        tensor.data_ptr() + size * sum(map(int.__mul__, index, tensor.stride()))
        for index in itertools.product(*map(range, tensor.shape))
    ]
    return [start + byte for start in starts for byte in range(size)]


def assert_same(one, other, pairs):
    assert type(one) is type(other)
    if isinstance(one, torch.Tensor):
        pairs.append((one, other))
    elif isinstance(one, list | tuple | dict):
        for items in zip(*(value.items() if isinstance(value, dict) else value for value in (one, other)), strict=True):
            assert_same(*items, pairs)
    else:
        assert repr(one) == repr(other)  # which tells -0.0 from 0.0, and takes NaN for NaN


def assert_round_trips(value):
    pairs, moved = [], {}
    assert_same(value, through_a_file(value), pairs)
    for one, other in pairs:
        forms = [(t.dtype, t.shape, t.stride(), t.is_conj(), t.is_neg()) for t in (one, other)]
        assert forms[0] == forms[1]
        for before, after in zip(addresses(one), addresses(other), strict=True):
            assert ctypes.string_at(before, 1) == ctypes.string_at(after, 1)
            assert before % 64 == after % 64
            assert moved.setdefault(before, after) == after, "memory that was shared is still shared"
    assert len(set(moved.values())) == len(moved), "memory that was apart is still apart"
    assert all((a is b) == (c is d) for (a, c), (b, d) in itertools.combinations(pairs, 2))


def view(storage, dtype, offset, shape, strides):
    return torch.empty(0, dtype=dtype).set_(storage, offset, shape, strides)


def storage_of(seed, kind):
    raw = np.random.default_rng(seed).integers(0, 256, STORAGE, np.uint8)
    return torch.tensor({"random": raw, "constant": raw[:1].repeat(STORAGE), "bits": raw & 1}[kind]).untyped_storage()


@st.composite
def views(draw):
    dtype = draw(st.sampled_from(list(TORCH_DTYPES.values())))
    shape = draw(st.lists(st.sampled_from([2, 3, 1, 4, 0]), max_size=4))
    strides = draw(st.lists(st.integers(0, 16), min_size=len(shape), max_size=len(shape)))
    if draw(st.booleans()):  # dense, in any order of dimensions
        strides = torch.empty_permuted(shape, draw(st.permutations(range(len(shape))))).stride()
    offset = draw(st.integers(0, 40)) if np.prod(shape) < 200 else 0
    return draw(st.integers(0, 1)), dtype, offset, shape, strides


SCALARS = st.one_of(
    st.sampled_from([None, ..., float, bool, torch.FloatTensor, torch.strided, torch.channels_last, range(1, 9, 2)]),
    st.sampled_from([torch.device("cpu"), torch.device("cuda", 3), torch.Size([2, 0]), *TORCH_DTYPES.values()]),
    st.booleans(),
    st.integers(),
    st.floats(),
    st.complex_numbers(),
    st.text().filter(lambda text: not holds_path(text)),
    st.builds(slice, st.none() | st.integers(), st.none() | st.integers(), st.none() | st.integers()),
    st.floats(width=32).map(np.float32) | st.integers(-128, 127).map(np.int8) | st.booleans().map(np.bool_),
)


class Slot(int):
    """Stands for a view in a drawn tree, since Hypothesis prints what it draws and torch cannot print every dtype."""


def filled(tree, tensors):
    if isinstance(tree, dict):
        return {key: filled(item, tensors) for key, item in tree.items()}
    if type(tree) in (list, tuple):
        return type(tree)(filled(item, tensors) for item in tree)
    return tensors[tree % len(tensors)] if type(tree) is Slot else tree


TREES = st.recursive(
    SCALARS | st.integers(0, 3).map(Slot),
    lambda items: st.lists(items) | st.lists(items).map(tuple) | st.dictionaries(st.sampled_from("abc"), items),
    max_leaves=8,
)


@settings(max_examples=EXAMPLES, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    TREES, st.lists(views(), min_size=1, max_size=4), st.integers(0, 9), st.sampled_from(["random", "constant", "bits"])
)
def test_any_tree_of_values_and_views_comes_back_exactly(tree, layouts, seed, kind):
    storages = [storage_of(seed, "random"), storage_of(seed, kind)]
    tensors = [view(storages[which], *layout) for which, *layout in layouts]

    assert_round_trips((filled(tree, tensors), tensors))


def test_every_dtype_comes_back_exactly_in_every_kind_of_layout():
    layouts = [((), ()), ((0, 2), (2, 1)), ((3, 4), (4, 1)), ((3, 4), (1, 3)), ((3, 4), (0, 2)), ((3, 4), (1, 1))]
    for dtype in TORCH_DTYPES.values():
        assert_round_trips([view(storage_of(n, "random"), dtype, n % 2, *layout) for n, layout in enumerate(layouts)])


@pytest.mark.parametrize("dtype", [torch.complex32, torch.complex64, torch.complex128], ids=str)
def test_lazy_conjugates_and_negations_come_back_lazy(dtype):
    values = torch.complex(torch.arange(-3.0, 3), torch.arange(6.0)).to(dtype).reshape(2, 3)

    assert_round_trips([values.conj(), values.conj().imag, values.t(), values.conj().t()[1:]])


def test_a_large_tensor_with_runs_of_zeros_comes_back_exactly():
    values = torch.zeros((9 << 20) // 2 + 3, dtype=torch.bfloat16)
    values[[0, 1 << 15, (1 << 21) - 1, -1]] = torch.tensor([1.0, -0.0, float("inf"), 3.0], dtype=torch.bfloat16)

    assert torch.equal(through_a_file(values).view(torch.int16), values.view(torch.int16))


def test_overlapping_views_of_different_widths_keep_their_bytes():
    words = view(storage_of(0, "random"), torch.int32, 1, (3,), (1,))

    assert_round_trips([words[1:], words.view(torch.uint8)[1:9]])

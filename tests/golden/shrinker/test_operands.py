import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from golden.model.geometry import may_overlap_itself, stored_layout
from golden.model.records import Call, Ref, Tensor
from golden.model.text import layout_of
from golden.shrinker.draft import Draft
from golden.shrinker.operand import Operand
from golden.shrinker.values import plain_values
from golden.store.memory import MemoryStore

quick = settings(max_examples=150, derandomize=True, deadline=None, database=None)


@st.composite
def views(draw):
    """Sliced, permuted and expanded."""
    shape = draw(st.lists(st.integers(2, 7), min_size=1, max_size=4))
    array = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
    array = array[tuple(slice(draw(st.integers(0, 1)), None, draw(st.integers(1, 3))) for _ in shape)]
    array = array.transpose(draw(st.permutations(range(len(shape)))))
    return np.broadcast_to(array, (3, *array.shape)) if draw(st.booleans()) else array


def record_of(array, store, **fields):
    strides = tuple(step // array.itemsize for step in array.strides)
    order, sizes = stored_layout(array.shape, strides)
    digest = store.put(array.transpose(order)[tuple(map(slice, sizes))].tobytes())
    return Tensor("float32", array.shape, digest, strides=strides, **fields)


@quick
@given(views(), st.data())
def test_a_cut_keeps_the_values_that_are_left_and_lets_no_elements_overlap(array, data):
    store = MemoryStore()
    whole = Operand.of(record_of(array, store), store)
    dim = data.draw(st.integers(0, array.ndim - 1))
    positions = np.array(sorted(data.draw(st.sets(st.integers(0, array.shape[dim] - 1), min_size=1))))

    cut = whole.taken(dim, positions).tensor(store)

    assert np.array_equal(store.array(cut), array.take(positions, dim))
    assert may_overlap_itself(cut) <= bool(whole.layout.expanded)
    if len(positions) > 1:
        assert layout_of(cut) == layout_of(whole.geometry) or 1 in array.shape


@quick
@given(views())
def test_an_operand_that_is_not_edited_has_the_recorded_strides(array):
    store = MemoryStore()
    record = record_of(array, store)

    strides = Operand.of(record, store).geometry.strides

    assert strides == record.strides or (strides is None and array.flags.c_contiguous)


def test_arguments_that_overlap_hold_one_value_in_each_place_after_an_edit():
    store, memory = MemoryStore(), np.arange(6, dtype=np.float32)
    tensors = record_of(memory[:5], store, storage=0), record_of(memory[1:], store, storage=0, offset=4)
    draft = Draft.of(Call("torch.add", (Ref(0), Ref(1)), tensors=tensors), store)

    edited = draft.having({1: draft.operands[1].holding(np.full(5, 9, np.float32))}).call(store)

    assert [store.array(tensor).tolist() for tensor in edited.tensors] == [[0, 9, 9, 9, 9], [9] * 5]


def test_boundaries_that_rise_get_plain_values_that_rise():
    store = MemoryStore()
    rising, other = (Operand.of(record_of(np.float32(each), store), store) for each in ([1, 5, 9, 11], [1, 9, 5, 11]))

    assert all((np.diff(bits) >= 0).all() for bits in plain_values(rising, 0))
    assert (np.diff(next(plain_values(other, 0))) < 0).any()

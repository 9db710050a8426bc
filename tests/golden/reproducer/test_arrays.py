import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from golden.reproducer.arrays import ALLOWED, array_sources

DTYPES = ("float16", "float32", "float64", "complex64", "int8", "int64", "uint16")


def repeated(dtype, *runs):
    return np.concatenate([np.resize(np.array(values, dtype), length) for values, length in runs])


def read(source):
    return eval(f"({source})", {"np": np, "repeated": repeated})


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(
    st.sampled_from(DTYPES), st.lists(st.tuples(st.binary(min_size=8, max_size=40), st.integers(0, 900)), max_size=3)
)
def test_any_bits_that_repeat_come_back_exactly(dtype, runs):
    parts = [np.resize(np.frombuffer(raw[: len(raw) // 8 * 8], dtype), length) for raw, length in runs]
    array = np.concatenate([np.empty(0, dtype), *parts])[None]

    back = read(array_sources({"x": array})["x"])

    assert (back.dtype, back.shape, back.tobytes()) == (array.dtype, array.shape, array.tobytes())


def test_many_values_in_no_order_need_a_file():
    assert array_sources({"x": np.random.default_rng(0).random(5000)}) is None


def test_a_tolerance_that_is_evened_out_never_grows():
    expected, allowed = np.resize([1.0, 2.0, 3.0], 9000), np.random.default_rng(0).uniform(1, 2, 9000)
    allowed[77] = 50

    evened = read(array_sources({"y": expected, "y" + ALLOWED: allowed})["y" + ALLOWED])

    assert (evened <= allowed).all() and (evened >= 1).all() and evened[77] == 50

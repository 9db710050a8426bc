"""The rules, on samples of their own. OpInfo stays out of this process, since importing it changes torch."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

from golden.suite import Input
from golden_recorder.suites.edges.design import kernels
from golden_recorder.suites.edges.design.draft import Draft
from golden_recorder.suites.edges.design.values import add_values
from golden_recorder.suites.edges.entries import Entry
from golden_recorder.suites.edges.probe import Probe
from golden_recorder.suites.edges.rules import forms, sizes, values
from golden_recorder.suites.edges.sample import Sample


def data(*shape, dtype="float32"):
    return Input(shape, dtype, "values", data=np.random.default_rng(0).uniform(-9, 9, shape))


def filled(value, *shape):
    return Input(shape, "float32", "values", data=np.full(shape, value))


def indices(*numbers):
    return Input((len(numbers),), "int64", "values", data=np.array(numbers))


def sample(op, *args, **kwargs):
    return Sample(op, {**dict(enumerate(args)), **kwargs}, "float32")


def stretched_forms(call):
    """Its arguments with each dimension in turn at 100, and with tensors as their shapes."""
    return [
        sizes.resized(call, {dimension: 100}).bound(lambda tensor: tensor.shape)[0]
        for dimension in sizes.dimensions_of(call, Probe())
    ]


def test_sizes_that_are_equal_by_chance_are_stretched_apart():
    assert stretched_forms(sample("torch.mm", data(5, 5), data(5, 5))) == [
        [(100, 5), (5, 5)],
        [(5, 100), (100, 5)],
        [(5, 5), (5, 100)],
    ]


def test_a_size_is_stretched_among_the_arguments_too():
    call = sample("torch.nn.functional.layer_norm", data(2, 4), [4], data(4))

    assert stretched_forms(call) == [[(100, 4), [4], (4,)], [(2, 100), [100], (100,)]]


def test_a_number_that_a_dimension_bounds_grows_with_it():
    assert [(100,), 100] in stretched_forms(sample("torch.topk", data(5), 3))


def test_indices_range_over_the_dimension_that_was_stretched():
    call = sample("torch.index_select", data(5, 4), 0, indices(4, 0, 2))
    longer = [sizes.resized(call, {dimension: 100}) for dimension in sizes.dimensions_of(call, Probe())]

    assert [each.arguments[2].high for each in longer if each.arguments[0].shape == (100, 4)] == [100]
    assert all(map(Probe().defined, longer))


def test_a_dimension_is_not_stretched_beyond_what_its_results_allow():
    call, probe = sample("torch.diag_embed", data(3)), Probe()
    (dimension,) = sizes.dimensions_of(call, probe)

    assert [length for length, _ in sizes.stretched(call, dimension, [], [90, 110], 10_000, probe)] == [90]


def test_booleans_are_left_to_promote_where_a_sample_names_its_dtype():
    counted = values.retyped(sample("torch.cumsum", data(5), 0, dtype=torch.float32), "bool")

    assert Probe().defined(counted).outputs == [((5,), "int64")]


def test_boundaries_stay_sorted_whatever_the_values_and_sizes():
    call = sample("torch.bucketize", data(7), Input((5,), "float32", "values", data=np.arange(5.0)))
    longer = [sizes.resized(call, {dimension: 100}) for dimension in sizes.dimensions_of(call, Probe())]

    assert len(longer) == 2 and all(Probe().defined(values.with_values(each, "nan")) for each in longer)


@pytest.mark.parametrize(
    ("defined", "undefined"),
    [
        (sample("torch.zeros_like", data(9)), sample("torch.empty_like", data(9))),
        (sample("torch.as_strided", data(9), [9], [1]), sample("torch.as_strided", data(9), [12], [1])),
        (
            sample("torch.index_add", data(3), 0, indices(1, 1), data(2)),
            sample("torch.index_copy", data(3), 0, indices(1, 1), data(2)),
        ),
        (
            sample("torch.index_put", data(3), (indices(2, -1),), data(2), accumulate=True),
            sample("torch.index_put", data(3), (indices(2, -1),), data(2)),
        ),
        (sample("torch.Tensor.to", data(9), torch.int8), sample("torch.Tensor.to", data(9), torch.uint8)),
        (sample("torch.searchsorted", indices(1, 2, 3), 2), sample("torch.searchsorted", indices(1, 3, 2), 2)),
        (sample("torch.layer_norm", data(3, 4), [4]), sample("torch.layer_norm", data(3, 1), [1])),
        (
            sample("torch.conv1d", data(1, 1, 5), filled(np.nan, 1, 1, 3)),
            sample("torch.conv1d", data(1, 1, 5), filled(np.nan, 1, 1, 3), padding=1),
        ),
        (
            sample("torch.group_norm", data(1, 2, 5), 1, filled(np.nan, 2)),
            sample("torch.group_norm", data(1, 2, 5), 1, filled(np.inf, 2)),
        ),
        (sample("torch.relu", filled(np.nan, 3, 3)), sample("torch.linalg.lu_factor_ex", filled(np.nan, 3, 3))),
        (
            sample("torch.grid_sampler_2d", data(1, 1, 4, 4), filled(0.5, 1, 2, 2, 2), 0, 2, True),
            sample("torch.grid_sampler_2d", data(1, 1, 4, 4), filled(1e7, 1, 2, 2, 2), 0, 2, True),
        ),
        (
            sample("torch.nanmedian", replace(filled(-1, 2, 3), layout="expanded"), 1),
            sample("torch.nanmedian", replace(filled(-1, 2, 3), layout="expanded"), 0),
        ),
        (
            sample("torch.conv_transpose1d", filled(np.nan, 1, 1, 5), data(1, 1, 3)),
            sample("torch.conv_transpose1d", filled(np.nan, 1, 1, 5), data(1, 1, 3), stride=2),
        ),
        (sample("torch.linalg.lu_factor_ex", filled(0, 3, 3)), sample("torch.linalg.lu_factor_ex", filled(0.3, 3, 3))),
        (sample("torch.mvlgamma", filled(1.1, 3), 3), sample("torch.mvlgamma", filled(0.9, 3), 3)),
        (
            sample("torch.special.hermite_polynomial_h", filled(np.nan, 3), 1),
            sample("torch.special.hermite_polynomial_h", filled(np.nan, 3), 2),
        ),
    ],
    ids=[
        *("unwritten", "past the end", "one place twice", "two names", "out of range", "unsorted", "no variance"),
        *("NaN times padding", "an infinite weight", "pivots among NaN", "a rounded position", "a repeated row"),
        *("NaN times a gap", "a singular matrix", "outside the domain", "a recurrence from NaN"),
    ],
)
def test_what_torch_takes_and_leaves_undefined_is_left_out(defined, undefined):
    assert Probe().defined(defined) and not Probe().defined(undefined)


def test_each_kernel_of_an_op_gets_its_own_layouts_nan_and_long_results():
    modes = ("constant", "reflect", "replicate")
    given = [sample("torch.nn.functional.pad", data(2, 3, 4), [1, 1], mode) for mode in modes]
    draft = Draft(Entry("pad", ["float32"], lambda dtype: given), Probe())
    kernels.add_kernels(draft, given, [])

    for mode in modes:
        words = {word for each in draft.samples if each.arguments[2] == mode for word in each.words}
        assert words >= {"arg0-offset", "cotangent-sliced", "nan", "cotangent-nan", "size-70001"}


def test_complex_special_values_leave_out_only_the_infinite_results():
    call = Sample("torch.log2", {0: data(3, dtype="complex64")}, "complex64", is_elementwise=True)
    draft = Draft(Entry("log2", ["complex64"], lambda dtype: [call]), Probe())
    add_values(draft, [call])
    (kept,) = (each.arguments[0].data for each in draft.samples if "special-values" in each.words)

    assert 0 not in kept and 1j in kept and -100 in kept


def test_no_gradient_is_taken_at_a_pole_with_zeros_of_both_signs():
    def at_zeros(op):
        return Probe().defined(forms.with_gradients(values.with_values(sample(op, filled(0.5, 9)), "signed-zeros")))

    assert at_zeros("torch.sin") and not at_zeros("torch.logit")


FRAGILE = """
import os, pickle, sys, tempfile
import golden
from golden.suite import Input
from golden_recorder.suites.edges import process
from golden_recorder.suites.edges.entries import Entry
from golden_recorder.suites.edges.sample import Sample
from golden_replay.bridge.functions import name_of

spoilt = []

@golden.op
def fragile(x):
    return os.abort() if spoilt or not x.numel() else x + 1

@golden.op
def spoiling(x):
    spoilt.append(True)
    return x + 1

def entry(op):
    given = lambda dtype: {0: Input((3,), dtype, "uniform", 0, 9, seed=0)}
    return Entry(op.__name__, ["int32"], lambda dtype: [Sample(name_of(op), given(dtype), dtype)])

with tempfile.TemporaryFile() as file:
    process.plan([entry(globals()[name]) for name in sys.argv[1:]], file)
    file.seek(0)
    last = [pickle.load(file) for _ in sys.argv[1:]][-1]
    print(*(word for sample in last for word in sample.words))
"""


def planned_words(*ops):
    return subprocess.check_output([sys.executable, "-c", FRAGILE, *ops], text=True).split()


def test_a_call_that_crashes_is_left_out_and_the_others_are_planned():
    words = planned_words("fragile")

    assert set(words) >= {"size-1", "size-67", "arg0-sliced", "limits"} and "size-0" not in words


def test_what_one_op_spoils_does_not_reach_the_next():
    assert planned_words("spoiling", "fragile") == planned_words("fragile")

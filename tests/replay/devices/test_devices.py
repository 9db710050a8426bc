import pytest
import torch

from golden.errors import GoldenError
from golden.model.records import Modes
from golden_replay.bridge.modes import applied, flags_of
from golden_replay.devices import device_named, open_device


@pytest.mark.parametrize("name", ["cuda:99", "npu:99", "abacus", "meta"])
def test_a_missing_device_is_an_error_and_never_the_cpu(name):
    with pytest.raises(GoldenError, match=f"no device '{name}'"):
        open_device(name)


@pytest.mark.parametrize("kind", ["cpu", "cuda"])
def test_switches_start_at_their_defaults_and_round_trip(kind):
    for name, flag in device_named(kind).flags().items():
        assert flag.get() == flag.default, name
        if isinstance(flag.default, bool):
            flag.set(not flag.default)
            moved = flag.get()
            flag.set(flag.default)

            assert (moved, flag.get()) == (not flag.default, flag.default), name


@pytest.mark.parametrize(
    "moved", [{"matmul_precision": "high"}, {"matmul_precision": "medium"}, {"cuda.matmul.tf32": True}]
)
def test_a_flag_that_moves_others_leaves_none_moved_for_the_next_case(moved):
    def flags():
        return {name: flag.get() for name, flag in flags_of("cuda").items()}

    before = flags()
    with applied(Modes(flags=moved), "cuda"):
        assert flags().items() >= moved.items()

    assert flags() == before


def test_a_flag_is_set_even_where_torchs_test_helpers_froze_it(monkeypatch):
    monkeypatch.setitem(torch.backends.flags_frozen.__globals__, "__allow_nonbracketed_mutation_flag", False)
    with applied(Modes(flags={"mkldnn": False}), "cpu"):
        assert torch.backends.flags_frozen() and not torch.backends.mkldnn.enabled


def test_seeding_and_restoring_repeat_a_draw():
    cpu = open_device("cpu")
    cpu.seed(5)
    state, first = cpu.generator_state(), torch.rand(4)
    cpu.restore_generator(state)

    assert torch.equal(torch.rand(4), first)


def test_a_cuda_error_is_a_fault_and_a_bad_shape_is_not():
    cuda = device_named("cuda")

    assert cuda.is_fault(RuntimeError("CUDA error: device-side assert triggered"))
    assert not cuda.is_fault(RuntimeError("mat1 and mat2 shapes cannot be multiplied"))

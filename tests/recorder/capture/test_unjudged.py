"""Arithmetic that capture cannot record is a skipped case, and nothing else is."""

import multiprocessing
import subprocess
import sys

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

import golden


def skipped(cases):
    return [case.id for case in cases if case.outcome.skipped]


def test_calls_under_a_dispatch_mode_are_one_case_for_each_place(cases):
    def program():
        x = torch.ones(2, 2)
        with FlopCounterMode(display=False):
            x.mm(x).mm(x)

    assert skipped(cases(program)) == ["mm/test_unjudged.program/0"]


def test_tracing_with_fake_tensors_computes_nothing(cases):
    def program():
        torch.ones(1)
        with torch._subclasses.FakeTensorMode():
            torch.ones(2).exp()

    assert skipped(cases(program)) == []


@pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="this torch has no TorchScript")
@pytest.mark.filterwarnings("ignore")
def test_torchscript_is_skipped_unless_a_filter_or_a_users_op_takes_it_in(cases):
    x = torch.ones(2)
    traced = torch.jit.trace(lambda x: x.tan(), x)
    as_op = golden.op(lambda x: traced(x), name="kernels.traced")

    assert skipped(cases(lambda: traced(x))) == ["script/test_unjudged.lambda/0"]
    assert skipped(cases(lambda: traced(x).neg(), skip_ops="script")) == skipped(cases(lambda: as_op(x))) == []


def test_gradients_that_cannot_be_stored_are_a_case_of_their_own(cases):
    class Foreign(torch.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            return super().__torch_function__(func, types, args, kwargs)

    x, cotangent = torch.ones(2, requires_grad=True), torch.ones(2).as_subclass(Foreign)

    assert skipped(cases(lambda: x.sin().backward(cotangent))) == ["sin/test_unjudged.lambda/0/gradients"]


@pytest.mark.parametrize(("work", "expected"), [(torch.ones, ["multiprocessing/fork/0"]), (abs, [])])
def test_a_blocks_forked_child_is_skipped_if_it_runs_an_op(cases, work, expected):
    def program():
        torch.zeros(1)
        child = multiprocessing.get_context("fork").Process(target=work, args=[1])
        child.start()
        child.join()

    assert skipped(cases(program)) == expected


def test_a_blocks_python_child_is_skipped(cases):
    assert len(skipped(cases(lambda: subprocess.run([sys.executable, "-c", ""], check=True)))) == 1


def test_the_python_in_which_inductor_tries_its_code_is_not_the_programs(cases, tmp_path, monkeypatch):
    from torch._inductor.cpu_vec_isa import VecAVX2

    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "empty"))

    def program():
        torch.ones(1)
        VecAVX2().check_build("int answer() { return 1; }")

    assert not skipped(cases(program))

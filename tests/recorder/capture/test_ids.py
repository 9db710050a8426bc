"""Which op a call is filed under, and at which place."""

import functools
import threading

import pytest
import torch
from torch import nn

import golden


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.listed = [nn.Tanh(), nn.Sequential(nn.Tanh())]
        self.named = {"gate": nn.Sigmoid()}

    def forward(self, x):
        x = self.named["gate"](self.listed[1](self.listed[0](x)))
        return nn.Sequential(nn.GELU())(nn.Softmax(-1)(x))


def test_modules_in_plain_containers_and_made_in_forward_get_their_own_paths(cases):
    net, x = nn.Sequential(Block(), Block()), torch.ones(2)
    one_pass = [
        f"Sequential.{block}.{rest}"
        for block in range(2)
        for rest in ("listed.0", "listed.1.0", "named.gate", "Softmax", "Sequential.0")
    ]

    assert [case.call.module for case in cases(lambda: [net(x) for _ in range(30)])] == one_pass * 30


def test_short_lived_modules_do_not_make_the_model_be_searched_again(cases):
    searches = []

    class Net(nn.Sequential):
        def named_modules(self, *args, **kwargs):
            searches.append(1)
            return super().named_modules(*args, **kwargs)

    net, x = Net(*(Block() for _ in range(20))), torch.ones(2)
    cases(lambda: net(x))

    assert len(searches) == 4  # once, and once more for each class that it does not hold


def test_a_module_that_is_swapped_in_later_is_found(cases):
    net, x = nn.Sequential(nn.Tanh()), torch.ones(2)

    def program():
        for _ in range(3):
            net(x)
            net[0] = nn.Tanh()

    assert {case.call.module for case in cases(program)} == {"Sequential.0"}


@pytest.mark.parametrize("says_what_it_wraps", [False, True])
def test_a_function_that_a_library_has_wrapped_keeps_its_name_and_is_wrapped_once(cases, says_what_it_wraps):
    x, entered = torch.ones(2), []

    def program():
        with pytest.MonkeyPatch.context() as patch:
            for owner, name in (
                (nn.init, "normal_"),
                (torch.Tensor, "to"),
                (torch, "zeros"),
                (torch.Tensor, "__repr__"),
            ):
                patch.setattr(owner, name, wrapped(getattr(owner, name)))
            nn.init.normal_(x), x.to(torch.float64), torch.zeros(1)
            assert len(entered) == 3
            repr(x)

    def wrapped(function):
        def wrapper(*args, **kwargs):
            entered.append(function)
            return function(*args, **kwargs)

        return functools.wraps(function)(wrapper) if says_what_it_wraps else wrapper

    found = [(case.call.op, case.outcome.skipped) for case in cases(program)]
    assert found == [("torch.nn.init.normal_", None), ("torch.Tensor.to", None), ("torch.zeros", None)]


def test_defaults_that_torch_filled_in_are_not_stored(cases):
    x, window = torch.ones(32), torch.ones(8)
    (case,) = cases(lambda: torch.stft(x, 8, window=window, return_complex=True, center=False))

    assert case.call.kwargs.keys() == {"window", "return_complex", "center"}


def test_asking_for_the_type_with_defaults_is_no_case(cases):
    x = torch.ones(1)

    assert [case.call.name for case in cases(lambda: (x.type(None, False), x.neg()))] == ["neg"]


def test_a_call_is_not_random_because_another_thread_draws(cases):
    x, done = torch.linspace(0, 1, 400 * 400).view(400, 400), threading.Event()

    def draw():
        while not done.is_set():
            torch.rand(1)

    thread = threading.Thread(target=draw, daemon=True)
    try:
        found = cases(lambda: (thread.start(), [x.mm(x) for _ in range(5)]), ops="mm")
    finally:
        done.set()
        thread.join()

    assert len(found) == 5 and all(not case.call.random and case.outcome.tensors for case in found)


def test_the_sums_of_autograd_are_cases_with_the_values_that_met(cases, tmp_path):
    weight = torch.ones(2, requires_grad=True)

    def program():
        for _ in range(2):
            (weight * 2 + weight * 3).sum().backward()

    found = [case for case in cases(program, ops=["add", "add_"]) if "/autograd/" in case.id]
    with golden.open(tmp_path / "r.h5") as recording:
        totals = [recording.array(case.outcome.tensors["out.0"])[0] for case in found]
    assert [case.call.name for case in found] == ["add", "add_", "add", "add_", "add_"] and totals == [5, 5, 5, 5, 10]
    assert [case.id for case in cases(program, ops="add_")] == [f"add_/autograd/{count}" for count in range(4)]

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from golden_replay.devices.cpu_guard import _Shield


class Backend(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.seen.append(func._opname)
        return func(*args, **(kwargs or {}))


def test_a_backends_mode_sees_its_own_calls_and_none_on_the_cpu():
    with Backend() as backend, _Shield("meta"):
        torch.ones(2, requires_grad=True).exp().sum().backward()
        torch.zeros(2, device="meta").cos()
        with torch.device("meta"):
            torch.full((2,), 1.0)

    assert backend.seen[:2] == ["zeros", "cos"] and backend.seen[-1] == "full"

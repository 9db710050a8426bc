"""One call for each effect that `effect_faults.py` spoils, and some that it leaves alone. usage: effects.py DEVICE"""

import sys

import numpy as np
import torch

device = sys.argv[1]
if device == "npu":
    import torch_npu  # noqa: F401


def values(*shape):
    return torch.from_numpy(np.linspace(-0.9, 0.9, np.prod(shape), dtype=np.float32).reshape(shape)).to(device)


values(3, 4).diagonal()
torch.zeros(4, 6, device=device).narrow(1, 1, 2)
values(600, 600).unfold(0, 2, 2)
values(12).clone()
values(4, 8)[:, :5].tanh_()
values(4, 8)[1, :5].tanh_()
values(1200, 1200)[:, :5].tanh_()
values(20_000)[16_384:16_400].erfinv()
torch.zeros(1024, 256, device=device).index_copy_(0, torch.tensor([3], device=device), values(1, 256))
values(3, 4).sin()
torch.cos(values(8))
values(4, 8)[:, :5].clamp_(-1, 1)
torch._foreach_abs([values(4), values(4)])
torch.ones(1, device=device).repeat(4, 8)
values(7).erf()
torch.nn.functional.hardswish(values(6).requires_grad_()).backward(values(6))
torch.nn.functional.silu(values(6).requires_grad_()).backward(values(6))

cache = values(64, 80, 64)
cache[:, torch.tensor([7], device=device)] = 0.0
cache[2, 3:5] = 1.0
cache.scatter_(1, torch.ones(2, 1, 3, dtype=torch.int64, device=device), 2.0)
torch.add(values(3), 1, out=values(9)[2:2])
values(4, 4)[1:].as_strided((2, 2), (1, 2), 1)
(values(9) > 0)[1:7:2].logical_not_()

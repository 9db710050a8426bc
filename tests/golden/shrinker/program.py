"""Calls that each trigger one fault of `faults.py`."""

import torch
import torch.nn.functional as F
from torch import nn


class SecretBlock(nn.Module):
    def forward(self, hidden):
        return torch.tanh(hidden.transpose(1, 2))


torch.manual_seed(0)
SecretBlock()(torch.randn(4, 30, 20))
torch.cos(torch.randn(6, 333))
torch.sinh(torch.randn(40, 500).index_put_((torch.tensor(23), torch.tensor(301)), torch.tensor(17.3)))
torch.acos(torch.rand(3, 300_000))
torch.mm(torch.randn(12, 12), torch.randn(12, 12).half().float()[:, 1:])
torch.erf(torch.randn(9, 8).bfloat16())
F.softplus(torch.randn(10, 7, requires_grad=True)).sum().backward()
torch.index_select(torch.randn(900, 5), 0, torch.tensor([811, 3, 470, 811]))
torch.cat([torch.randn(size, 6) for size in (3, 5, 0, 2, 7, 4)])
torch.log1p(torch.rand(50, 70))
torch.atan(torch.randn(64, 3)[1:])
torch.asin(torch.rand(3, 4))
torch.empty(30, 40).exponential_()

import itertools

import pytest
import torch
from torch import nn
from torch.nn import functional

import golden


class Attention(nn.Module):
    def __init__(self, is_fused):
        super().__init__()
        self.is_fused, self.qkv, self.out = is_fused, nn.Linear(32, 96), nn.Linear(32, 32)

    def forward(self, x):
        query, key, value = self.qkv(x).unflatten(-1, (3, 4, 8)).permute(2, 0, 3, 1, 4)
        if self.is_fused:
            mixed = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        else:
            mask = torch.full((x.shape[1],) * 2, torch.finfo(x.dtype).min, dtype=x.dtype, device=x.device).triu(1)
            mixed = (query @ key.mT / 8**0.5 + mask).softmax(-1) @ value
        return self.out(torch.ones((), dtype=x.dtype) * mixed.transpose(1, 2).flatten(2))


class Block(nn.Module):
    def __init__(self, is_fused):
        super().__init__()
        self.norm, self.attention = nn.LayerNorm(32), Attention(is_fused)
        self.mlp = nn.Sequential(nn.Linear(32, 64), nn.GELU(), nn.Dropout(0), nn.Linear(64, 32))

    def forward(self, x):
        x = x + self.attention(self.norm(x))
        return x + self.mlp(x)


class Net(nn.Module):
    """A small language model, with the same weights every time."""

    def __init__(self, is_fused=False, seed=0):
        super().__init__()
        torch.manual_seed(seed)
        self.embed = nn.Embedding(50, 32)
        self.blocks = nn.ModuleList(Block(is_fused) for _ in range(2))
        self.head = nn.Linear(32, 50)

    def forward(self, ids):
        x = self.embed(ids)
        for block in self.blocks:
            x = block(x)
        return self.head(x)

    def plant(self, path, change=None, gradient=None):
        """Change a module's result or its cotangent out of any mode's sight, as a fused kernel would."""
        module = self.get_submodule(path)
        forward = module.forward

        def faulty(x):
            result = forward(x)
            with torch._C.DisableTorchFunction():
                return change(result) if change else _OtherGradient.apply(result, gradient)

        module.forward = faulty
        return self

    def train_for(self, steps=1, ids=None, optimizer=None):
        ids = (torch.arange(48).view(2, 24) * 7 % 50 if ids is None else ids).to(self.head.weight.device)
        for _ in range(steps):
            functional.cross_entropy(self(ids).flatten(0, 1).float(), ids.roll(-1).flatten()).backward()
            if optimizer:
                optimizer.step()
                optimizer.zero_grad()


class _OtherGradient(torch.autograd.Function):
    @staticmethod
    def forward(context, result, change):
        context.change = change
        return result.clone()

    @staticmethod
    def backward(context, gradient):
        with torch._C.DisableTorchFunction():
            return context.change(gradient), None


@pytest.fixture(scope="session")
def net():
    return Net


@pytest.fixture
def recorded(tmp_path):
    """Records a function's calls, lightly unless it is told otherwise, and returns the file."""
    numbers = itertools.count()

    def recorded(run, **options):
        with golden.record(path := tmp_path / f"{next(numbers)}.h5", **{"light": True} | options):
            run()
        return path

    return recorded


@pytest.fixture
def compare(recorded):
    """The report on the runs of two functions."""

    def compare(first, second, policy="tolerant", **options):
        return golden.diff(recorded(first, **options), recorded(second, **options), policy=policy)

    return compare

"""5e10 draws of `exponential_`, none of which may be zero. It needs 3 GB on the device, and is too long for CI."""

from collections.abc import Iterator

import torch

from golden.suite import Planned, call

SIZE, CALLS = 500_000_000, 100


def cases() -> Iterator[Planned]:
    yield call(torch.Tensor.exponential_, torch.zeros(SIZE)).draws(CALLS * SIZE)

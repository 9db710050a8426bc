"""Sizes at which index arithmetic and long sums break. A replay needs about 10 GB."""

from collections.abc import Iterator

import torch

from golden.suite import Planned, call, uniform

PAST_31_BITS = 2**31 + 2**20 + 37


def cases() -> Iterator[Planned]:
    # The shapes of torch_npu's own logsumexp tests. Where torch has no named dimensions, they run by position.
    five = uniform((2, 14, 69, 96, 1824), torch.float32, -10, 10, names=tuple("ABCDE"))
    four = uniform((14, 69, 96, 1824), torch.float32, -10, 10, names=tuple("ABCD"))
    yield call(torch.logsumexp, five, dim=["C"], keepdim=True).sampled()
    yield call(torch.logsumexp, four, dim=["B", "C"])
    yield call(torch.logsumexp, four, dim=["B", "C", "D"])

    yield call(torch.exp, uniform(PAST_31_BITS, torch.float16, -4, 4)).sampled()
    # Short rows differ from one another, so a row that is read from a wrapped offset shows.
    rows = uniform((PAST_31_BITS // 33, 33), torch.bfloat16, -10, 10)
    yield call(torch.logsumexp, rows, dim=1).sampled()

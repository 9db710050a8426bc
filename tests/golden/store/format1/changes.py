"""Other kernels for the second recordings, so that the pair holds every verdict."""

import torch

library = torch.library.Library("aten", "IMPL")


def failing(tensor):
    raise RuntimeError("the kernel failed")


library.impl("exp", lambda tensor: torch.pow(torch.e, tensor.double()).mul(1 + 1e-7).to(tensor.dtype), "CPU")
library.impl("sinh", lambda tensor: tensor * 1.5, "CPU")
library.impl("cosh", failing, "CPU")
library.impl("exponential_", lambda tensor, *rate, generator=None: tensor.uniform_(-0.5, 2), "CPU")

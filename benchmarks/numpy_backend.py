"""torch's random kernels replaced by NumPy's samplers, which share neither its generator nor its algorithms."""

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only


def _integers(rng, out, *bounds):
    bounds = [bound for bound in bounds if isinstance(bound, int)]
    if not bounds:
        bounds = [2 if out.dtype == torch.bool else torch.iinfo(out.dtype).max + 1]
    return rng.integers(*bounds, size=out.shape)


def _multinomial(rng, out, weights, count, replacement=False):
    chances = weights.reshape(-1, weights.shape[-1]) / weights.sum(-1).reshape(-1, 1)
    if replacement:
        return np.stack([rng.choice(len(row), count, p=row) for row in chances]).reshape(out.shape)
    picks = []
    for _ in range(count):  # one at a time, where torch takes the top of a noisy ranking
        running = chances.cumsum(1)
        picks.append((running <= rng.random((len(chances), 1)) * running[:, -1:]).sum(1))
        chances[np.arange(len(chances)), picks[-1]] = 0
    return np.stack(picks, 1).reshape(out.shape)


def _dirichlet(rng, out, concentration):
    shares = rng.standard_gamma(concentration)
    return shares / shares.sum(-1, keepdims=True)


def _uniform(rng, out, x=None, low=0.0, high=1.0):
    return low + (high - low) * rng.random(out.shape, np.float32).astype(np.float64)


def _normal(rng, out, *_):
    parts = rng.standard_normal((2, *out.shape))
    return (parts[0] + 1j * parts[1]) / 2**0.5 if out.is_complex() else parts[0]


def _dropout(rng, out, x, p, train):
    return x * (rng.random(x.shape) >= p) / (1 - p)


def _rrelu(rng, out, x, noise, lower=1 / 8, upper=1 / 3, training=False):
    return np.where(x > 0, x, x * rng.uniform(lower, upper, x.shape))


# Each takes a generator, the output to fill and the kernel's arguments.
KERNELS = {
    "uniform_": _uniform,
    "rand": _uniform,
    "rand_like": _uniform,
    "randn": _normal,
    "randn_like": _normal,
    "normal_": lambda rng, out, x, mean=0.0, std=1.0: rng.normal(mean, std, out.shape),
    "normal": lambda rng, out, mean, std=1.0, size=None: rng.normal(mean, std, out.shape),
    "exponential_": lambda rng, out, x, rate=1.0: rng.exponential(1 / rate, out.shape),
    "log_normal_": lambda rng, out, x, mean=1.0, std=2.0: rng.lognormal(mean, std, out.shape),
    "cauchy_": lambda rng, out, x, median=0.0, sigma=1.0: median + sigma * rng.standard_cauchy(out.shape),
    "geometric_": lambda rng, out, x, p: rng.geometric(p, out.shape),
    "random_": _integers,
    "randint": _integers,
    "randint_like": _integers,
    "bernoulli_": lambda rng, out, x, p=0.5: rng.binomial(1, p, out.shape),
    "bernoulli": lambda rng, out, x, p=None: rng.binomial(1, x if p is None else p, out.shape),
    "poisson": lambda rng, out, rate, generator=None: rng.poisson(rate),
    "binomial": lambda rng, out, count, p, generator=None: rng.binomial(count.astype(int), p),
    "_standard_gamma": lambda rng, out, shape, generator=None: rng.standard_gamma(shape),
    "_sample_dirichlet": _dirichlet,
    "multinomial": _multinomial,
    "randperm": lambda rng, out, size: rng.permutation(size),
    "native_dropout": _dropout,
    "rrelu_with_noise": _rrelu,
}


class NumPyBackend(TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        if torch.Tag.nondeterministic_seeded in func.tags:
            rng = np.random.default_rng(int(torch.randint(1 << 62, (), generator=kwargs.get("generator"))))
            out = result if isinstance(result, torch.Tensor) else result[0]
            arrays = tree_map_only(torch.Tensor, lambda tensor: tensor.detach().double().numpy().copy(), args)
            out.copy_(torch.as_tensor(KERNELS[func.overloadpacket.__name__](rng, out, *arrays)))
        return result

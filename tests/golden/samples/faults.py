"""Each fault shows only where the call is rebuilt as it was made. float64 stays right."""

import torch

library = torch.library.Library("aten", "IMPL")


def fault(name):
    def plant(wrong):
        library.impl(name, wrong, "CPU")

    return plant


def right(name, x, *args):
    return getattr(torch, name)(x, *args, out=x.new_empty(0))


def unary(name, change):
    fault(name)(lambda x: right(name, x) if x.dtype == torch.float64 else change(x, right(name, x)))


def broken(x, y):
    raise RuntimeError("the kernel is broken")


unary("tanh", lambda x, y: y * 1.1 if x.dtype == torch.bfloat16 else y)
unary("cos", lambda x, y: y if x.is_contiguous() else y + 1)
unary("sinh", lambda x, y: y + 1 if x.data_ptr() % 64 else y)
unary("log1p", lambda x, y: y.nan_to_num())
unary("erf", lambda x, y: torch.nextafter(y, y * 2))
unary("ceil", lambda x, y: y.double())
unary("floor", lambda x, y: (x.zero_(), y)[1])
unary("sqrt", broken)


@fault("atan2")
def ignores_overlap(a, b):
    overlap = a.dtype != torch.float64 and a.untyped_storage().data_ptr() == b.untyped_storage().data_ptr()
    return right("atan2", a, b) + overlap


@fault("sigmoid_backward")
def halves_gradient(cotangent, y):
    return cotangent * y * (1 - y) / (1 if y.dtype == torch.float64 else 2)


@fault("cumsum")
def accepts_any_dimension(x, dim, dtype=None):
    return x.clone()


@fault("cumprod")
def raises_another_type(x, dim, dtype=None):
    raise ValueError("no such dimension")


@fault("exponential_")
def clips_tail(x, lambd=1.0, generator=None):
    return x.copy_((-(1 - torch.rand(x.shape, dtype=torch.float64)).log()).clamp(max=5) / lambd)


@fault("bernoulli_.Tensor")
def reverses_p(x, p, generator=None):
    return x.copy_(torch.rand(x.shape) < 1 - p)


@fault("bernoulli_.float")
def keeps_too_few(x, p=0.5, generator=None):
    return x.copy_(torch.rand(x.shape) < p * 0.9)


@fault("multinomial")
def picks_zero_weights(x, count, replacement=False, generator=None):
    return ((x + 0.01) / -torch.rand(x.shape).log()).topk(count).indices

"""Kernels that give the right values and spoil something else, on the emulated NPU if it is there, or on the CPU."""

import torch

ON_NPU = hasattr(torch, "npu")
KEY = "PrivateUse1" if ON_NPU else "CPU"
library = torch.library.Library("aten", "IMPL")


def fault(name, key=KEY):
    return lambda kernel: library.impl(name, kernel, key)


@fault("diagonal", f"Autograd{KEY}")
def copies(x, offset=0, dim1=0, dim2=1):
    return x.as_strided([min(x.shape)], [sum(x.stride())]) * 1


@fault("narrow", f"Autograd{KEY}")
def views_other_elements(x, dim, start, length):
    return torch.ops.aten.slice(x, dim, 0, length)


@fault("unfold", f"Autograd{KEY}")
def copies_a_large_tensor(x, dim, size, step):
    return x.as_strided((len(x) // 2, x.shape[1], 2), (2 * x.stride(0), 1, x.stride(0))) * 1


@fault("clone", f"Autograd{KEY}")
def shares(x, memory_format=None):
    return x.detach() if x.shape == (12,) else torch.empty_like(x, memory_format=memory_format).copy_(x)


@fault("tanh_")
def writes_a_sixth_element(x):
    torch.tanh(x, out=x)
    x.as_strided([1], [1], x.storage_offset() + 5).zero_()
    return x


@fault("erfinv")
def ignores_the_offset(x):
    return torch.erfinv(x.as_strided(x.shape, x.stride(), 0), out=torch.empty_like(x))


@fault("index_copy_")
def wipes_one_other_row(x, dim, index, source):
    x[900] = 0
    x[index] = source
    return x


@fault("sin")
def transposes(x):
    return torch.sin(x, out=torch.empty_strided(x.shape, (1, len(x)), dtype=x.dtype, device=x.device))


@fault("clamp_")
def clamps_a_sixth_element(x, low=None, high=None):
    for part in (x, x.as_strided([1], [1], x.storage_offset() + 5)):
        torch.clamp(part, low, high, out=part)
    return x


@fault("_foreach_abs")
def returns_one_tensor_twice(xs):
    return list(xs[0].abs().expand(2, -1))


@fault("repeat")
def expands(x, sizes):
    return (x * 1).expand(sizes)


buffers = {}


@fault("erf")
def keeps_its_buffer(x):
    return torch.erf(x, out=buffers.setdefault((x.shape, x.dtype), torch.empty_like(x))).view(x.shape)


@fault("hardswish_backward")
def writes_over_the_cotangent(cotangent, x):
    return cotangent.mul_(x / 3 + 0.5)


@fault("silu_backward")
def wipes_the_input(cotangent, x):
    gradient = torch.ops.aten.silu_backward.grad_input(cotangent, x, grad_input=torch.empty_like(x))
    x.data.zero_()
    return gradient


if ON_NPU:
    fault("cos")(lambda x: x.cpu().cos())

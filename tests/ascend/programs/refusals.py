"""Prints as JSON what torch_npu, or with an argument the emulator, makes of calls that one of them might refuse."""

import itertools
import json
import sys
from importlib import import_module

import torch

if sys.argv[1:]:
    import_module("golden_replay.emulator").install()
torch_npu = import_module("torch_npu")
cast, last = torch_npu.npu_format_cast, torch.channels_last
F = torch.nn.functional

FORMATS = (0, 1, 2, 3, 4, 27, 29, 30, 32, 33, 99)
SHAPES = [(), (5,), (5, 3), (5, 3, 2), (5, 3, 2, 4), (2, 3, 5, 4, 2), (2, 3, 5, 4, 19), (17, 17, 1, 1, 4), (2,) * 6]
# `x` is in a base format, and `z` in an internal one.
CALLS = [
    *(f"{call.format(name)}" for name in "xz" for call in (
        "{}.exp()", "{}.logsumexp(1)", "{}.bernoulli_(0.5)", "{}.exponential_()", "{}[0].exponential_()",
        "{}.aminmax()", "{}.angle()", "{}.logit()", "{}.logit_()", "{}.nansum()", "{}.signbit()",
        "{}.sort(stable=True)", "{}.argsort(stable=True)", "torch.bucketize({}, row)", "torch.isin({}, row)",
        "{}.scatter_reduce(0, index, x, 'amax')", "torch.fft.rfft({})", "torch.linalg.cholesky({})",
        "torch.linalg.solve_triangular({}, x, upper=True)", "F.adaptive_max_pool3d({}, 1)",
        "F.pad({}, [1] * 6, 'reflect')", "F.pad({}, [1] * 6, 'replicate')",
        "F.interpolate({}, 2, mode='nearest-exact')", "F.interpolate({}, 2, mode='bilinear', antialias=True)",
        "torch._foreach_sqrt([{}])", "torch._foreach_mul_([{}], 2)",
        "F.scaled_dot_product_attention({}, x, x)", "torch_npu.npu_gelu({})", "torch_npu.npu_swiglu({})",
    )),
    *(f"cast(cast(x, {first}), {second})" for first, second in itertools.permutations((3, 4, 29), 2)),
    "cast(x.cpu(), 29)", "x + x.cpu()", "x.numpy()", "torch.add(x, 1, out=x.cpu())", "x.exponential_(-1)",
    "x.to(memory_format=last)", "x.cpu().to('npu', memory_format=last)", "x.contiguous(memory_format=last)",
    "x.clone(memory_format=last)", "torch.empty_like(x, memory_format=last)", "torch.zeros_like(x, memory_format=last)",
    "torch.empty(x.shape, device='npu', memory_format=last)", "x.cpu().to(memory_format=last).npu()",
    "torch.rand(2, device='npu', generator=torch.Generator())",
    "torch.rand(2, device='npu', generator=torch.Generator('npu'))",
]  # fmt: skip


def format_given(shape, number):
    try:
        return int(torch_npu.get_npu_format(cast(torch.ones(shape).npu(), number)))
    except RuntimeError:
        return "refused"


def is_refused(call):
    x = (torch.eye(4) + 0.125).div(2).repeat(2, 3, 1, 1).npu()
    tensors = {"x": x, "z": cast(x, 3), "row": torch.ones(2).npu(), "index": torch.zeros(x.shape).long().npu()}
    try:
        eval(call, globals() | tensors)
    except (RuntimeError, TypeError) as error:
        return "not implemented for the stand-in" not in str(error)  # by then torch_npu has accepted the call
    return False


torch.npu.init()
seen = {}
for allow in (False, True):
    torch.npu.config.allow_internal_format = allow
    for shape, number in itertools.product(SHAPES, FORMATS):
        seen[f"{shape} to {number}, allowed: {allow}"] = format_given(shape, number)
print(json.dumps(seen | {call: is_refused(call) for call in CALLS}))

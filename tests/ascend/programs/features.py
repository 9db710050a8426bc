"""What is special about an NPU. Each function's name is the scope in the ids of its cases."""

import contextlib

import torch
import torch_npu


def second_device():
    torch.rand(64, device="npu:1")
    torch.dropout(torch.ones(64).to("npu:1"), 0.5, True)


def bookkeeping(x):
    print(x, x.type())


def refused(x):
    with contextlib.suppress(RuntimeError):
        x.clone().exponential_(-1.0)
    with contextlib.suppress(RuntimeError):
        x.logsumexp([0, 0])


def unwritten():
    torch.rand(4096).npu()  # leaves other bytes in the memory that comes next
    torch_npu.empty_with_format((64, 64), dtype=torch.float32, device="npu", acl_format=2)


def fallback(x):
    for _ in range(2):
        torch.special.i1(x)


def named(x):
    if hasattr(x, "rename"):
        x.rename("rows", "columns").logsumexp("rows")


def formats_off(x):
    torch.npu.config.allow_internal_format = False
    return torch_npu.npu_format_cast(x, 29).exp()


def formats_on(x):
    torch.npu.config.allow_internal_format = True
    return torch_npu.npu_format_cast(x, 29).exp()


def settings(x):
    torch.npu.set_option({"ACL_PRECISION_MODE": "allow_fp32_to_fp16"})
    if hasattr(torch.npu, "set_deterministic_level"):
        torch.npu.set_deterministic_level(2)
    return x.sin()


x = torch.linspace(0, 1, 6).reshape(2, 3).npu()
second_device()
bookkeeping(x)
refused(x)
unwritten()
fallback(x)
named(x)
formats_off(x)
formats_on(x)
settings(x)

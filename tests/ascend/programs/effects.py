import contextlib

import torch
import torch_npu

x = torch.linspace(-1, 1, 64).view(8, 8).npu()
x[2:4].tanh()
x[:, :5].tanh_()
x[1, :5].tanh_()
x.t().contiguous()
x.clone()
torch_npu.empty_with_format((8, 8), dtype=torch.float32, device="npu", acl_format=2)
with contextlib.suppress(RuntimeError):  # its message ends with the time and the process id
    x.sum(4)

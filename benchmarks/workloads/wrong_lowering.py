"""For `--import`: makes inductor's rsqrt, which every norm uses, too large by the share WRONG_BY (2% by default)."""

import os

import torch
from torch._inductor.lowering import lowerings

_FACTOR = 1 + float(os.environ.get("WRONG_BY", "0.02"))
_rsqrt, _mul = lowerings[torch.ops.aten.rsqrt.default], lowerings[torch.ops.aten.mul.Tensor]

lowerings[torch.ops.aten.rsqrt.default] = lambda x: _mul(_rsqrt(x), _FACTOR)

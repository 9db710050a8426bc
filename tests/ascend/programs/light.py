"""Two training steps with no random draws on the device. The argument is the device."""

import sys

if sys.argv[1] == "npu":
    import torch_npu  # noqa: F401

import torch
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Embedding(10, 80), nn.Linear(80, 80), nn.GELU(), nn.LayerNorm(80), nn.Linear(80, 4))
model.to(sys.argv[1])
optimizer = torch.optim.AdamW(model.parameters(), foreach=False)
tokens = torch.arange(6).to(sys.argv[1])
for _ in range(2):
    scores = model(tokens)
    nn.functional.cross_entropy(scores, tokens % 4).backward()
    optimizer.step()
    optimizer.zero_grad()
print(scores.argmax(-1))

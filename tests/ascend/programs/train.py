"""A training step written for CUDA, and ported in the usual way. The argument says what is imported first."""

import sys
from importlib import import_module

if sys.argv[1] != "nothing":
    import_module(sys.argv[1])
    import_module("torch_npu.contrib.transfer_to_npu")

import torch
from torch import nn

device = "cuda" if sys.argv[1] != "nothing" else "cpu"
torch.manual_seed(0)
layers = nn.Embedding(10, 8), nn.Linear(8, 8), nn.GELU(), nn.LayerNorm(8), nn.Dropout(0.25), nn.Linear(8, 4)
model = nn.Sequential(*layers).to(device)
optimizer = torch.optim.AdamW(model.parameters(), foreach=False)

tokens = torch.arange(6, device=device)
labels = torch.tensor([0, 1, 2, 3, 0, 1]).to(device)
noise = torch.rand(6, 4, device=device, generator=torch.Generator(device).manual_seed(1))
logits = model(tokens) + noise.to(torch.float16) + noise.new_zeros(4) + torch.ones(4, device=device)
loss = nn.functional.cross_entropy(logits, labels)
loss.backward()
optimizer.step()
print(loss)

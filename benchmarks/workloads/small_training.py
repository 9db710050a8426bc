"""Trains a small network. usage: small_training.py STEPS [DTYPE] [kill]

With `kill`, it ends by killing the process that started it, and itself.
"""

import os
import signal
import sys

import torch
from torch import nn

dtype = getattr(torch, sys.argv[2] if sys.argv[2:] else "float32")
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(16, 64), nn.Tanh(), nn.Linear(64, 4)).to(dtype)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for _ in range(int(sys.argv[1])):
    batch = torch.randn(32, 16).to(dtype)
    nn.functional.mse_loss(model(batch), batch[:, :4].sin()).backward()
    optimizer.step()
    optimizer.zero_grad()
if "kill" in sys.argv:
    os.kill(os.getppid(), signal.SIGKILL)
    os.kill(os.getpid(), signal.SIGKILL)

"""Products of 250 MB each. usage: large_tensors.py GIGABYTES GAIN"""

import sys

import torch

base = torch.linspace(1, 2, 62_500_000)
for index in range(int(4 * float(sys.argv[1]))):
    base * ((index + 2) * float(sys.argv[2]))

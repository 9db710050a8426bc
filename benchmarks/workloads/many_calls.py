"""Small calls on fresh inputs, as a suite of op tests makes them. usage: many_calls.py [CALLS]"""

import sys

import numpy as np
import torch


def prepare(calls=5000):
    def step(keep=True):
        rng, outputs = np.random.default_rng(1), []
        for index in range(calls):
            x = torch.from_numpy(rng.random((16, 16), np.float32))
            name = ("sigmoid", "cumsum", "mul", "log1p", "amax")[index % 5]
            y = getattr(torch, name)(x, *{"cumsum": [0], "amax": [1], "mul": [x]}.get(name, []))
            outputs += [y] * keep
        return outputs

    return step


if __name__ == "__main__":
    prepare(*map(int, sys.argv[1:]))(keep=False)

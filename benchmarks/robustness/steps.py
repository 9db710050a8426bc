"""The program that `kills.py` interrupts. It logs when each call ends, in a recording and in a replay alike."""

import os
import time

import torch

import golden

CALLS = 60


@golden.op
def step(values, number):
    time.sleep(float(os.environ["STEP_SECONDS"]))
    with open("calls.log", "a") as log:
        print(number, time.time(), os.getpid(), file=log)
    return values + number + int(os.environ.get("STEP_CHANGE", 0))


if __name__ == "__main__":
    small, large = torch.arange(64.0), torch.arange(300_000.0)
    for number in range(CALLS):
        step(small if number % 4 else large, number)

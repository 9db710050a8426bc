"""Measures what a light recording costs, beside msprobe's statistics.

usage: python benchmarks/light_cost.py step [--rounds N] [--without-msprobe]
       python benchmarks/light_cost.py gpu [--rounds N]
       python benchmarks/light_cost.py long

`step` times a training step of a random Llama with 4 layers of width 256, on 256 tokens and one thread. Each tool has a
process of its own, and the figure is the least CPU time of the rounds. It needs transformers and mindstudio-probe.

`gpu` times a step of a random Llama of 1B parameters in bfloat16, on 2,048 tokens. The tools take turns in one process,
and the figure is the median wall time of the rounds, each of which begins and ends a recording of ten steps.

`long` records 1,000 and 10,000 steps of a small model, once in float32 and once in float64. It kills the second run at
its end, recovers it and diffs the two, and gives the peak memory and CPU time of each command.
"""

import argparse
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from statistics import median
from typing import Any

from measure import GOLDEN, ONE_THREAD, WORKLOADS, heading, megabytes, row

import golden

STEPS = 10
LLAMAS = {"cpu": (4, 256, 2000, "float32", 256), "cuda": (16, 2048, 32000, "bfloat16", 2048)}
LIGHT = {"golden record --light": {}, "with --modules-only": {"modules_only": True}}
MSPROBE = {"msprobe's statistics of ops": "L1", "msprobe's statistics of modules": "L0"}


def llama(device: str) -> tuple[Any, Callable[[int], None]]:
    """The model, and a function that trains it for some steps."""
    import torch
    from transformers import AutoModelForCausalLM, LlamaConfig

    layers, width, vocabulary, dtype, tokens = LLAMAS[device]
    sizes = {"hidden_size": width, "intermediate_size": 4 * width, "num_hidden_layers": layers}
    heads = {"num_attention_heads": width // 64, "num_key_value_heads": width // 256}
    with torch.device(device):
        model = AutoModelForCausalLM.from_config(LlamaConfig(vocab_size=vocabulary, **sizes, **heads), dtype=dtype)
        ids = torch.randint(vocabulary, (1, tokens))
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)

    def train(steps: int) -> None:
        for _ in range(steps):
            model(ids, labels=ids, use_cache=False).loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        torch.get_device_module(device).synchronize()

    return model, train


def measure_step(tool: str, rounds: int) -> tuple[float, float]:
    """Seconds and megabytes for each step."""
    os.environ.update(ONE_THREAD)
    model, train = llama("cpu")
    with tempfile.TemporaryDirectory() as scratch:
        folder, seconds = Path(scratch), []
        if tool in MSPROBE:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            from msprobe.pytorch import PrecisionDebugger

            settings = {"task": "statistics", "level": MSPROBE[tool], "dump_path": scratch, "statistics": {}}
            (folder / "settings.json").write_text(json.dumps(settings))
            debugger = PrecisionDebugger(config_path=str(folder / "settings.json"))
        train(3)
        for number in range(rounds):
            began = time.process_time()
            if tool in LIGHT:
                with golden.record(folder / f"{number}.h5", light=True, **LIGHT[tool]):
                    train(STEPS)
            elif tool in MSPROBE:
                for _ in range(STEPS):
                    debugger.start(model)
                    train(1)
                    debugger.stop()
                    debugger.step()
            else:
                train(STEPS)
            seconds.append(time.process_time() - began)
        return min(seconds) / STEPS, megabytes(folder) / STEPS / rounds


def step(rounds: int, tools: list[str]) -> None:
    heading("Tool", "ms", "Added", "kB")
    plain = 0.0
    for tool in ("none", *tools):
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            seconds, size = pool.apply(measure_step, (tool, rounds))
        plain = plain or seconds
        row(tool, f"{seconds * 1e3:.0f}", f"{(seconds - plain) * 1e3:.0f}", f"{size * 1e3:.0f}")


def gpu(rounds: int) -> None:
    _, train = llama("cuda")
    train(3)
    seconds: dict[str, list[float]] = {tool: [] for tool in ("none", *LIGHT)}
    with tempfile.TemporaryDirectory() as scratch:
        for number, tool in enumerate([*seconds] * rounds):
            began, path = time.perf_counter(), Path(scratch, f"{number}.h5")
            with golden.record(path, light=True, **LIGHT[tool]) if tool in LIGHT else nullcontext():
                train(STEPS)
            seconds[tool].append((time.perf_counter() - began) / STEPS)
    heading("Tool", "ms", "Times the plain step", "ms in the first round")
    for tool, times in seconds.items():
        row(
            tool,
            f"{median(times) * 1e3:.0f}",
            f"{median(times) / median(seconds['none']):.2f}",
            f"{times[0] * 1e3:.0f}",
        )


def usage_of(*arguments: object, status: int = 0) -> str:
    """The peak memory of a command's largest process, and the CPU time of all."""
    process = subprocess.Popen([GOLDEN, *map(str, arguments)], env=os.environ | ONE_THREAD, stdout=subprocess.DEVNULL)
    _, ended, usage = os.wait4(process.pid, 0)
    if os.waitstatus_to_exitcode(ended) != status:
        sys.exit(f"{arguments} ended with {os.waitstatus_to_exitcode(ended)}")
    return f"{usage.ru_maxrss / 1e3:.0f} MB, {usage.ru_utime + usage.ru_stime:.0f} s"


def long() -> None:
    program = WORKLOADS / "small_training.py"
    heading("Steps", "File", "Recording", "Recovering", "Diff", "Steps compared", "Failures")
    for steps in (1_000, 10_000):
        with tempfile.TemporaryDirectory() as scratch:
            whole, killed, report = (Path(scratch, name) for name in ("whole.h5", "killed.h5", "report.json"))
            recording = usage_of("record", "--light", "-o", whole, program, steps)
            usage_of("record", "--light", "-o", killed, program, steps, "float64", "kill", status=-9)
            recovering = usage_of("recover", killed)
            diff = usage_of("diff", "--tolerant", "--json", report, whole, killed, status=1)  # it is incomplete
            found = json.loads(report.read_text())
            compared = found["drift"]["steps"][-1]["last"] + 1
            row(
                f"{steps:,}",
                f"{megabytes(whole):.0f} MB",
                recording,
                recovering,
                diff,
                f"{compared:,}",
                found["failed"],
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["step", "gpu", "long"])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--without-msprobe", action="store_true")
    options = parser.parse_args()
    if options.what == "step":
        step(options.rounds, [*LIGHT, *([] if options.without_msprobe else MSPROBE)])
    elif options.what == "gpu":
        gpu(options.rounds)
    else:
        long()

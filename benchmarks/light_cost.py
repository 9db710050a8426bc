"""Measures what a light recording costs, beside msprobe's statistics.

usage: python benchmarks/light_cost.py step [--rounds N] [--without-msprobe]
       python benchmarks/light_cost.py long

`step` times a training step of a random Llama with 4 layers of width 256, on 256 tokens and one thread. Each tool has a
process of its own, and the figure is the least CPU time of the rounds. It needs transformers and mindstudio-probe.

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
from pathlib import Path

from measure import GOLDEN, ONE_THREAD, WORKLOADS, heading, megabytes, row

import golden

STEPS = 10
LIGHT = {"golden record --light": {}, "with --modules-only": {"modules_only": True}}
MSPROBE = {"msprobe's statistics of ops": "L1", "msprobe's statistics of modules": "L0"}


def measure_step(tool: str, rounds: int) -> tuple[float, float]:
    """Seconds and megabytes for each step."""
    import torch
    from transformers import AutoModelForCausalLM, LlamaConfig

    torch.set_num_threads(1)
    sizes = {"hidden_size": 256, "intermediate_size": 1024, "num_attention_heads": 4, "num_key_value_heads": 1}
    model = AutoModelForCausalLM.from_config(LlamaConfig(vocab_size=2000, num_hidden_layers=4, **sizes))
    ids, optimizer = torch.randint(2000, (1, 256)), torch.optim.AdamW(model.parameters(), fused=True)

    def train(steps: int) -> None:
        for _ in range(steps):
            model(ids, labels=ids, use_cache=False).loss.backward()
            optimizer.step()
            optimizer.zero_grad()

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
    parser.add_argument("what", choices=["step", "long"])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--without-msprobe", action="store_true")
    options = parser.parse_args()
    if options.what == "step":
        step(options.rounds, [*LIGHT, *([] if options.without_msprobe else MSPROBE)])
    else:
        long()

"""Measures what a light recording costs, beside msprobe's statistics.

usage: python benchmarks/light_cost.py step [--rounds N] [--without-msprobe]
       python benchmarks/light_cost.py long

`step` times a training step of a random Llama with 4 layers of width 256, on 256 tokens and one thread. Each tool has a
process of its own, and the figure is the least CPU time of the rounds. It needs transformers and mindstudio-probe.

`long` records and diffs 1,000 and 10,000 steps of a small model, and gives the peak memory of each command. Then it
kills a run after 10,000 steps, and recovers it.
"""

import argparse
import json
import multiprocessing
import os
import sys
import tempfile
import time
from pathlib import Path

from measure import GOLDEN, WORKLOADS, heading, megabytes, row, run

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


def long() -> None:
    program = WORKLOADS / "small_training.py"
    heading("Steps", "Recording, MB of memory", "File, MB", "Diff, MB of memory", "Diff, seconds")
    with tempfile.TemporaryDirectory() as scratch:
        first, second, killed = (Path(scratch, f"{name}.h5") for name in ("first", "second", "killed"))
        for steps in (1_000, 10_000):
            recording = run(GOLDEN, "record", "--light", "--force", "-o", first, program, steps, memory=True)
            run(GOLDEN, "record", "--light", "--force", "-o", second, program, steps, "float64")
            diff = run(GOLDEN, "diff", "--tolerant", first, second, memory=True)
            figures = recording.megabytes, megabytes(first), diff.megabytes, diff.seconds
            row(f"{steps:,}", *(f"{figure:.0f}" for figure in figures))
        run(GOLDEN, "record", "--light", "-o", killed, program, 10_000, "float32", "kill", statuses=[-9])
        report = golden.diff(first, golden.recover(killed))
        print(f"\nAfter a kill, {report.drift.steps[-1].last + 1:,} steps were recovered: {report.counts}")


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

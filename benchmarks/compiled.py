"""Pretrained models under torch.compile: the cost of recording, and the verdicts on right and wrong code.

usage: python benchmarks/compiled.py [--tasks NAME...] [--precisions NAME...] [--layers N] [--device D] [--mode M]
       python benchmarks/compiled.py --cost [--tasks NAME...] [--layers N]

Each task is recorded, replayed and checked with inductor as it is, which must pass, and replayed and checked with one
lowering made wrong, which must fail. With `--cost`, each runs with and without recording instead, from an empty cache.
It needs transformers and a C++ compiler, and about 10 GB of memory for all of SmolLM2.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from itertools import product
from pathlib import Path

from measure import GOLDEN, ONE_THREAD, WORKLOADS, heading, row, run

TASKS = ("smollm2-step", "smollm2-generation", "resnet-step")
WRONG = "--import", WORKLOADS / "wrong_lowering.py"


def program(task: str, precision: str, options: argparse.Namespace) -> list[object]:
    given = {"--device": options.device, "--mode": options.mode, "--layers": options.layers}
    return [
        WORKLOADS / "compiled_model.py",
        task,
        precision,
        *(part for pair in given.items() if pair[1] for part in pair),
    ]


def verdict(folder: Path, command: str, *words: object) -> str:
    report = folder / "report.json"
    run(GOLDEN, command, "--json", report, "--force", "-o", folder / "results.h5", *words, statuses=(0, 1))
    cases = json.loads(report.read_text())["cases"]
    graphs = [case for case in cases if case["id"].startswith("compile/")]
    found = ", ".join(sorted({case["verdict"] for case in graphs}))
    return f"{'fails' if any(case['failed'] for case in cases) else 'passes'} ({found})"


def judge(task: str, precision: str, folder: Path, options: argparse.Namespace) -> bool:
    recording = folder / "recording.h5"
    run(GOLDEN, "record", "--force", "--paused", "-o", recording, *program(task, precision, options))
    right = [
        verdict(folder, "replay", recording),
        verdict(folder, "check", "--paused", *program(task, precision, options)),
    ]
    wrong = [verdict(folder, command, "--tolerant", *WRONG, recording) for command in ("replay", "check")]
    row(task, precision, *right, *wrong)
    return all(each.startswith("passes") for each in right) and all("different" in each for each in wrong)


def seconds(*command: object) -> tuple[float, float]:
    """Of compiling, by dynamo's clock, and of the CPU for the whole command."""
    with tempfile.TemporaryDirectory() as cache:
        before, variables = sum(os.times()[2:4]), ONE_THREAD | {"TORCHINDUCTOR_CACHE_DIR": cache}
        done = subprocess.run(
            list(map(str, command)), env=os.environ | variables, capture_output=True, text=True, check=True
        )
    return float(re.findall(r"compiled for ([\d.]+) s", done.stdout)[0]), sum(os.times()[2:4]) - before


def cost(task: str, precision: str, folder: Path, options: argparse.Namespace) -> bool:
    words = program(task, precision, options)
    plain = seconds(sys.executable, *words)
    recorded = seconds(GOLDEN, "record", "--force", "--paused", "-o", folder / "recording.h5", *words)
    row(task, precision, *(f"{each:.1f}" for pair in zip(plain, recorded, strict=True) for each in pair))
    return recorded[0] <= 1.2 * plain[0]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=TASKS)
    parser.add_argument("--precisions", nargs="+", choices=["float32", "bfloat16"], default=["float32", "bfloat16"])
    parser.add_argument("--layers", type=int, help="only so many of SmolLM2's 30")
    parser.add_argument("--device", help="such as cuda")
    parser.add_argument("--mode", help="such as reduce-overhead")
    parser.add_argument("--cost", action="store_true")
    options = parser.parse_args()
    if options.cost:
        heading("Task", "Precision", "Compiling (s)", "When recorded", "CPU in all (s)", "When recorded")
    else:
        heading("Task", "Precision", "replay", "check", "replay, wrong lowering", "check, wrong lowering")
    with tempfile.TemporaryDirectory() as folder:
        each = cost if options.cost else judge
        are_right = [each(*pair, Path(folder), options) for pair in product(options.tasks, options.precisions)]
    return not all(are_right)


if __name__ == "__main__":
    sys.exit(main())

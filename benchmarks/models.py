"""Counts false alarms on real models. It records a training step of each, and replays it on other correct kernels.

usage: python benchmarks/models.py [--models NAME...] [--precisions NAME...] [--other-torch GOLDEN] [--keep FOLDER]
       python benchmarks/models.py --check [--models NAME...] [--precisions NAME...]

Replays are `--tolerant`, since another torch may change the last bits on the same hardware. Every failure then counts
as a false alarm, and makes the exit status 1. The four architectures in SET_ASIDE are reported apart. Tune the judge
with `--models tuning`, and look at the others only when it is settled. With `--check`, each step runs under
`golden check` instead, and nothing is recorded or replayed.

To fit in about 12 CPU-minutes, batches are small, vocabulary embeddings are frozen, loading is not recorded
(`--paused`), and only the first calls of each signature are (`--max-per-signature`). So the later layers of a
repeated block are left out, apart from SmolLM2's attention, unless you raise that limit.

It needs transformers and peft, and downloads 2 GB of weights. With `--keep`, the tuning models fill about 30 GB.
"""

import argparse
import json
import os
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any

from measure import GOLDEN, SCALAR_KERNELS, WORKLOADS, heading, row, run

TUNING = ("bert", "gpt2", "smollm2-lora", "whisper", "wav2vec2", "resnet", "dinov2", "convnext")
SET_ASIDE = ("t5", "conformer", "swin", "mobilenet-v2")
# Steps that are recorded once more, for their attention in every layer. The later layers are the harder ones to judge.
ATTENTION = {"smollm2-attention": "smollm2-lora"}
GROUPS = {"tuning": (*TUNING, *ATTENTION), "set-aside": SET_ASIDE}
PRECISIONS = ("float32", "bfloat16")
COLUMNS = ("Cases", "Equivalent", "Skipped", "Failures")


@dataclass(frozen=True)
class Target:
    """Where a recording is replayed."""

    name: str
    golden: str
    device: str = "cpu"
    env: dict[str, str] = field(default_factory=dict)


def targets_of(options: argparse.Namespace) -> list[Target]:
    targets = [Target("scalar", options.golden, env=SCALAR_KERNELS | {"ONEDNN_MAX_CPU_ISA": "AVX2"})]
    if options.other_torch:
        targets.append(Target("other-torch", options.other_torch))
    if options.device:
        targets.append(Target("device", options.golden, options.device))
    return targets


def step_of(model: str, precision: str, options: argparse.Namespace) -> tuple[object, ...]:
    """The filters and the program for one step."""
    if model in ATTENTION:
        architecture, limit = ATTENTION[model], ("--op", "scaled_dot_product_attention")
    else:
        architecture, limit = model, ("--max-per-signature", options.max_per_signature)
    return "--paused", *limit, WORKLOADS / "training_step.py", architecture, precision, options.record_on


def check(model: str, precision: str, folder: Path, options: argparse.Namespace) -> dict[str, Any]:
    """Check one step, and return the JSON report."""
    report = folder / f"{model}-{precision}.check.json"
    every_layer = ("--max-per-signature", 64) if model in ATTENTION else ()
    settings = "--json", report, "-o", report.with_suffix(".h5"), *every_layer
    run(options.golden, "check", *settings, *step_of(model, precision, options), statuses=(0, 1))
    return json.loads(report.read_text())


def record(model: str, precision: str, folder: Path, options: argparse.Namespace) -> Path:
    """Record one step, unless the folder has it already."""
    recording = folder / f"{model}-{precision}.h5"
    if not recording.exists():
        run(options.golden, "record", "-o", recording, *step_of(model, precision, options))
    return recording


def replay(recording: Path, target: Target, options: argparse.Namespace) -> dict[str, Any]:
    """Replay on the target, and return the JSON report."""
    report = recording.with_suffix(f".{target.name}.json")
    report.unlink(missing_ok=True)
    results = ("--force", "-o", report.with_suffix(".h5")) if options.keep else ()
    settings = "--device", target.device, "--tolerant", "--jobs", 1, "--json", report
    run(target.golden, "replay", recording, *settings, *results, env=target.env, statuses=(0, 1))
    return json.loads(report.read_text())


def alarms_of(report: dict[str, Any]) -> list[str]:
    """Whatever fails the run: its cases, and problems such as an incomplete recording."""
    return [f"{case['id']}: {case['reason']}" for case in report["cases"] if case["failed"]] + report["problems"]


def counts_of(report: dict[str, Any]) -> Counter[str]:
    verdicts = Counter(case["verdict"] for case in report["cases"])
    counts = verdicts.total(), verdicts["equivalent"], verdicts["skipped"], len(alarms_of(report))
    return Counter(dict(zip(COLUMNS, counts, strict=True)))


def reports_on(
    model: str, precision: str, folder: Path, options: argparse.Namespace
) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each JSON report on one step, with what the step was judged by."""
    if options.check:
        yield "check", check(model, precision, folder, options)
        return
    recording = record(model, precision, folder, options)
    for target in targets_of(options):
        yield target.name, replay(recording, target, options)
    if not options.keep:
        recording.unlink()


def score(group: str, models: list[str], folder: Path, options: argparse.Namespace) -> int:
    """Print a group's table and its alarms, and return how many there are."""
    heading(f"Model ({group})", "Precision", "Judged by", *COLUMNS)
    total, alarms = Counter(), []
    for model, precision in product(models, options.precisions):
        for target, report in reports_on(model, precision, folder, options):
            counts = counts_of(report)
            row(model, precision, target, *(counts[column] for column in COLUMNS))
            total += counts
            alarms += [f"- {model}, {precision}, {target}: {alarm}" for alarm in alarms_of(report)]
    row("All", "", "", *(total[column] for column in COLUMNS))
    print("", *alarms, sep="\n")
    return len(alarms)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("--models", nargs="+", choices=[*GROUPS, *TUNING, *ATTENTION, *SET_ASIDE], default=list(GROUPS))
    add(
        "--precisions",
        nargs="+",
        choices=[*PRECISIONS, "pure-bfloat16"],
        default=PRECISIONS,
        help="bfloat16 is autocast",
    )
    add("--check", action="store_true", help="judge each step with golden check")
    add("--golden", default=GOLDEN, help="the command to measure; by default, this environment's")
    add("--other-torch", metavar="GOLDEN", help="replay with this command too, from another torch's environment")
    add("--device", help="replay on this device too, such as cuda")
    add("--record-on", default="cpu", metavar="DEVICE", help="train on this device")
    add("--max-per-signature", type=int, default=2, metavar="N")
    add("--keep", type=Path, metavar="FOLDER", help="keep recordings and results here, and reuse its recordings")
    add("--record-only", action="store_true", help="replay nothing")
    return parser.parse_args()


def main() -> int:
    options, alarms = parse_options(), 0
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        for group, members in GROUPS.items():
            models = [model for model in members if {model, group} & set(options.models)]
            if options.record_only:
                for model, precision in product(models, options.precisions):
                    print("Recorded", record(model, precision, folder, options).name, flush=True)
            elif models:
                alarms += score(group, models, folder, options)
    spent = os.times()
    print(f"\n{(spent.children_user + spent.children_system) / 60:.1f} CPU-minutes")
    return 1 if alarms else 0


if __name__ == "__main__":
    sys.exit(main())

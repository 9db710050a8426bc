"""Measures seeded goldens: their size, what they give away, their false alarms, and the faults that they catch.

usage: python benchmarks/seeded.py sizes [--workloads NAME...]
       python benchmarks/seeded.py faults [--workloads NAME...] [--faults tuning|set-aside]

`sizes` records each workload with `--seeded`, searches the file for the model's weights and tokens, and replays it on
scalar kernels. The `1b` workload needs 16 GB of memory.

`faults` records a workload both ways, plants each fault in each op, and judges the replays as on other hardware: on
scalar kernels, where equivalent cases pass. The share is of the faults that the whole recording catches. Its first
calls of an op are tried for every fault, and the rest only for those that the seeded file missed, so the share is a
lower bound.

Tune with `--faults tuning`, and look at the others only when the code is settled. A whole recording takes up to 4 GB.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch
from measure import GOLDEN, ONE_THREAD, SCALAR_KERNELS, WORKLOADS, heading, megabytes, row, run
from msgspec.structs import replace
from torch import Tensor
from transformers import AutoModelForCausalLM

from golden.judge.case import judge
from golden.judge.tensor import Side, side_of
from golden.model.records import Case, Verdict
from golden.store.memory import MemoryStore
from golden.store.reader import Recording
from golden_replay.devices import device_named
from golden_replay.engine import Engine
from golden_replay.execute.runner import Runner
from golden_replay.execute.target import Target

SCALAR = SCALAR_KERNELS | {"ONEDNN_MAX_CPU_ISA": "AVX2"}
PROGRAMS = {
    "train-float32": ("small_llm.py", "train", "float32"),
    "train-bfloat16": ("small_llm.py", "train", "bfloat16"),
    "generate-bfloat16": ("small_llm.py", "generate", "bfloat16"),
    "1b": ("large_llama.py", "128"),
}
OPS = (
    "linear scaled_dot_product_attention silu mul add pow mean rsqrt cat embedding cross_entropy softmax addcdiv_"
).split()
FIRST_CALLS = 8  # of an op in a whole recording
RUN = 16  # bytes


def rows(y: Tensor) -> Tensor:
    """A copy as a matrix."""
    return y.reshape(-1, y.shape[-1] if y.dim() else 1).clone()


def edited(part: Callable[[int, int], Any], change: Callable[[Tensor], Any]) -> Callable[[Tensor], Tensor]:
    """Changes one part of the result, which is chosen from its numbers of rows and columns."""

    def fault(y: Tensor) -> Tensor:
        matrix = rows(y)
        key = part(*matrix.shape)
        matrix[key] = change(matrix[key])
        return matrix.view(y.shape)

    return fault


def one_row(count: int, _: int) -> int:
    return count * 5 // 13


def one_element(count: int, width: int) -> tuple[int, int]:
    return count * 7 // 11, width * 3 // 7


def steps(y: Tensor, narrow: float, wide: float) -> float:
    """A relative error, in steps of the result's dtype."""
    return torch.finfo(y.dtype).eps * (narrow if y.element_size() < 4 else wide)


def truncated(y: Tensor) -> Tensor:
    """It loses its last 12 bits, or 3 in a 16-bit type."""
    bits, mask = (torch.int32, -(1 << 12)) if y.element_size() == 4 else (torch.int16, -(1 << 3))
    return (y.contiguous().view(bits) & mask).view(y.dtype)


def stale_row(y: Tensor) -> Tensor:
    matrix = rows(y)
    matrix[len(matrix) * 2 // 3] = matrix[len(matrix) * 2 // 3 - 1].clone()
    return matrix.view(y.shape)


@dataclass(frozen=True)
class Fault:
    change: Callable[[Tensor], Tensor]
    in_gradients: bool = False
    when: Callable[..., bool] = lambda *args: True


FAULTS = {
    "tuning": {
        "one row is zero": Fault(edited(one_row, torch.zeros_like)),
        "one row is 10% too large": Fault(edited(one_row, lambda y: y * 1.1)),
        "the last column is zero": Fault(edited(lambda *_: (slice(None), -1), torch.zeros_like)),
        "one element is NaN": Fault(edited(one_element, lambda y: y * torch.nan)),
        "all is a little too large": Fault(lambda y: y * (1 + steps(y, 4, 400))),
        "it saturates at 16": Fault(lambda y: y.clamp(-16, 16)),
        "one row of a gradient is zero": Fault(edited(one_row, torch.zeros_like), in_gradients=True),
        "gradients are a little too large": Fault(lambda y: y * (1 + steps(y, 8, 800)), in_gradients=True),
    },
    "set-aside": {
        "one row repeats the one before": Fault(stale_row),
        "one row is a little too small": Fault(edited(one_row, lambda y: y * (1 - steps(y, 8, 2000)))),
        "one element has the wrong sign": Fault(edited(one_element, torch.neg)),
        "one tile is halved": Fault(
            edited(lambda n, m: np.s_[n // 2 : n // 2 + 4, m // 2 : m // 2 + 8], lambda y: y / 2)
        ),
        "low bits are lost": Fault(truncated),
        "small values are flushed": Fault(lambda y: y * (y.abs() > 1e-3)),
        "it overflows past 200": Fault(lambda y: y.where(y.abs() < 200, y * torch.inf)),
        "strided inputs shift the result": Fault(
            lambda y: rows(y).roll(1, -1).view(y.shape),
            when=lambda *given: not all(x.is_contiguous() for x in given),
        ),
        "one row of a gradient repeats the one before": Fault(stale_row, in_gradients=True),
        "gradients lose low bits": Fault(truncated, in_gradients=True),
    },
}


class OneCaseEngine(Engine):
    """Replays one case under many faults. Its float64 results are the same for all, so they are made once."""

    def __init__(self, recording: Recording, case: Case) -> None:
        self._store, self._case, self._known = MemoryStore(recording), case, None
        self._recorded = side_of(recording, case)
        super().__init__(Runner(recording, self._store, Target(device_named("cpu"), self._with_fault)), "cpu", None)

    def catches(self, fault: Fault) -> bool:
        self._fault, self._has_fired = fault, False
        self._runner.sink = results = MemoryStore(self._store)
        replayed = self.replay(self._case)
        after = Side(results, replayed.call, replayed.outcome, self._recorded.environment)
        return self._has_fired and judge(self._recorded, after).verdict is Verdict.DIFFERENT

    def _with_fault(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def kernel(*args: Any, **kwargs: Any) -> Any:
            tensors = [arg for arg in args if isinstance(arg, Tensor)]
            result = function(*args, **kwargs)
            if not (result.is_floating_point() and result.numel() and self._fault.when(*tensors)):
                return result
            if not self._fault.in_gradients:
                result.data.copy_(self._changed(result.detach()))
            for tensor in tensors if self._fault.in_gradients else ():
                if tensor.requires_grad:
                    tensor.register_hook(self._changed)
            return result

        return kernel

    def _changed(self, right: Tensor) -> Tensor:
        wrong = self._fault.change(right)
        self._has_fired = self._has_fired or not torch.equal(right, wrong)
        return wrong

    def _survey(self, *arguments: Any) -> Any:
        return super()._survey(*arguments) if self._has_fired else ({}, {})

    def _referenced(self, call: Any, outcome: Any, *others: Any) -> Any:
        if not self._has_fired:
            return outcome
        if self._known is None:
            self._runner.sink = self._store
            self._known = super()._referenced(call, outcome, *others).references
        return replace(outcome, references=self._known)

    def _repeated(self, call: Any, outcome: Any, *others: Any) -> Any:
        return outcome  # no fault here varies from run to run


def caught(recording: Recording, cases: list[Case], faults: dict[str, Fault]) -> set[str]:
    found: set[str] = set()
    for case in cases:
        engine = OneCaseEngine(recording, case)
        wanted = (name for name in faults.keys() - found if case.call.backward or not faults[name].in_gradients)
        found |= {name for name in wanted if engine.catches(faults[name])}
    return found


def cases_of(recording: Recording, op: str) -> list[Case]:
    return [recording[case_id] for case_id in recording.ids if case_id.startswith(f"{op}/")]


def record(name: str, path: Path, *options: str) -> str:
    """On the machine's usual kernels. Returns what the program printed."""
    script, *arguments = PROGRAMS[name]
    command = [GOLDEN, "record", "--force", "--paused", *options, "-o", path, WORKLOADS / script, *arguments]
    usual = {key: value for key, value in (os.environ | ONE_THREAD).items() if key not in SCALAR}
    return subprocess.run(command, env=usual, capture_output=True, text=True, check=True).stdout


def measure_faults(name: str, faults: dict[str, Fault], folder: Path) -> Iterator[tuple[str, str, bool]]:
    """Each op and fault that the whole recording catches, with whether the seeded one does."""
    only = [word for op in OPS for word in ("--op", op)]
    record(name, folder / "seeded.h5", "--seeded", *only)
    record(name, folder / "whole.h5", *only)
    with Recording(folder / "seeded.h5") as seeded, Recording(folder / "whole.h5") as whole:
        for op in OPS:
            by_seeded, cases = caught(seeded, cases_of(seeded, op), faults), cases_of(whole, op)
            by_whole = caught(whole, cases[:FIRST_CALLS], faults)
            missed = {fault: faults[fault] for fault in faults.keys() - by_seeded - by_whole}
            by_whole |= caught(whole, cases[FIRST_CALLS:], missed)
            yield from ((op, fault, fault in by_seeded) for fault in sorted(by_whole))
    (folder / "whole.h5").unlink()


def report_faults(names: list[str], groups: list[str], folder: Path) -> None:
    faults = {name: fault for group in groups for name, fault in FAULTS[group].items()}
    heading("Workload", "Faults", "Caught by the whole recording", "By the seeded one too", "Share")
    misses = []
    for name in names:
        results = list(measure_faults(name, faults, folder))
        for group in groups:
            found = [is_caught for _, fault, is_caught in results if fault in FAULTS[group]]
            row(name, group, len(found), sum(found), f"{sum(found) / len(found):.0%}")
        misses += [f"- {name}, {op}: {fault}" for op, fault, is_caught in results if not is_caught]
    print("", *misses, sep="\n")


def runs_in(raw: np.ndarray) -> np.ndarray:
    """A hash of each aligned run of bytes, but for those that only repeat themselves."""
    first, second = raw[: len(raw) // RUN * RUN].view(np.uint64).reshape(-1, 2).T
    return (first * np.uint64(0x9E3779B97F4A7C15) + second)[first != second]


def leaks(path: Path, dtype: str, tokens: list[int]) -> int:
    """How many runs of SmolLM2's weights, and of three of its tokens, the file holds."""
    with Recording(path) as recording:
        text = msgspec.json.encode(list(recording), enc_hook=str)
    raw = path.read_bytes()
    threes = [tokens[start : start + 3] for start in range(len(tokens) - 2) if len(set(tokens[start : start + 3])) > 1]
    found = sum(",".join(map(str, three)).encode() in text for three in threes)
    found += sum(np.array(three, kind).tobytes() in raw for three in threes for kind in (np.int32, np.int64))
    held = np.concatenate([runs_in(np.frombuffer(raw[shift:], np.uint8)) for shift in range(RUN)])
    model = AutoModelForCausalLM.from_pretrained("HuggingFaceTB/SmolLM2-135M", dtype=getattr(torch, dtype))
    weights = np.concatenate(
        [runs_in(weight.detach().view(torch.uint8).numpy().ravel()) for weight in model.parameters()]
    )
    return found + int(np.isin(held, weights).sum())


def report_sizes(names: list[str], folder: Path) -> None:
    heading("Workload", "Cases", "Repeats", "MB", "Leaks", "Equivalent on scalar kernels", "Failures")
    for name in names:
        path, report = folder / f"{name}.h5", folder / f"{name}.json"
        tokens = [int(word) for word in record(name, path, "--seeded").partition("\n")[0].split() if word.isdigit()]
        run(GOLDEN, "replay", path, "--jobs", 1, "--json", report, env=SCALAR, statuses=(0, 1))
        cases = (found := json.loads(report.read_text()))["cases"]
        failures = [f"{case['id']}: {case['reason']}" for case in cases if case["failed"]] + found["problems"]
        leaked = "" if name == "1b" else leaks(path, PROGRAMS[name][-1], tokens)
        equivalent = sum(case["verdict"] == "equivalent" for case in cases)
        row(name, len(cases), found["repeats"], f"{megabytes(path):.2f}", leaked, equivalent, failures or 0)


def main() -> None:
    if not SCALAR.items() <= os.environ.items():  # torch has read these already
        os.execve(sys.executable, [sys.executable, *sys.argv], os.environ | ONE_THREAD | SCALAR)
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["sizes", "faults"])
    parser.add_argument("--workloads", nargs="+", choices=PROGRAMS, default=[name for name in PROGRAMS if name != "1b"])
    parser.add_argument("--faults", nargs="+", choices=FAULTS, default=list(FAULTS))
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if options.what == "sizes":
            report_sizes(options.workloads, Path(scratch))
        else:
            report_faults(options.workloads, options.faults, Path(scratch))


if __name__ == "__main__":
    main()

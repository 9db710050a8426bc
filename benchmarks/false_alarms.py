"""Compares correct samplers: every case of the `random` suite against other seeds, and against NumPy's samplers.

usage: python benchmarks/false_alarms.py [--seeds 12] [--numpy-seeds 6] [--draws N] [--alpha 1e-6] [-k WORD]
"""

import argparse
import sys
import tempfile
from collections import Counter
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import torch
from numpy_backend import NumPyBackend

from golden.fingerprint.format import decode, encode
from golden.judge.random import judge_fingerprints
from golden.model.records import Call, Case, Verdict
from golden.ops.lookup import row_of
from golden.ops.random_ops import RANDOM
from golden.store.journal import Journal, Journals
from golden_recorder.suites.plan import plan
from golden_replay.devices import device_named
from golden_replay.execute.runner import Runner
from golden_replay.execute.target import Target
from golden_replay.sampling.cases import probe_of
from golden_replay.sampling.draws import DRAWS, draw
from golden_replay.sampling.probe import Probe


def on_numpy(probe: Probe) -> Probe:
    @contextmanager
    def modes():
        with probe.modes(), NumPyBackend():
            yield

    return replace(probe, modes=modes)


def is_textbook(call: Call) -> bool:
    """Whether torch means to give NumPy's distribution. It takes shortcuts in half precision and at huge ranges."""
    dtypes = {tensor.dtype for tensor in call.tensors} | {getattr(call.kwargs.get("dtype"), "name", "")}
    biased = call.name == "randint" and call.args[0] in (200_000_000, 3 << 61)
    return not (biased or dtypes & {"float16", "bfloat16"})


def suite(folder: Path) -> tuple[Runner, list[Case]]:
    journal = Journal(folder / "inputs")
    cases = list(plan("random", journal))
    journal.end()
    return Runner(Journals([journal.path]), Journal(folder / "results"), Target(device_named("cpu"))), cases


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=12)
    parser.add_argument("--numpy-seeds", type=int, default=6)
    parser.add_argument("--draws", type=int, default=DRAWS)
    parser.add_argument("--alpha", type=float, default=1e-6, help="the budget of each comparison")
    parser.add_argument("-k", default="", help="only cases whose id holds this")
    options = parser.parse_args()
    torch.set_num_threads(1)
    verdicts: Counter[tuple[str, str]] = Counter()
    rows, largest = set(), 0
    with tempfile.TemporaryDirectory() as folder:
        runner, cases = suite(Path(folder))
        for number, case in enumerate(cases):
            call = case.call
            if options.k not in case.id or not runner.run(call, seed=0).drew:
                continue
            rows.add(row_of(call.op).sampling)
            numpy_seeds = options.numpy_seeds if is_textbook(call) else 0
            sides = ["torch"] * (1 + options.seeds) + ["NumPy"] * numpy_seeds
            for trial, side in enumerate(sides):
                probe = probe_of(runner, call)
                seed = 100_000 * number + 2500 * trial
                blob = encode(draw(call, probe if side == "torch" else on_numpy(probe), options.draws, seed))
                largest = max(largest, len(blob))
                if trial == 0:
                    recorded = decode(blob)
                    continue
                finding = judge_fingerprints(recorded, decode(blob), options.alpha)
                verdicts[side, finding.verdict.value] += 1
                if finding.verdict is not Verdict.EQUIVALENT:
                    print(f"{finding.verdict.value} {case.id} against {side}: {finding.reason}", flush=True)
    for (side, verdict), count in sorted(verdicts.items()):
        print(f"against {side}: {count} {verdict}")
    print(f"{len(rows - {None})} of {len({row.sampling for row in RANDOM})} rows; largest fingerprint {largest} bytes")
    return any(verdict != "equivalent" for _, verdict in verdicts)


if __name__ == "__main__":
    sys.exit(main())

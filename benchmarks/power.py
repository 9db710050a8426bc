"""How often each planted fault is caught, by golden and by 100 two-sample KS tests.

usage: python benchmarks/power.py [--trials 20] [--ks-trials 1] [--ks-rank 4] [--program] [-k PATTERN]
"""

import argparse
import math
import re
import time
from collections.abc import Iterable
from typing import TypeVar

import numpy as np
import scipy.stats
import torch
from planted import FAULTS, SUBJECTS, Op, Subject
from torch.utils._pytree import tree_map_only

from golden.fingerprint.format import Fingerprint
from golden.judge.random import judge_fingerprints
from golden.model.records import Call, Verdict
from golden_replay.sampling.draws import DRAWS, SUITE_DRAWS
from golden_replay.sampling.samplers.table import sampler_of

T = TypeVar("T")
ALPHA = 1e-6 / 100  # one case's share in a run of 100
KS_TESTS, KS_ALPHA = 100, 0.01


def ks_rejects(subject: Subject, faulty: Op, seed: int, max_rank: int) -> bool:
    """torch_npu's test of `exponential_`: shapes with 1 to 4 sides of 10 to 99, and a bound on the rejections."""
    shapes, rejections = np.random.default_rng(seed), 0
    torch.manual_seed(seed)
    arguments = subject.arguments()
    example = subject.op(*tree_map_only(torch.Tensor, torch.clone, arguments))
    for _ in range(KS_TESTS):
        size = math.prod(shapes.integers(10, 100, shapes.integers(1, max_rank + 1)).tolist())
        args, _ = sampler_of(Call(f"torch.{subject.op.__name__}")).resize((arguments, {}), example, size)
        sides = [op(*tree_map_only(torch.Tensor, torch.clone, args)).flatten().numpy() for op in (subject.op, faulty)]
        rejections += scipy.stats.kstest(*sides).pvalue < KS_ALPHA
    return rejections > KS_TESTS * KS_ALPHA + 3.0902 * math.sqrt(KS_TESTS * KS_ALPHA * (1 - KS_ALPHA))


def golden_catches(subject: Subject, faulty: Op, recorded: Fingerprint, trial: int) -> bool:
    replayed = subject.fingerprint(faulty, DRAWS, 10_000 * trial + 5000)
    return judge_fingerprints(recorded, replayed, ALPHA).verdict is Verdict.DIFFERENT


def timed(results: Iterable[T]) -> tuple[list[T], float]:
    """With the CPU seconds that each took on average."""
    start = time.process_time()
    found = list(results)
    return found, (time.process_time() - start) / max(len(found), 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=20)
    parser.add_argument("--recordings", type=int, default=4, help="the trials of a sampler take turns among these")
    parser.add_argument("--ks-trials", type=int, default=1, help="each takes about a minute for every fault")
    parser.add_argument("--ks-rank", type=int, default=4, help="3 leaves out the KS method's largest shapes")
    parser.add_argument("--program", action="store_true", help="record with a program's draws instead of a suite's")
    parser.add_argument("-k", default="", help="only faults whose sampler and name match this regular expression")
    options = parser.parse_args()
    torch.set_num_threads(1)
    faults = [fault for fault in FAULTS if re.search(options.k, f"{fault[0]} {fault[1]}")]
    draws, recordings, always = DRAWS if options.program else SUITE_DRAWS, {}, 0
    print("| Sampler | Fault | golden | Record s | Replay s | KS tests | KS s |\n|---|---|---|---|---|---|---|")
    for name, title, plant in faults:
        subject = SUBJECTS[name]
        faulty = plant(subject.op)
        if name not in recordings:
            recordings[name] = timed(
                subject.fingerprint(subject.op, draws, 10_000 * n) for n in range(options.recordings)
            )
        recorded, record_seconds = recordings[name]
        caught, seconds = timed(
            golden_catches(subject, faulty, recorded[n % len(recorded)], n) for n in range(options.trials)
        )
        rejected, ks_seconds = timed(ks_rejects(subject, faulty, n, options.ks_rank) for n in range(options.ks_trials))
        always += all(caught)
        ours = f"{sum(caught)}/{len(caught)} | {record_seconds:.2f} | {seconds:.2f}"
        print(f"| `{name}` | {title} | {ours} | {sum(rejected)}/{len(rejected)} | {ks_seconds:.1f} |", flush=True)
    print(f"\ngolden caught {always} of {len(faults)} faults in every trial.")


if __name__ == "__main__":
    main()

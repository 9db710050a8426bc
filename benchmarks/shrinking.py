"""Shrinks a sample of the failures that faulty kernels give, and tries each result's script with and without them.

usage: python benchmarks/shrinking.py GOLDEN.h5 FAULTS.py [-k EXPR] [--sample N] [--seed N]
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import golden
from golden.api.shrink import DEFAULT_TIME_LIMIT, workers_for, write_result
from golden.errors import GoldenError
from golden.model.text import call_text
from golden.options import Setup
from golden.shrinker.shrink import shrink_case

RUN_SCRIPTS = Path(__file__).parents[1] / "tests/golden/samples/run_scripts.py"


def statuses(scripts: list[Path], faults: str) -> list[int]:
    done = subprocess.run([sys.executable, RUN_SCRIPTS, faults, "cpu", *scripts], capture_output=True, check=True)
    found = json.loads(done.stdout)
    return [found[str(script)][0] for script in scripts]


def scripts_for(path: str, cases: list[str], faults: str, folder: Path) -> dict[str, Path]:
    """All cases share their workers."""
    scripts, setup = {}, Setup("cpu", imports=(faults,))
    with golden.open(path) as recording, workers_for(recording, setup) as workers:
        for number, case in enumerate(cases):
            began = time.perf_counter()
            try:
                found = shrink_case(recording, recording[case], workers, DEFAULT_TIME_LIMIT)
            except GoldenError as error:
                print(f"{case}\n  {error}")
                continue
            small = write_result(found, folder / f"{number}.h5", setup, recording.header.device)
            scripts[case] = golden.repro(folder / f"{number}.h5", small.id, folder=folder)
            print(f"{case}\n  {call_text(small.call)}: {'; '.join(found.needs)}")
            print(f"  {found.search.trials} trials in {time.perf_counter() - began:.1f} s", flush=True)
    return scripts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("golden")
    parser.add_argument("faults")
    parser.add_argument("-k", dest="select")
    parser.add_argument("--sample", type=int, default=5)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    report = golden.replay(options.golden, imports=options.faults, select=options.select, policy="tolerant", keep=False)
    failures = sorted(result.id for result in report.failures)
    cases = random.Random(options.seed).sample(failures, min(options.sample, len(failures)))
    with tempfile.TemporaryDirectory() as folder:
        scripts = scripts_for(options.golden, cases, options.faults, Path(folder))
        faulty, sound = (statuses(list(scripts.values()), faults) for faults in (options.faults, ""))
        good = 0
        for (case, script), *pair in zip(scripts.items(), faulty, sound, strict=True):
            if pair != [1, 0]:
                print(f"MISLEADS {case}: its script ends with {pair[0]} under the faults, and {pair[1]} without")
            elif script.with_suffix(".npz").exists():
                print(f"HAS DATA {case}")
            else:
                good += 1
    print(f"{good} of {len(cases)} sampled, from {len(failures)} failures, shrink to a script with no data file")


if __name__ == "__main__":
    main()

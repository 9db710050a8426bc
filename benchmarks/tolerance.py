"""Scores the tolerance rule beside `torch.testing.assert_close` and torch_npu's `assertRtolEqual`.

usage: python benchmarks/tolerance.py [--seed N] [RECORDING [REPLAY...]]

Alarms are counted on replays with other correct kernels. Every alarm counts as false, under every rule. Faults are
planted in the recording's own results. Without arguments, it records `opinfo` and replays it on scalar kernels
without oneDNN, which takes about three minutes. `--seed` gives the suite other input values than those that the rule
was tuned on.
"""

import argparse
import os
import tempfile
import warnings
from collections import Counter
from pathlib import Path

import torch
from msgspec.structs import replace

import golden
from golden.judge.case import judge
from golden.judge.tensor import judge_tensor, same_values, side_of
from golden.model.records import Verdict
from golden.store.memory import MemoryStore
from golden_replay.bridge.rebuild import rebuild
from golden_replay.bridge.snapshot import describe
from golden_replay.devices import device_named
from golden_replay.emulator.testcase import TestCase
from golden_replay.execute.runner import Runner
from golden_replay.execute.target import Target

CPU = device_named("cpu")
RESEEDED_SUITE = """
from golden_recorder.suites import database, opinfo

seed_of, cases = database.seed_of, opinfo.cases
database.seed_of = lambda text: seed_of(text) + {seed}
"""


def live(source, record):
    return rebuild([replace(record, device="cpu")], source, CPU)[0]


def verdicts_on_values(before, after):
    """Planting a fault can change a result's strides too, which must not count as finding it."""
    return {judge_tensor(before, after, label, drifted=False).verdict for label in before.outcome.tensors}


def golden_rule(before, after):
    passes = judge(before, after).verdict in (Verdict.IDENTICAL, Verdict.EQUIVALENT)
    return not passes and Verdict.DIFFERENT in verdicts_on_values(before, after)


def by_assertion(check):
    def alarms(before, after):
        try:
            for label, record in before.outcome.tensors.items():
                if not same_values(record, after.outcome.tensors[label]):
                    check(live(before.source, record), live(after.source, after.outcome.tensors[label]))
        except AssertionError:
            return True
        return False

    return alarms


RULES = {
    "golden": golden_rule,
    "assert_close": by_assertion(lambda old, new: torch.testing.assert_close(new, old, equal_nan=True)),
    "assertRtolEqual": by_assertion(TestCase().assertRtolEqual),
}


def edited(run, edit, dtypes=("float32", "float16", "bfloat16")):
    def changed(record):
        if record.dtype not in dtypes or not record.size:
            return record
        return describe(edit(live(run.source, record).contiguous()), run.source)

    tensors = {label: changed(record) for label, record in run.outcome.tensors.items()}
    return replace(run, outcome=replace(run.outcome, tensors=tensors, reruns=()))


def computed_in(narrow, dtype):
    """A kernel that rounds its inputs and its results to a narrower type."""

    def narrowed(tensor):
        return tensor.to(narrow).to(tensor.dtype)

    def plant(run):
        def argument(record):
            if record.dtype != dtype or not record.size or record.storage is not None:
                return record
            values = describe(narrowed(live(run.source, record).contiguous()), run.source)
            return replace(values, grad=record.grad)

        if not any(record.dtype == dtype for record in run.outcome.tensors.values()):
            return run
        call = replace(run.call, tensors=tuple(map(argument, run.call.tensors)))
        outcome = Runner(run.source, run.source, Target(CPU)).run(call).outcome
        return edited(replace(run, outcome=outcome), narrowed, [dtype])

    return plant


def last_zeroed(tensor):
    tensor.view(-1)[-1] = 0
    return tensor


FAULTS = {
    "float32 computed in float16": computed_in(torch.float16, "float32"),
    "float16 computed in bfloat16": computed_in(torch.bfloat16, "float16"),
    "scaled by 1 + 32 eps": lambda run: edited(run, lambda x: x * (1 + 32 * torch.finfo(x.dtype).eps)),
    "values under 1e-5 flushed to zero": lambda run: edited(
        run, lambda x: x.masked_fill((x != 0) & (x.abs() < 1e-5), 0)
    ),
    "last element zero": lambda run: edited(run, last_zeroed),
}


def score(tally, before, after):
    """Only where the two hold the same kinds of tensors, with other values."""
    ours, theirs = before.outcome.tensors, after.outcome.tensors
    forms = [{label: (record.dtype, record.shape) for label, record in side.items()} for side in (ours, theirs)]
    if not ours or forms[0] != forms[1] or verdicts_on_values(before, after) == {Verdict.IDENTICAL}:
        return
    tally.update(["cases", *(name for name, alarms in RULES.items() if alarms(before, after))])


def table(recording_path, *replay_paths):
    rows = {f"alarms: {Path(path).stem}": Counter() for path in replay_paths} | {
        f"caught: {name}": Counter() for name in FAULTS
    }
    with golden.open(recording_path) as recording:
        # The two assertions cannot take complex32.
        cases = [
            case
            for case in recording
            if not case.call.random and all(record.dtype != "complex32" for record in case.outcome.tensors.values())
        ]
        for path in replay_paths:
            with golden.open(path) as replay:
                for case in cases:
                    if case.id in replay:
                        score(
                            rows[f"alarms: {Path(path).stem}"],
                            side_of(recording, case),
                            side_of(replay, replay[case.id]),
                        )
        for case in cases:
            before = replace(side_of(recording, case), source=MemoryStore(recording))
            for name, plant in FAULTS.items():
                score(rows[f"caught: {name}"], before, plant(before))
    rows["caught: all"] = sum((rows[f"caught: {name}"] for name in FAULTS), Counter())
    print("| | Cases with other bits |", " | ".join(RULES), "|\n|" + "---|" * (len(RULES) + 2))
    for name, tally in rows.items():
        cells = (f"{tally[rule]:,} ({tally[rule] / max(tally['cases'], 1):.0%})" for rule in RULES)
        print(f"| {name} | {tally['cases']:,} |", " | ".join(cells), "|")


def main():
    warnings.simplefilter("ignore")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("recordings", nargs="*")
    options = parser.parse_args()
    if options.recordings:
        return table(*options.recordings)
    with tempfile.TemporaryDirectory() as folder:
        recording, replay, setting = (Path(folder, name) for name in ("opinfo.h5", "scalar.h5", "no_onednn.py"))
        setting.write_text("import torch\ntorch.backends.mkldnn.enabled = False\n")
        suite = Path(folder, "reseeded.py")
        suite.write_text(RESEEDED_SUITE.format(seed=options.seed))
        golden.record_suite(recording, suite)
        os.environ["ATEN_CPU_CAPABILITY"] = "default"
        golden.replay(recording, output=replay, imports=[setting])
        return table(recording, replay)


if __name__ == "__main__":
    main()

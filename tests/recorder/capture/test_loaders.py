"""The calls of DataLoader workers."""

import subprocess
import sys
import time

import pytest
import torch
from torch.utils.data import DataLoader, Dataset, IterableDataset

import golden


class Ramps(Dataset):
    def __init__(self, slow=None):
        self.slow = slow

    def __len__(self):
        return 8

    def __getitem__(self, index):
        time.sleep(0.1 if index == self.slow else 0)
        return torch.full((3,), float(index)).tanh()


class Stream(IterableDataset):
    def __iter__(self):
        return (torch.ones(2).erf() for _ in range(torch.utils.data.get_worker_info().id + 1))


def values(cases):
    return [case.call.args[1] for case in cases if case.call.name == "full"]


def test_ids_follow_the_batches_whichever_worker_is_quicker(cases, tmp_path):
    one, other = (cases(lambda slow=slow: list(DataLoader(Ramps(slow), 2, num_workers=2))) for slow in (0, 2))
    alone = cases(lambda: list(DataLoader(Ramps(), 2)))

    assert [case.id for case in one] == [case.id for case in other] and values(one) == values(other) == list(range(8))
    assert {case.id for case in alone} <= {case.id for case in one}
    assert not any(case.outcome.skipped for case in one) and [path.name for path in tmp_path.iterdir()] == ["r.h5"]


def test_batches_that_were_loaded_ahead_and_never_used_are_not_cases(cases):
    loader = DataLoader(Ramps(), 2, num_workers=2, persistent_workers=True)

    assert values(cases(lambda: [next(iter(loader)) for _ in range(2)])) == [0, 1, 0, 1]
    assert len(list(loader)) == 4  # its workers go on after the recording


def test_workers_that_run_out_at_different_times_are_recorded(cases):
    found = cases(lambda: list(DataLoader(Stream(), num_workers=2)), ops="erf")

    assert [case.id for case in found] == [f"erf/test_loaders.genexpr/{count}" for count in range(3)]


# Each whole float up to 4 is a signature of its own, and all that follow share one.
@pytest.mark.parametrize(("options", "expected"), [({"steps": [1]}, [2, 3]), ({"max_per_signature": 1}, [*range(6)])])
def test_filters_apply_when_the_program_takes_the_batch(cases, options, expected):
    def program():
        for _ in DataLoader(Ramps(), 2, num_workers=2):
            golden.step()

    assert values(cases(program, **options)) == expected


def test_workers_that_started_earlier_are_a_skipped_case(cases):
    batches = iter(DataLoader(Ramps(), 2, num_workers=1))
    (case,) = cases(lambda: list(batches))

    assert case.id == "DataLoader/test_loaders.lambda/0" and "not recorded" in case.outcome.skipped


@pytest.mark.parametrize("as_block", [False, True])
def test_spawned_workers_and_their_draws_are_recorded(write, golden_cli, as_block):
    script = write(
        "main.py",
        f"""
        import contextlib, golden, torch

        def noisy(batch): return torch.stack(batch) + torch.randn(2, 1)

        if __name__ == "__main__":
            with golden.record("r.h5", draws=2**16) if {as_block} else contextlib.nullcontext():
                options = dict(num_workers=1, collate_fn=noisy, multiprocessing_context="spawn")
                list(torch.utils.data.DataLoader(list(torch.eye(4)), 2, **options))
        """,
    )
    if as_block:
        subprocess.run([sys.executable, script], check=True)
    else:
        golden_cli("record", "-o", "r.h5", "--draws", 2**16, script, status=0)

    with golden.open("r.h5") as recording:
        assert not recording.header.members and not any(case.outcome.skipped for case in recording)
        assert recording["randn/main.noisy/1"].outcome.fingerprint

"""A script restates what each sampler counts, so the two are held against each other."""

import runpy
import sys

import pytest

import golden
from golden.ops.lookup import row_of
from golden.ops.random_ops import RANDOM
from golden.reproducer.script import write_repro


def test_the_script_for_every_sampler_passes_on_sound_kernels(write, golden_cli, tmp_path, monkeypatch, capsys):
    golden_cli("record", "-o", "r.h5", "--suite", "random", "-k", "not float16", "--draws", 140_000, status=0)
    rows, failures = set(), {}
    with golden.open("r.h5") as recording:
        for case_id in recording.ids:
            call = recording[case_id].call
            if not call.random or not row_of(call.op).sampling:
                continue
            script = write_repro(recording, case_id, tmp_path, None)
            monkeypatch.setattr(sys, "argv", [str(script)])
            with pytest.raises(SystemExit) as end:
                runpy.run_path(str(script), run_name="__main__")
            printed = capsys.readouterr().out
            rows.add(row_of(call.op).sampling)
            if end.value.code:
                failures[case_id] = printed

    assert failures == {} and rows == {row.sampling for row in RANDOM}

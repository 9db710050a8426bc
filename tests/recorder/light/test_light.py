"""Light recordings: what they see, what they leave alone, and what the other commands make of them."""

import gc
import json
import weakref

import numpy as np
import pytest
import torch
from torch import nn

import golden
from golden.describe.cases import inspection, listing
from golden.errors import GoldenError
from golden.model.sketches import sketch_of
from golden.store.light import batches
from golden_recorder.light import reducer
from golden_recorder.light.self_test import reducer_for
from golden_replay.devices import device_named

PROGRAM = """
import os, signal, sys
import torch
import torch.distributed as distributed
from torch import nn

device, words = sys.argv[1], sys.argv[2:]
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(40, 90), nn.GELU(), nn.Linear(90, 4)).to(device)
if "fault" in words and os.environ.get("RANK", "1") == "1":
    model[1].forward = lambda x: nn.functional.gelu(x) * 1.01
if "RANK" in os.environ:
    distributed.init_process_group("gloo")
    model = nn.parallel.DistributedDataParallel(model)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
data = torch.randn(3 * 64, 40)
for step, batch in enumerate(torch.utils.data.DataLoader(data, 64, num_workers=int("workers" in words))):
    loss = model(batch.to(device)).square().mean()
    if step == 2 and "kill" in words:
        os.kill(os.getppid(), signal.SIGKILL)
        os.kill(os.getpid(), signal.SIGKILL)
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    if "RANK" in os.environ:
        distributed.all_reduce(loss.detach())
"""


def events_of(path):
    with golden.open(path) as recording:
        return [(batch.call.step, event) for batch in batches(recording) for event in batch.events]


def model_and_input():
    torch.manual_seed(0)
    layers = nn.Linear(8, 8), nn.BatchNorm1d(8), nn.ReLU(inplace=True), nn.Dropout(0.2), nn.Linear(8, 2)
    return nn.Sequential(*layers), torch.randn(16, 8)


@pytest.fixture(scope="module")
def light_file(tmp_path_factory):
    model, x = model_and_input()
    with golden.record(path := tmp_path_factory.mktemp("light") / "run.h5", light=True):
        model(x).sum().backward()
    return path


def test_the_program_computes_the_same_bits_and_keeps_no_graph(tmp_path):
    def run():
        model, x = model_and_input()
        optimizer = torch.optim.Adam(model.parameters())
        for _ in range(2):
            (model(x) + model(x)).square().sum().backward()
            optimizer.step()
        hidden = model[0](x)
        unused = weakref.ref(hidden.untyped_storage())
        model[1:](hidden)
        del hidden
        assert unused() is None
        return list(model.state_dict().values())

    call = nn.Module.__call__
    gc.disable()
    try:
        with golden.record(tmp_path / "run.h5", light=True):
            recorded = run()
    finally:
        gc.enable()

    assert all(map(torch.equal, recorded, run()))
    assert nn.Module.__call__ is call


@pytest.mark.parametrize("modules_only", [False, True])
@pytest.mark.parametrize("write", [lambda x: x.data.add_(1), lambda x: x[0].mul_(2), lambda x: torch.neg(x, out=x)])
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_tensor_gets_a_new_sketch_once_it_is_written(tmp_path, write, mode, modules_only):
    with mode(), golden.record(tmp_path / "run.h5", light=True, modules_only=modules_only):
        x = torch.ones(4, 100)
        nn.Tanh()(x)
        write(x)
        nn.Tanh()(x)

    given = [
        event.inputs["0"].sketch for _, event in events_of(tmp_path / "run.h5") if event.inputs and event.op == "Tanh"
    ]
    assert given[0] != given[1] == sketch_of(x.numpy().reshape(-1).view(np.uint8), "float32")


def test_a_module_has_its_own_part_of_a_gradient_and_not_the_sum_over_all_uses(tmp_path):
    class Twice(nn.Module):
        def forward(self, x):
            return x * 2 + x * 3

    with golden.record(tmp_path / "run.h5", light=True, modules_only=True):
        x = torch.ones(3, requires_grad=True) * 1
        (Twice()(x) + 100 * x).sum().backward()

    [event] = [event for _, event in events_of(tmp_path / "run.h5") if event.is_backward]
    assert event.outputs["0"].sketch.numbers.tolist() == [5, 5, 5]


def test_odd_tensors_are_sketched_by_their_values(tmp_path):
    def run(path, dense):
        odd = dense.to_sparse(), torch.complex(dense, dense).conj(), dense.T, dense[:0], dense.to("meta")
        with golden.record(path, light=True):
            nn.Identity()(odd)
            torch.func.vmap(nn.Softsign())(dense)
            torch.empty(3, 100).add(1)
        return path

    values = torch.arange(600.0).view(3, 200)
    first = run(tmp_path / "first.h5", values)

    assert list(events_of(first)[0][1].inputs) == ["0.0", "0.1", "0.2"]
    assert golden.diff(first, run(tmp_path / "same.h5", values), policy="exact").ok
    assert not golden.diff(first, run(tmp_path / "other.h5", values.flip(0)), policy="tolerant").ok


def test_a_tensor_that_has_no_sketch_is_a_skipped_case_that_fails(tmp_path):
    class Wrapper(torch.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            return super().__torch_function__(func, types, args, kwargs)

    wrapped = torch.ones(3).as_subclass(Wrapper)
    with golden.record(path := tmp_path / "run.h5", light=True):
        torch.ones(3).exp()
        wrapped.sin()

    assert [(each.id, each.verdict.value) for each in golden.diff(path, path).failures] == [
        ("sin/test_light.test_a_tensor_that_has_no_sketch_is_a_skipped_case_that_fails/unsketched/0", "skipped")
    ]


@pytest.mark.parametrize("light", [False, True])
def test_steps_can_follow_the_calls_of_a_module(tmp_path, light):
    model = nn.Sequential(nn.Linear(2, 2), nn.Tanh())
    with golden.record(path := tmp_path / "run.h5", light=light, step_module="Sequential", steps=[1, 2]):
        for length in range(1, 5):
            model(torch.ones(2).expand(length, 2)).cos()

    if light:
        found = [(step, event.outputs["0"].shape) for step, event in events_of(path) if event.name == "cos"]
    else:
        with golden.open(path) as recording:
            found = [(case.call.step, case.call.tensors[0].shape) for case in recording if case.call.name == "cos"]
    assert found == [(1, (2, 2)), (2, (3, 2))]


def test_a_step_module_that_never_runs_is_noted(tmp_path):
    with golden.record(path := tmp_path / "run.h5", light=True, step_module="Decoder"):
        nn.Tanh()(torch.ones(2))

    with golden.open(path) as recording:
        assert "No module that ran matches --step-module Decoder" in recording.header.notes[-1]


@pytest.mark.parametrize("options", [{"modules_only": True}, {"light": True, "max_per_signature": 1}])
def test_options_that_contradict_each_other_are_refused(tmp_path, options):
    with pytest.raises(GoldenError, match="--light"), golden.record(tmp_path / "run.h5", **options):
        pass


def test_commands_that_need_tensors_refuse_a_light_file(light_file, tmp_path):
    with golden.record(whole := tmp_path / "whole.h5"):
        torch.ones(2)
    case = "module/Sequential/0"
    commands = [
        lambda: golden.replay(light_file),
        lambda: golden.check(light_file),
        lambda: golden.repro(light_file, case),
        lambda: golden.shrink(light_file, case, output=tmp_path / "small.h5"),
        lambda: golden.accept(whole, light_file),
        lambda: golden.accept(light_file, whole),
        lambda: golden.merge(tmp_path / "merged.h5", [light_file]),
        lambda: golden.diff(light_file, whole),
    ]

    for command in commands:
        with pytest.raises(GoldenError, match="is a light recording"):
            command()


def test_show_lists_its_calls_and_inspects_one(light_file):
    with golden.open(light_file) as recording:
        lines = list(listing(recording, "Sequential.4"))
        one = "\n".join(inspection(recording, "module/Sequential.4/0"))

    assert "module/Sequential.4/0  step 0, returned: float32[16, 2]" in lines
    assert "weight bias: float32[2]" in one and "cotangent 0: float32[16, 2]" in one


def test_verify_and_diff_find_a_damaged_sketch(light_file, tmp_path):
    raw, sketch = bytearray(light_file.read_bytes()), events_of(light_file)[0][1].inputs["0"].sketch
    raw[raw.index(sketch.values)] ^= 1
    (damaged := tmp_path / "damaged.h5").write_bytes(raw)

    assert not golden.verify(light_file)
    assert golden.verify(damaged) == [("batch/0", "a tensor does not match its digest")]
    with pytest.raises(GoldenError, match="damaged"):
        golden.diff(light_file, damaged)


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16, torch.complex64, torch.int32, torch.bool])
@pytest.mark.parametrize("size", [5, 300_000])
def test_an_accelerators_code_gives_the_sketches_that_the_hosts_does(monkeypatch, dtype, size):
    monkeypatch.setattr(reducer, "_ROWS", 2048)  # so that it takes several pieces
    on_device = reducer.Reducer(device_named("cpu"))
    tensor = (torch.arange(size).sin() * 9).trunc().to(dtype)

    pending = on_device.start(tensor)
    on_device.fetch()

    right = sketch_of(tensor.view(torch.uint8).numpy(), pending.dtype)
    assert (pending.sketch.size, pending.sketch.norm) == (right.size, pytest.approx(right.norm, rel=1e-4))
    assert pending.sketch.numbers.tolist() == right.numbers.tolist()


def test_the_self_test_finds_a_device_that_sums_wrongly(monkeypatch):
    assert reducer_for(device_named("cpu"))
    right = torch.Tensor.sum
    monkeypatch.setattr(torch.Tensor, "sum", lambda x, *dims, **options: right(x[:-1] if dims else x, *dims, **options))

    assert not reducer_for(device_named("cpu"))


@pytest.fixture(scope="module")
def project(tmp_path_factory, golden_cli):
    folder = tmp_path_factory.mktemp("program")
    (folder / "train.py").write_text(PROGRAM)
    done = golden_cli("record", "--light", "-o", "cpu.h5", "train.py", "cpu", "workers", cwd=folder, status=0)
    assert "Recorded sketches of 3 steps on cpu" in done.stderr
    return folder


def test_a_killed_run_keeps_its_finished_steps(project, golden_cli):
    golden_cli("record", "--light", "-o", "killed.h5", "train.py", "cpu", "workers", "kill", cwd=project, status=-9)

    recovered = golden.recover(project / "killed.h5")

    assert events_of(recovered) == [item for item in events_of(project / "cpu.h5") if item[0] < 2]
    assert "incomplete" in golden.diff(project / "cpu.h5", recovered).problems[0]


@pytest.mark.emulator
def test_a_fault_on_the_emulated_npu_is_named_against_the_cpu(project, golden_cli):
    words = "train.py", "npu", "workers", "fault"
    golden_cli("record", "--light", "--emulate-npu", "-o", "npu.h5", *words, cwd=project, status=0)

    report = golden.diff(project / "cpu.h5", project / "npu.h5", policy="tolerant")

    assert [result.module for result in report.failures] == ["Sequential.1"] and not report.problems
    assert report.replayed.header.device == "npu" and not report.notes


@pytest.mark.slow
def test_under_torchrun_only_the_rank_at_fault_is_blamed(project, golden_cli, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    launch = "-m torch.distributed.run --nproc-per-node=2 --rdzv-backend=c10d --rdzv-endpoint=127.0.0.1:0".split()
    launch.append("--local-addr=127.0.0.1")
    for name in ("right", "fault"):
        golden_cli("record", "--light", "-o", f"{name}.h5", *launch, "train.py", "cpu", name, cwd=project, status=0)

    golden_cli("diff", "right.h5", "fault.h5", "--tolerant", "--json", "report.json", cwd=project, status=1)

    report = json.loads((project / "report.json").read_text())
    failures = [(case["member"], case["id"]) for case in report["cases"] if case["failed"]]
    assert failures == [("rank1", "module/Sequential.1/0")] == [("rank1", report["first_divergence"])]
    assert not report["problems"]

"""`golden record` on whole programs."""

import inspect
import os
import subprocess
import sys

import pytest
import torch

import golden

pytestmark = pytest.mark.slow

LOSES_A_PRIVATE_NAME = """
    import sys

    def lose(event, arguments):
        if event == "import" and arguments[0].startswith("golden") and hasattr(sys.modules.get("torch"), "compile"):
            sys.modules["torch"]._C._current_graph_task_id = None

    sys.addaudithook(lose)
"""


def ops_of(path):
    with golden.open(path) as recording:
        return [case.call.name for case in recording]


def test_a_program_sees_what_it_would_under_python(write, golden_cli):
    write("app/recorder.py", "WHO = 'mine'")
    write("app/replay.py", "WHO = 'mine too'")
    script = write(
        "app/main.py",
        """
        import os, sys
        os.environ["OMP_NUM_THREADS"] = "2"
        import recorder, replay, torch
        print(__name__, sys.argv, sys.path[0], recorder.WHO, replay.WHO, torch.get_num_threads(), torch.ones(2).sum())
        sys.exit(7)
        """,
    )
    plain = subprocess.run([sys.executable, script, "-o", "x"], capture_output=True, text=True)

    assert golden_cli("record", "-o", "r.h5", script, "-o", "x", status=7).stdout == plain.stdout
    assert ops_of("r.h5") == ["ones", "sum"]


@pytest.mark.parametrize("runner", [["pytest", "-q", "-k", "exp", "-p", "no:cacheprovider"], ["unittest", "-k", "exp"]])
def test_test_runners_record_as_modules(write, golden_cli, runner):
    write(
        "test_ops.py",
        """
        import torch, unittest
        class TestOps(unittest.TestCase):
            def test_exp(self): torch.ones(1).exp()
            def test_log(self): torch.ones(1).log()
        """,
    )
    golden_cli("record", "-o", "r.h5", "-m", *runner, status=0)

    with golden.open("r.h5") as recording:
        assert [case.call.name for case in recording] == ["ones", "exp"]
        assert all("test_exp" in case_id for case_id in recording.ids)


def test_compiled_scripted_and_loader_code_computes_the_same_and_is_reported(write, golden_cli):
    script = write(
        "main.py",
        """
        import torch
        from torch import nn

        class Noise(torch.utils.data.Dataset):
            def __len__(self): return 4
            def __getitem__(self, index): return torch.randn(3, 8).erfinv().nan_to_num()

        def broken_graph(x):
            y = x.sin() * nn.Parameter(torch.ones(1))
            torch._dynamo.graph_break()
            return y.cos().sum()

        def scripted(x): return x.tan()

        if hasattr(torch.jit, "script"):  # torch 2.16 has no TorchScript
            scripted = torch.jit.script(scripted)

        torch.manual_seed(0)
        layer = nn.TransformerEncoderLayer(8, 2, 8, batch_first=True).eval()
        compiled = torch.compile(layer, backend="eager", fullgraph=True)
        for batch in torch.utils.data.DataLoader(Noise(), batch_size=2, num_workers=2):
            torch.compile(torch.compile(broken_graph), backend="aot_eager")(batch.requires_grad_()).backward()
            with torch.no_grad():
                print(compiled(batch).tolist(), scripted(batch.grad).exp().tolist())
        """,
    )
    plain = subprocess.run([sys.executable, script], capture_output=True, text=True, check=True)
    recorded = golden_cli("record", "-o", "r.h5", "--draws", 2**16, script, status=0)

    assert recorded.stdout == plain.stdout
    assert {"exp", "erfinv", "compile"} <= set(ops_of("r.h5")) and "sin" not in ops_of("r.h5")
    unjudged = {"script/main.module/0"} if hasattr(torch.jit, "script") else set()
    if torch.__version__.startswith("2.5."):  # it makes the parameter inside the graph, with a backward that it hides
        unjudged.add("compile/main.broken_graph/0")
    failures = golden.replay("r.h5", policy="exact", keep=False, draws=2**16).failures
    assert {(result.id, result.verdict) for result in failures} == {(case_id, "skipped") for case_id in unjudged}


def test_spawned_and_forked_workers_each_write_a_file(write, golden_cli):
    script = write(
        "serve.py",
        """
        import multiprocessing, torch

        def work(name): return getattr(torch, name)(torch.ones(2)).tolist()

        if __name__ == "__main__":
            for method, name in (("spawn", "sin"), ("fork", "cos")):
                with multiprocessing.get_context(method).Pool(1) as pool:  # it ends its worker with SIGTERM
                    pool.apply(work, [name])
            torch.zeros(1)
        """,
    )
    golden_cli("record", "-o", "r.h5", script, status=0)

    assert [ops_of(name) for name in ("r.h5", "r.process0.h5", "r.process1.h5")] == [
        ["zeros"],
        ["ones", "sin"],
        ["ones", "cos"],
    ]
    assert golden.diff("r.h5", "r.h5").counts["identical"] == 5


DDP = """
    import os, torch, torch.distributed as dist
    dist.init_process_group("gloo")
    torch.manual_seed(0)
    layer = torch.nn.Linear(2, 2, device="meta").to_empty(device="cpu")
    for parameter in layer.parameters():
        parameter.data.fill_(0.5)
    net = torch.nn.parallel.DistributedDataParallel(layer)
    loss = net(torch.full((1, 2), dist.get_rank() + 1.0)).tanh().sum()
    loss.backward()
    dist.all_reduce(loss.detach())
    dist.barrier()
    os._exit(0)  # on a busy machine, gloo's threads can abort a Python that is shutting down
"""
TORCHRUN = [
    "-m",
    "torch.distributed.run",
    "--nproc-per-node=2",
    "--rdzv-backend=c10d",
    "--rdzv-endpoint=127.0.0.1:0",
    "--local-addr=127.0.0.1",
]


def test_ranks_record_as_a_set_from_either_side_of_torchrun(write, golden_cli, monkeypatch, tmp_path):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    script = write("ddp.py", DDP)
    golden_cli("record", "-o", "outer.h5", *TORCHRUN, script, status=0)
    subprocess.run([sys.executable, *TORCHRUN, "-m", "golden", "record", "-o", "inner.h5", script], check=True)
    report = golden.replay("outer.h5", output="new.h5")

    assert (
        report.ok
        and golden.diff("outer.h5", "inner.h5").ok
        and golden.diff("outer.h5", "new.h5").counts == report.counts
    )
    collectives = [result.verdict for result in report.results if "all_reduce" in result.op]
    # An older torch shows no collective to a function mode.
    is_visible = "handle_torch_function" in inspect.getsource(torch.distributed.all_reduce)
    assert collectives == (["skipped", "skipped"] if is_visible else [])
    assert sum(result.op == "torch.nn.functional.linear" for result in report.results) == 2
    (tmp_path / "inner.rank1.h5").replace(tmp_path / "new.rank1.h5")
    assert "another run" in golden_cli("diff", "outer.h5", "new.h5", status=2).stderr
    (tmp_path / "outer.rank1.h5").unlink()
    assert "outer.rank1.h5" in golden_cli("diff", "outer.h5", "inner.h5", status=2).stderr


def test_custom_ops_replay_once_their_module_is_imported(write, golden_cli):
    write(
        "kernels.py",
        """
        import golden, os, torch

        @torch.library.custom_op("mylib::select", mutates_args=())
        def select(x: torch.Tensor) -> torch.Tensor:
            return x * 2

        @golden.op(reference=lambda x, scale: torch.sigmoid(x) * x * scale)
        def swish(x, scale):
            return x / (1 + torch.exp(-x)) * scale * float(os.environ.get("GAIN", 1))
        """,
    )
    script = write(
        "main.py",
        """
        import torch, kernels
        kernels.select(torch.arange(2.0**19))
        kernels.swish(torch.linspace(-3, 3, 50, requires_grad=True), scale=2).sum().backward()
        """,
    )
    golden_cli("record", "-o", "r.h5", script, status=0)
    with golden.open("r.h5") as recording:
        assert "grad.0.0" in recording["kernels.swish/main.module/0"].outcome.expected
        assert "exp" not in ops_of("r.h5")

    assert golden.replay("r.h5", imports="kernels", policy="exact").ok
    without = golden.replay("r.h5", keep=False).failures
    assert len(without) == 2 and all(result.verdict == "error" and "--import" in result.reason for result in without)

    # A kernel that is wrong from the start never passes, though it agrees with its own recording.
    assert "reference" in golden_cli("record", "-o", "off.h5", script, env={"GAIN": "1.001"}, status=1).stderr
    assert [result.op for result in golden.diff("off.h5", "off.h5").failures] == ["kernels.swish"]


def test_a_worker_that_is_terminated_while_it_leaves_still_finishes(write, golden_cli):
    script = write(
        "leave.py",
        """
        import os, signal, torch
        if os.fork() == 0:
            torch.rand(2)  # its fingerprint is drawn on the way out, which takes a while
            signal.signal(signal.SIGALRM, lambda *_: os.kill(os.getpid(), signal.SIGTERM))
            signal.setitimer(signal.ITIMER_REAL, 0.01)
            os._exit(0)
        os.wait()
        """,
    )
    golden_cli("record", "-o", "r.h5", script, status=0)

    with golden.open("r.h5") as recording:
        assert recording.case(0).outcome.fingerprint


@pytest.mark.parametrize("child", ["train_inductor.py", "golden_replay/check.py"])
def test_a_child_is_recorded_whatever_its_name(write, golden_cli, child):
    write(child, "import torch; torch.zeros(2)")
    write("main.py", f"import subprocess, sys, torch; torch.ones(2); subprocess.run([sys.executable, {child!r}])")

    golden_cli("record", "-o", "r.h5", "main.py", status=0)

    assert ops_of("r.process0.h5") == ["zeros"]


def test_an_unexpected_error_in_capture_makes_the_recording_incomplete(write, golden_cli):
    write(
        "main.py",
        """
        import torch
        total = torch.ones(3, requires_grad=True).tanh().sum()
        import golden_replay.compat
        golden_replay.compat.backward_pass_id = None
        total.backward()
        """,
    )

    assert "capture failed" in golden_cli("record", "-o", "r.h5", "main.py", status=1).stderr
    assert "is incomplete" in golden_cli("replay", "r.h5", status=1).stdout


def test_a_torch_that_lacks_a_private_name_is_refused_before_the_program_runs(write, golden_cli):
    write("site/sitecustomize.py", LOSES_A_PRIVATE_NAME)
    script = write("main.py", "import torch; print(torch.ones(1))")
    done = golden_cli("record", "-o", "r.h5", script, env={"PYTHONPATH": "site"}, status=2)

    assert "golden needs torch._C._current_graph_task_id" in done.stderr and not done.stdout


def test_seeds_and_imports_wait_for_the_program_to_import_torch(write, golden_cli):
    write("lib/extra.py", "import torch; torch.EXTRA = True")
    script = write(
        "main.py",
        """
        import os, random, sys
        early = {"torch", "numpy"} & sys.modules.keys()
        first = random.random()
        random.seed(1)
        os.chdir("lib")
        import numpy, torch
        torch.ones(1)
        print(early, first == random.Random(7).random(), random.getstate() == random.Random(1).getstate())
        print(numpy.random.rand() == numpy.random.RandomState(7).rand(), torch.initial_seed(), torch.EXTRA)
        print(sys.path[0] == os.path.dirname(os.getcwd()))
        """,
    )
    done = golden_cli("record", "-o", "r.h5", "--seed", 7, "--import", "lib/extra.py", script, status=0)

    assert done.stdout.split() == ["set()", "True", "True", "True", "7", "True", "True"]


def test_a_child_that_ends_soon_after_the_program_is_recorded(write, golden_cli):
    write("child.py", "import torch; torch.zeros(2); print('done')")
    write("main.py", "import subprocess, sys, torch; subprocess.Popen([sys.executable, 'child.py']); torch.ones(2)")

    assert golden_cli("record", "-o", "r.h5", "main.py", status=0).stdout == "done\n"
    assert ops_of("r.process0.h5") == ["zeros"]


def test_a_child_that_stays_is_a_skipped_case_and_runs_on(write, monkeypatch, tmp_path):
    monkeypatch.setattr("golden_recorder.program.supervisor._WAIT_FOR_CHILDREN", 0)
    os.mkfifo("go")
    os.mkfifo("said")
    script = write(
        "main.py",
        """
        import os, sys, torch
        torch.ones(1)
        ready, tell = os.pipe()
        if os.fork() == 0:
            torch.zeros(1)
            os.write(tell, b".")
            open("go").read()
            sys.stdout = sys.stderr = open("said", "w")
            print(torch.rand(2).numel())
        else:
            os.read(ready, 1)
        """,
    )
    golden.record_program("r.h5", [script])
    (tmp_path / "go").write_text("")

    assert (tmp_path / "said").read_text() == "2\n"
    with golden.open("r.process0.h5") as child:
        assert not child.header.incomplete and [bool(case.outcome.skipped) for case in child] == [False, True]


def test_capture_ends_before_a_backend_shuts_its_device_down(write, golden_cli):
    write("torch_xla.py", "import atexit, os, torch; atexit.register(lambda: os.kill(os.getpid(), 9))")
    script = write("main.py", "import torch_xla, torch; torch.rand(2)")
    golden_cli("record", "-o", "r.h5", "--draws", 2**16, script, status=137)

    with golden.open("r.h5") as recording:
        assert recording.case(0).outcome.fingerprint


def test_ids_are_the_same_whoever_records(write, golden_cli):
    golden_cli("record", "-o", "r.h5", write("bert.py", "import torch; torch.ones(1)"), env={"LOGNAME": "bert"})

    with golden.open("r.h5") as recording:
        assert recording.ids == ["ones/bert.module/0"]


def test_a_child_that_fails_after_its_calls_has_its_own_status_and_fails_a_diff(write, golden_cli):
    script = write(
        "main.py",
        """
        import multiprocessing, os, sys, torch

        def work(end):
            torch.ones(1)
            if os.environ.get("CRASH"):
                sys.stderr = open(os.devnull, "w")
                end()

        torch.zeros(1)
        child = multiprocessing.get_context("fork").Process(target=work, args=[lambda: 1 / 0])
        child.start()
        child.join()
        for end in (lambda: sys.exit(3), lambda: 1 / 0, lambda: None):
            if os.fork() == 0:
                work(end)
                break
            os.wait()
        """,
    )
    golden_cli("record", "-o", "good.h5", script, status=0)
    golden_cli("record", "-o", "bad.h5", script, env={"CRASH": "1"}, status=0)

    statuses = []
    for member in ("", ".process0", ".process1", ".process2", ".process3"):
        with golden.open(f"bad{member}.h5") as recording:
            statuses.append(recording.header.status)
    assert statuses == [0, 1, 3, 1, 0]
    assert "3 in bad.process1.h5" in " ".join(golden.diff("good.h5", "bad.h5").problems)

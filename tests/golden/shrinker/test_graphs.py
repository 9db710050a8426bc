import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

import golden
from golden.api.shrink import workers_for, write_result
from golden.model.graphs import all_nodes
from golden.model.records import Call, Compiler, Graph, Input, Node, Ref
from golden.options import Setup
from golden.shrinker.shrink import shrink_case

pytestmark = pytest.mark.slow

HERE = Path(__file__).parent
WRONG = Setup("cpu", imports=(str(HERE / "wrong_backend.py"),), backend="wrong")
FUNCTIONS = ("forward_fault", "gradient_fault", "inside_parts")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """It holds the program's recording, and a shrunk one under the name of each compiled function."""
    folder = tmp_path_factory.mktemp("graphs")
    with golden.record(folder / "program.h5", ops="compile"):
        runpy.run_path(str(HERE / "compiled_program.py"))
    with golden.open(folder / "program.h5") as recording, workers_for(recording, WRONG) as workers:
        for name, case in zip(FUNCTIONS, recording, strict=True):
            write_result(shrink_case(recording, case, workers, 200), folder / f"{name}.h5", WRONG, "cpu")
    return folder


def shrunk(folder, name):
    with golden.open(folder / f"{name}.h5") as small:
        return small.case(0)


def ops_of(case):
    return [node.op.rpartition(".")[2] for node in all_nodes(case.call.graph)]


def test_only_the_nodes_at_fault_are_left_with_nothing_of_the_program(folder):
    case = shrunk(folder, "forward_fault")

    assert ops_of(case) == ["abs", "neg"] and {tensor.size for tensor in case.call.tensors} == {1}
    assert "program" not in repr(case) and "fault" not in repr(case).replace("default", "")


def test_a_wrong_gradient_keeps_its_backward_pass(folder):
    case = shrunk(folder, "gradient_fault")

    assert ops_of(case) == ["exp"] and len(case.call.backward) == 1


def test_a_fault_inside_a_custom_function_comes_out_of_it(folder):
    case = shrunk(folder, "inside_parts")

    assert ops_of(case) == ["abs", "neg"] and not case.call.backward


def test_a_script_holds_a_graph_as_a_function_and_tells_the_wrong_backend_from_a_right_one(folder, monkeypatch):
    with golden.open(folder / "program.h5") as recording:
        scripts = [golden.repro(recording.path, case, folder=folder) for case in recording.ids]
    scripts += [golden.repro(folder / f"{name}.h5", "compile/shrunk", folder=folder) for name in FUNCTIONS]
    runpy.run_path(*WRONG.imports)

    def status(script, *options):
        monkeypatch.setattr(sys, "argv", [str(script), *options])
        with pytest.raises(SystemExit) as ending:
            runpy.run_path(str(script), run_name="__main__")
        return ending.value.code

    assert [[status(script, "--backend", backend) for backend in ("aot_eager", "wrong")] for script in scripts] == [
        [0, 1]
    ] * 6
    assert "def graph(x0):\n    x1 = x0.exp()\n    return (x1,)\n" in scripts[4].read_text()
    assert status(scripts[4]) == 2  # its answer was made eagerly, and it must be told the backend that failed
    monkeypatch.setenv("TORCHDYNAMO_DISABLE", "1")
    assert status(scripts[4], "--backend", "wrong") == 2


def test_a_script_runs_no_graph_that_calls_anything_but_ops(forge, monkeypatch, capsys):
    nodes = Node("torch.Tensor.numpy", (Ref(0),)), Node("torch.Tensor.dump", (Ref(1), "written.txt"))
    call = Call("torch.compile", (Ref(0),), graph=Graph((Input(),), nodes, (Ref(0),)), compiler=Compiler("eager"))
    x = np.ones(2, np.float32)
    script = golden.repro(forge("old.h5", {"a": (call, x, x)}), "a")
    monkeypatch.setattr(sys, "argv", [str(script)])

    with pytest.raises(SystemExit, match="2"):
        runpy.run_path(str(script), run_name="__main__")

    assert "which is no op" in capsys.readouterr().err and not Path("written.txt").exists()

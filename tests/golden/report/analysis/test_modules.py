import torch

import golden
from golden.report.analysis.modules import module_tree


def test_a_recorded_program_gives_each_module_its_calls_and_its_steps(tmp_path):
    net, x = torch.nn.Sequential(torch.nn.Tanh(), torch.nn.Sigmoid()), torch.ones(3, requires_grad=True)
    with golden.record(tmp_path / "a.h5", ops=["tanh", "sigmoid"], steps=[0, (2, 3)]):
        for step in range(4):
            y = net(x)
            if step:
                y.sum().backward()
            golden.step()

    tree = module_tree(golden.diff(tmp_path / "a.h5", tmp_path / "a.h5").results)

    assert [(each.path, each.forward.cases, each.backward.cases, each.steps_text) for each in tree] == [
        ("Sequential", 6, 4, "0, 2–3"),
        ("Sequential.0", 3, 2, "0, 2–3"),
        ("Sequential.1", 3, 2, "0, 2–3"),
    ]

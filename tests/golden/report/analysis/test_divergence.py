import pytest
import torch

import golden


@golden.op(name="divergence.layer")
def layer(x, output_factor, gradient_factor):
    return x.detach() * output_factor + (x - x.detach()) * gradient_factor


def train(path, faults):
    """Three layers for two steps. `faults` has the factors of a layer's output and gradient, by step and layer."""
    weight = torch.linspace(1, 2, 8, requires_grad=True)
    with golden.record(path, force=True):
        for step in range(2):
            x = weight
            for index in range(3):
                x = layer(x.sin(), *faults.get((step, index), (1, 1)))
                x.size()  # a call that is no case
            x.pow(4).sum().backward()
            with torch.no_grad():
                weight.sub_(weight.grad, alpha=0.1)


@pytest.mark.parametrize(
    ("faults", "call"),
    [
        ({(0, 1): (1.01, 1)}, 1),  # the earlier layers' gradients follow from it
        ({(0, 1): (1, 1.01)}, 1),  # so do the update and the whole second step
        ({(0, 0): (1, 1.01), (0, 2): (1, 1.01)}, 2),
        ({(0, 0): (1, 9), (0, 2): (1.01, 1)}, 2),
        ({(0, 0): (1.01, 9), (0, 2): (1.01, 1)}, 0),  # its gradient is worse, and its output came first
        ({(0, 0): (1, 1.01), (1, 1): (9, 1)}, 0),
        ({(1, 1): (1, 1.01)}, 4),
    ],
)
def test_the_first_divergence_follows_the_order_of_running(tmp_path, faults, call):
    train(tmp_path / "a.h5", {})
    train(tmp_path / "b.h5", faults)

    report = golden.diff(tmp_path / "a.h5", tmp_path / "b.h5")

    assert report.first_divergence.id == [result.id for result in report.results if "layer" in result.op][call]

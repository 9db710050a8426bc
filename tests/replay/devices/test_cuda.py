"""These need a GPU."""

import subprocess
import sys

import pytest
import torch

import golden

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")

TRAINING = """
import torch
from torch import nn

torch.manual_seed(0)
torch.backends.cudnn.deterministic = True
stem = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(inplace=True), nn.Dropout2d(0.1)).cuda()
memory = nn.LSTM(8, 8, 2, dropout=0.2, batch_first=True).cuda()
optimizer = torch.optim.AdamW([*stem.parameters(), *memory.parameters()])
for _ in range(2):
    optimizer.zero_grad()
    with torch.autocast("cuda", torch.float16):
        features = stem(torch.randn(4, 3, 6, 6).pin_memory().to("cuda", non_blocking=True))
    heads = features.flatten(2).reshape(4, 8, 2, 8).transpose(1, 2)
    attended = nn.functional.scaled_dot_product_attention(heads, heads.sin(), heads.cos(), dropout_p=0.1)
    memory(attended.transpose(1, 2).flatten(1, 2).float())[0].square().mean().backward()
    optimizer.step()
print([weight.sum().item() for weight in memory.parameters()], torch.cuda.get_rng_state().tolist())
"""

GRAPH = """
import torch

x, graph = torch.zeros(8, device="cuda"), torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    y = x.exp() + torch.ones(8, device="cuda")
x.fill_(1)
graph.replay()
print(y.tolist())
"""

RACING = """
import torch
from golden.suite import call, uniform, values

def cases():
    for size in range(3, 23):
        image = uniform((2, 3, size, 4), torch.float16, grad=True)
        yield call(torch.nn.functional.interpolate, image, scale_factor=1.7, mode="bilinear")
    yield call(torch.multinomial, uniform(70001, low=0), 70001, True).draws(1 << 18)
    yield call(torch.multinomial, values([1.0, -1.0]), 2, True).raises()
    yield call(torch.exp, uniform(8))
"""


@pytest.mark.parametrize(("program", "skipped"), [(TRAINING, 0), (GRAPH, 3)], ids=["training", "graph"])
def test_a_program_runs_unchanged_and_replays_here_and_on_the_cpu(golden_cli, write, program, skipped):
    alone = subprocess.check_output([sys.executable, write("program.py", program)], text=True)

    assert golden_cli("record", "-o", "program.h5", "program.py", status=0).stdout == alone
    for device in ("cuda", "cpu"):
        report = golden.replay("program.h5", device=device)
        assert len(report.failures) == report.counts["skipped"] == skipped and not report.problems, str(report)


def test_racing_kernels_and_a_device_assertion_make_a_golden_that_passes(write):
    report = golden.replay(golden.record_suite("racing.h5", write("racing.py", RACING), device="cuda"))

    assert report.ok, str(report)
    assert [result.verdict for result in report.results[-2:]] == ["skipped", "identical"]

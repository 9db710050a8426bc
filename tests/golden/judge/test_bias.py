import torch

from golden.judge.accuracy import far_from_float64
from golden.judge.case import judge
from golden.judge.result import Result
from golden.judge.tensor import side_of
from golden.model.records import Header
from golden.report.analysis.bias import bias_rankings
from golden.report.model import ComparedFile, Report
from golden.suite import bell, call, uniform


def report_of(bench, kernels):
    results = []
    for (op, module), kernel in kernels.items():
        recorded = bench.record(call(op, bell(4000, "float32")))
        finding = judge(recorded, bench.replay(recorded, kernel))
        results.append(Result(module, recorded.call.op, finding, module=module))
    side = ComparedFile("a.h5", Header("program"))
    return Report(side, side, results, "tolerant")


def test_steady_changes_are_ranked_and_noise_is_not(bench):
    def toward(op, goal, times=1):
        def kernel(x):
            y = op(x)
            for _ in range(times):
                y = torch.nextafter(y, goal(y))
            return y

        return kernel

    coin = torch.randn(4000, generator=torch.Generator().manual_seed(0)).sign() * 100
    kernels = {
        (torch.exp, "head"): toward(torch.exp, lambda y: y + 1),
        (torch.sin, "stem"): toward(torch.sin, torch.zeros_like, 3),
        (torch.tanh, "neck"): toward(torch.tanh, lambda y: coin, 2),
    }

    steady, errors = bias_rankings(report_of(bench, kernels)).values()

    assert [line.split()[1:] for line in steady] == [
        ["toward", "zero", "torch.sin"],
        ["up", "torch.exp"],
        ["toward", "zero", "module", "stem"],
        ["up", "module", "head"],
    ]
    assert [line.split()[-1] for line in errors] == ["torch.sin", "torch.tanh", "torch.exp", "stem", "neck", "head"]


def test_a_golden_that_is_far_from_float64_is_named(bench):
    def remark(kernel):
        run = bench.record(call(torch.exp, uniform(50)), kernel)
        run.source.header = Header("suite")
        return far_from_float64(side_of(run.source, run.source.case(0)))

    assert remark(None) is None
    assert "times its tolerance away from float64" in remark(lambda x: x.half().exp().float())
    assert "NaN or inf" in remark(lambda x: x.exp() / 0)

"""A user's function against its reference function. This holds for each recording by itself."""

import dataclasses

from msgspec.structs import replace

from golden.judge.case import judge
from golden.judge.finding import Finding
from golden.judge.tensor import Side
from golden.model.records import Environment, Verdict


def off_its_reference(run: Side) -> Finding | None:
    if not run.outcome.expected:
        return None
    outcome = replace(run.outcome, tensors=run.outcome.expected, reruns=())
    reference = dataclasses.replace(run, outcome=outcome, environment=Environment("reference", "reference"))
    finding = judge(reference, run, 0, False)
    if finding.verdict is not Verdict.DIFFERENT:
        return None
    return replace(finding, reason=f"against its reference function, {finding.reason}")

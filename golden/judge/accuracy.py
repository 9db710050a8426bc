"""One recording against what is right by itself: a user's reference function, or float64."""

import math
from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from golden.judge.case import judge
from golden.judge.finding import Finding
from golden.judge.numerics.blocks import TensorPair, distance_from
from golden.judge.tensor import Side, pair_of
from golden.model.records import Environment, Verdict
from golden.model.text import label_text
from golden.ops.lookup import spec_of

_FAR = 4  # tolerances


def off_its_reference(run: Side) -> Finding | None:
    if not run.outcome.expected:
        return None
    outcome = replace(run.outcome, tensors=run.outcome.expected, reruns=())
    reference = replace(run, outcome=outcome, environment=Environment("reference", "reference"))
    finding = judge(reference, run)
    if finding.verdict is not Verdict.DIFFERENT:
        return None
    return replace(finding, reason=f"against its reference function, {finding.reason}")


def far_from_float64(run: Side) -> str | None:
    """Where a recorded result is far beyond its tolerance from float64, so that nobody enshrines a bug unawares."""
    ambiguity = spec_of(run.call).ambiguity
    found = []
    for label in run.outcome.references.keys() & run.outcome.tensors.keys():
        if ambiguity and (label.is_gradient or label.number in ambiguity.outputs):
            continue  # float64 may have given another valid answer
        pair = pair_of(run, run, label)
        if pair.reference and pair.tolerance.dtype.eps and (ratio := max(_ratios(pair), default=0)) > _FAR:
            found.append((ratio, label))
    if not found:
        return None
    ratio, label = max(found)
    what = label_text(label, list(run.outcome.tensors))
    if math.isinf(ratio):
        return f"{what} does not match float64 in NaN or inf"
    return f"{what} is {ratio:.3g} times its tolerance away from float64"


def _ratios(pair: TensorPair) -> Iterator[float]:
    for block in pair.blocks():
        assert block.exact is not None
        with np.errstate(all="ignore"):
            distance = distance_from(block.recorded, block.exact, pair.tolerance.dtype.largest)
            yield float(np.where(distance > 0, distance / block.allowed, 0).max())

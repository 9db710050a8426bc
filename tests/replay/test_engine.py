import pytest
import torch
import torch.nn.functional as F

import golden


@pytest.mark.parametrize(
    ("draw", "fingerprints"),
    [
        (lambda x: torch.normal(torch.zeros(64), x), 2),
        (lambda x: torch.bernoulli(x), 2),
        (lambda x: F.dropout(x, 0.5), 1),
        (lambda x: x.normal_(), 1),
        (lambda x: torch.rand_like(x), 1),
    ],
    ids=["normal", "bernoulli", "dropout", "normal_", "rand_like"],
)
def test_random_calls_share_a_fingerprint_only_where_they_share_a_distribution(tmp_path, draw, fingerprints):
    inputs = [torch.full((64,), value) for value in (0.9, 0.2, 0.9, 0.2)]
    with golden.record(tmp_path / "r.h5", draws=1 << 14):
        for x in inputs:
            draw(x)

    with golden.open(tmp_path / "r.h5") as recording:
        drawn = [case.outcome.fingerprint for case in recording if case.call.random]
    assert (len(drawn), len(set(drawn))) == (4, fingerprints)

import pytest
import torch

import golden


@pytest.mark.skipif(not hasattr(torch, "foreach"), reason="this torch has no torch.foreach")
def test_the_public_foreach_functions_are_recorded_as_the_ops_that_every_release_has(tmp_path):
    tensors = [torch.ones(2), torch.ones(3)]
    with golden.record(tmp_path / "r.h5"):
        torch.foreach.mul_(torch.foreach.add(tensors, tensors, alpha=2), 5)

    with golden.open(tmp_path / "r.h5") as recording:
        assert [case.call.op for case in recording] == ["torch._foreach_add", "torch._foreach_mul_"]
        assert all("torch.foreach.mul_(" in case.call.code for case in recording)
        assert [recording.array(tensor)[0] for tensor in recording.case(1).outcome.tensors.values()][:2] == [15, 15]

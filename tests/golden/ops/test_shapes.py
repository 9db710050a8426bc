import pytest

from golden.model.records import Call, Group, Ref, Tensor
from golden.ops.shapes import sizes_agree

ATTENTION = "torch.nn.functional.scaled_dot_product_attention"


@pytest.mark.parametrize(
    ("op", "shapes", "agree"),
    [
        (ATTENTION, [(1, 3, 8), (1, 5, 8), (1, 5, 2)], True),
        (ATTENTION, [(1, 3, 8), (1, 5, 8), (1, 1, 8)], False),
        ("torch.native_batch_norm", [(4, 2, 3), (2,), (2,)], True),
        ("torch.native_batch_norm", [(4, 2, 3), (2,), (1,)], False),
        ("torch._fused_adam_", [(4,), (4,), ()], True),
        ("torch._fused_adam_", [(4,), (1,), ()], False),
        ("torch.add", [(4,), (1,)], True),
    ],
)
def test_sizes_that_a_kernel_takes_unchecked_must_agree(op, shapes, agree):
    args = (Group("list", (Ref(index),)) if "fused" in op else Ref(index) for index in range(len(shapes)))

    assert sizes_agree(Call(op, tuple(args), tensors=tuple(Tensor("float32", shape) for shape in shapes))) is agree

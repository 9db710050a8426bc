from collections.abc import Sequence

from torch import Tensor
from torch.autograd.graph import _engine_run_backward


def differentiate(
    outputs: Sequence[Tensor], cotangents: Sequence[Tensor], inputs: Sequence[Tensor]
) -> Sequence[Tensor | None]:
    """`torch.autograd.grad`, without the 0.4 s in which that imports sympy to compare two shapes.

    The graph stays, and an input that the outputs do not depend on gets None.
    """
    return _engine_run_backward(
        tuple(outputs),
        tuple(cotangents),
        keep_graph=True,
        create_graph=False,
        inputs=tuple(inputs),
        allow_unreachable=True,
        accumulate_grad=False,
    )

"""What an op's row means for the draws of a call."""

from golden.model.records import Call, Tensor
from golden.ops.lookup import spec_of, written_tensors
from golden.ops.spec import Access


def distribution_parameters(call: Call) -> list[Tensor]:
    """The tensors whose values choose the distribution that a random call draws from.

    A mask is the same whatever it is laid over, and another case judges the arithmetic of a layer or a graph.
    """
    spec = spec_of(call)
    if spec.dropout or call.graph:
        return []
    unread = written_tensors(call)
    if spec.access is Access.SHAPE_ONLY or (spec.sampling and spec.sampling.neutral is not None):
        unread.add(0)
    return [tensor for index, tensor in enumerate(call.tensors) if index not in unread]

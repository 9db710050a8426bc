import pytest
import torch

from golden.model.records import Call
from golden.store.memory import MemoryStore
from golden_replay.bridge.observe import observe
from golden_replay.bridge.snapshot import describe_arguments

OUTPUTS = {
    "itself": lambda x: x,
    "flat": lambda x: x.view(-1),
    "other dtype": lambda x: x.view(torch.uint8),
    "transposed": lambda x: x.t(),
    "first row": lambda x: x[0],
    "conjugate": lambda x: x.conj(),
    "copy": torch.clone,
}


@pytest.mark.parametrize("is_written", [False, True])
@pytest.mark.parametrize("output", OUTPUTS)
def test_an_argument_counts_as_changed_only_where_it_was_written_whatever_view_of_it_comes_back(output, is_written):
    argument, store = torch.arange(6.0).view(2, 3) * 1j, MemoryStore()
    call = Call("mine", tensors=describe_arguments([argument], store))
    result = OUTPUTS[output](argument)
    if is_written:
        argument[-1, -1] = 9

    outcome, _ = observe(call, result, [argument], store)

    assert ("arg.0" in outcome.tensors) == is_written

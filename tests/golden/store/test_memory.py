import numpy as np

import golden
from golden.model.records import Call, Case, Header, Tensor
from golden.store.memory import MemoryStore
from golden.store.writer import write


def test_a_store_in_memory_reads_while_it_is_written_and_seals_like_a_journal(tmp_path):
    first = MemoryStore()
    second, values = MemoryStore(fallback=first), [np.arange(size, dtype=np.float32) for size in (5, 3 << 19)]
    tensors = [
        Tensor("float32", x.shape, store.put(x.view(np.uint8)))
        for store, x in zip((first, second), values, strict=True)
    ]
    second.cases.append(Case("add/0", Call("torch.add", tensors=tuple(tensors))))

    write(tmp_path / "r.h5", Header("suite"), second, [second, first])

    with golden.open(tmp_path / "r.h5") as recording:
        for source in (second, recording):
            assert all(map(np.array_equal, map(source.array, source.case(0).call.tensors), values))

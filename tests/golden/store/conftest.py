import sys
from pathlib import Path

import numpy as np
import pytest

from golden.model.records import Call, Case, Environment, Header, Outcome, Ref, Tensor
from golden.store.journal import Journal, Journals
from golden.store.staging import Staging

HERE = Path(__file__).parent
sys.path.append(str(HERE.parents[2] / "benchmarks/robustness"))  # for `forge`


def _fill_journal(path, arrays):
    """One case for each array, which it takes and returns reversed. The journal is left open."""
    journal = Journal(path)
    environment = journal.add_environment(Environment("cpu", "a chip"))
    for number, array in enumerate(arrays):
        given, result = (
            Tensor(array.dtype.name, array.shape, journal.put(values.view(np.uint8)))
            for values in (array, array[::-1].copy())
        )
        outcome = Outcome(Ref(0), {"out.0": result}, environment=environment)
        journal.add(number, Case(f"flip/{number}", Call("torch.flipud", (Ref(0),), tensors=(given,)), outcome))
    return journal


@pytest.fixture
def fill_journal():
    return _fill_journal


@pytest.fixture
def save():
    def save(path, arrays, **header):
        with Staging(path) as staging:
            staging.begin(Header("program", **header))
            _fill_journal(staging.folder / "0.journal", arrays).end()
            with Journals(staging.journal_paths()) as journals:
                return staging.publish(staging.header(journals), journals, [journals])

    return save


@pytest.fixture
def small(tmp_path, save):
    """Two cases with pooled tensors, and one with tensors that are datasets."""
    return save(tmp_path / "small.h5", [np.arange(size, dtype=np.float32) for size in (6, 5, 1 << 18)])

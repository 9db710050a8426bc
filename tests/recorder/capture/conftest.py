import pytest

import golden


@pytest.fixture
def cases(tmp_path):
    """Records a function into r.h5, and gives its cases."""

    def record(program, **options):
        with golden.record(tmp_path / "r.h5", force=True, draws=2**16, **options):
            program()
        with golden.open(tmp_path / "r.h5") as recording:
            return list(recording)

    return record

import json
import re
import runpy
from pathlib import Path

import pytest

import golden
from golden.model import records
from golden.model.dtypes import DTYPES

FOLDER = Path(__file__).with_name("format1")
MANUAL = FOLDER.parents[3] / "docs/reference/format.md"
PINNED = json.loads((FOLDER / "pinned.json").read_text())
MAKE = runpy.run_path(str(FOLDER / "make.py"))


@pytest.mark.parametrize("name", PINNED["contents"])
def test_a_file_of_format_1_opens_whole(name):
    assert golden.verify(FOLDER / name) == []
    assert MAKE["contents"](FOLDER / name) == PINNED["contents"][name]


@pytest.mark.parametrize("pair", MAKE["PAIRS"])
def test_files_of_format_1_keep_their_verdicts(pair):
    assert MAKE["verdicts"](*pair) == PINNED["verdicts"][pair[0]]


def test_the_pinned_verdicts_include_every_verdict():
    found = {verdict for verdicts in PINNED["verdicts"].values() for verdict in verdicts.values()}

    assert found == {"identical", "equivalent", "different", "error", "missing", "new", "skipped"}


@pytest.mark.parametrize("name", ["program.h5", "suite.h5"])
def test_the_manual_reads_a_file_with_plain_h5py(name):
    manual = {}
    exec(re.search("```python\n(.*?)```", MANUAL.read_text(), re.DOTALL)[1], manual)
    with golden.open(FOLDER / name) as recording, manual["h5py"].File(FOLDER / name) as file:
        for case, plain in zip(recording, manual["cases"](file), strict=True):
            tensors = [*case.call.tensors, *case.outcome.tensors.values()]
            records = [*plain["call"].get("tensors", ()), *plain.get("outcome", {}).get("tensors", {}).values()]
            for tensor, record in zip(tensors, records, strict=True):
                if tensor.kept and not tensor.blank and DTYPES[tensor.dtype].native == tensor.dtype:
                    assert manual["array"](file, record).tobytes() == recording.array(tensor).tobytes()


def test_the_manual_describes_every_field():
    manual = MANUAL.read_text()
    kinds = [kind for kind in vars(records).values() if hasattr(kind, "__struct_fields__")]

    assert [field for kind in kinds for field in kind.__struct_fields__ if f"`{field}`" not in manual] == []

from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace

import golden
from golden.model.geometry import stored_layout
from golden.model.records import Call, Case, Environment, Header, Outcome, Raised, Ref, Tensor
from golden.store.journal import Journal, Journals
from golden.store.writer import write

HOSTILE = (
    '</script><img src=x onerror=alert(1)> &amp; ]]> {{ 7*7 }} """ \'; $(touch pwned) `x` ``` \\| '
    "@team [a](b) \x1b[31m\x07\r\n\t\u202e 算子"
)
SHOWN = (
    '</script><img src=x onerror=alert(1)> &amp; ]]> {{ 7*7 }} """ \'; $(touch pwned) `x` ``` \\| '
    "@team [a](b) \\x1b[31m\\x07\\r\\n\\t\\u202e 算子"
)


def tensor_of(journal, array):
    strides = None if array.flags.c_contiguous else tuple(step // array.itemsize for step in array.strides)
    order, sizes = stored_layout(array.shape, strides)
    stored = array.transpose(order)[(*map(slice, sizes), ...)]
    return Tensor(array.dtype.name, array.shape, journal.put(stored.tobytes()), strides=strides)


def outcome_of(journal, result):
    if isinstance(result, Outcome):
        return result
    if isinstance(result, tuple):
        return replace(outcome_of(journal, result[0]), fingerprint=journal.put(result[1]))
    arrays = result if isinstance(result, dict) else {"out.0": result}
    return Outcome(Ref(0), {label: tensor_of(journal, array) for label, array in arrays.items()})


def write_recording(path, cases, kind="suite", facts=None, hardware="chip", **header):
    """Each case is `(op or Call, input, result)`.

    A result is an array, arrays by label, an array with its fingerprint, or an `Outcome`.
    """
    path = Path(path)
    journal = Journal(path.with_suffix(".journal"))
    environment = journal.add_environment(Environment("cpu", hardware, facts or {"torch": "2.5"}))
    for number, (case_id, (call, x, result)) in enumerate(cases.items()):
        call = call if isinstance(call, Call) else Call(call, (Ref(0),), source=f"model.py:{number}", code="y = f(x)")
        outcome = outcome_of(journal, result)
        call = replace(call, tensors=(tensor_of(journal, x),))
        journal.add(number, Case(case_id, call, replace(outcome, environment=environment)))
    journal.end()
    journal.close()
    with Journals([path.with_suffix(".journal")]) as journals:
        write(path, Header(kind, environments=journals.environments, **header), journals, [journals])
    path.with_suffix(".journal").unlink()
    return str(path)


@pytest.fixture
def forge(tmp_path, monkeypatch):
    """Writes recordings of given arrays into an empty current folder, without torch."""
    monkeypatch.chdir(tmp_path)
    return write_recording


@pytest.fixture
def diff(forge):
    """The report on cases given as `(op, input, recorded, replayed)`."""

    def diff(cases, kind="suite", **options):
        old = forge("old.h5", {name: (op, x, a) for name, (op, x, a, _) in cases.items() if a is not None}, kind)
        new = forge("new.h5", {name: (op, x, b) for name, (op, x, _, b) in cases.items() if b is not None}, kind)
        return golden.diff(old, new, **options)

    return diff


@pytest.fixture
def mixed(diff):
    """One case of each verdict, with a second `different` one, and every report file."""
    x = np.linspace(1, 2, 12, dtype=np.float32)
    cases = {
        "exp/same": ("torch.exp", x, x, x),
        "exp/slightly": ("torch.exp", x, x, x * 1.01),
        "exp/far": ("torch.exp", x, x, x * 3),
        "cos/rounded": ("torch.cos", x, x, np.nextafter(x, 9 * x)),
        "sin/raises": ("torch.sin", x, x, Outcome(raised=Raised("RuntimeError", "broken"))),
        "tan/skipped": ("torch.tan", x, x, Outcome(skipped="no float32 here")),
        "abs/gone": ("torch.abs", x, x, None),
        "neg/added": ("torch.neg", x, None, x),
    }
    return diff(cases, policy="tolerant", json="r.json", junit="r.xml", markdown="r.md", html="r.html")


@pytest.fixture
def hostile(forge):
    """A report, with every file, in which each piece of text from a user is hostile."""
    x = np.linspace(1, 2, 12, dtype=np.float32)
    call = Call("torch.exp", (Ref(0),), source=HOSTILE, code=HOSTILE, module=HOSTILE)
    raised = Outcome(raised=Raised("RuntimeError", HOSTILE.replace("\n", "")))
    name = "-" + HOSTILE.replace("/", "")
    old = {HOSTILE: (call, x, np.exp(x)), "raises": (call, x, x), "op": (HOSTILE, x, x), "skip": (call, x, x)}
    new = {
        HOSTILE: (call, x, x),
        "raises": (call, x, raised),
        "op": (HOSTILE, x, -x),
        "skip": (call, x, Outcome(skipped=HOSTILE)),
    }
    forge(f"{name}.h5", old, "program", notes=(HOSTILE,))
    forge(f"{name}.new.h5", new, "program", facts={HOSTILE: HOSTILE})
    files = {"json": "r.json", "junit": "r.xml", "markdown": "r.md", "html": "r.html"}
    return golden.diff(f"{name}.h5", f"{name}.new.h5", **files), HOSTILE, SHOWN


@pytest.fixture(scope="session")
def drawn(tmp_path_factory, golden_cli):
    """A folder with good.h5, a recording of `samples/program.py`, and bad.h5, its replay under `samples/faults.py`."""
    folder, samples = tmp_path_factory.mktemp("drawn"), Path(__file__).parent / "samples"
    golden_cli("record", "-o", "good.h5", "--draws", 200_000, samples / "program.py", cwd=folder, status=0)
    faults = samples / "faults.py"
    golden_cli("replay", "good.h5", "-o", "bad.h5", "--draws", 200_000, "--import", faults, cwd=folder, status=1)
    return folder

"""torch's private names stay in one module."""

import ast
from pathlib import Path

import pytest
import torch

from golden.errors import GoldenError
from golden_replay import compat

ROOT = Path(__file__).parents[2]
# These stand in for torch's own internals, or borrow its tests.
EXEMPT = (
    "replay/compat.py",
    "replay/compat_compiler.py",
    "replay/emulator/",
    "replay/devices/npu/",
    "recorder/capture/patches.py",
    "recorder/suites/database.py",
)
NOT_TORCH = {"self", "cls", "os", "sys"}


def is_private(name):
    return name.startswith("_") and not name.startswith("__")


def private_names(source):
    """What it imports from torch's private modules, and the private attributes that it uses and does not define."""
    nodes = list(ast.walk(ast.parse(source)))
    own = {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    own.add("_replace")  # public in a named tuple
    attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
    own |= {node.attr for node in attributes if ast.unparse(node.value) in NOT_TORCH}
    found = [ast.unparse(node) for node in attributes if is_private(node.attr) and node.attr not in own]
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            paths = [(prefix + alias.name).split(".") for alias in node.names]
            found += [".".join(path) for path in paths if path[0] == "torch" and any(map(is_private, path))]
    return found


@pytest.mark.parametrize(
    "source", ["torch._C.f()", "x._base", "import torch.utils._device", "from torch.overrides import _pop_mode"]
)
def test_the_search_finds_each_spelling(source):
    assert private_names(source)


def test_no_other_module_uses_a_private_name():
    paths = [path.relative_to(ROOT) for folder in ("recorder", "replay") for path in (ROOT / folder).rglob("*.py")]
    searched = [path for path in paths if not path.as_posix().startswith(EXEMPT)]
    found = {str(path): names for path in searched if (names := private_names((ROOT / path).read_text()))}

    assert searched and found == {}


def test_this_torch_has_every_required_name():
    compat.require_all()


def test_a_name_that_is_gone_fails_where_it_is_called(monkeypatch):
    monkeypatch.setattr(compat, "_missing", [])
    gone = compat.required("_C._gone.too")

    with pytest.raises(GoldenError, match=rf"torch\._C\._gone\.too, which torch {torch.__version__[:3]}"):
        gone()

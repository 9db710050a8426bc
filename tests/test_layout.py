"""The rules of the layout that import-linter cannot see, checked on the syntax trees of the source."""

import ast
import graphlib
import inspect
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import pytest
import torch

from golden.model.dtypes import DTYPES
from golden.support.slow import LIBRARIES

ROOT = Path(__file__).parents[1]
PACKAGES = {"golden": "golden", "recorder": "golden_recorder", "replay": "golden_replay"}

# Where ops and cases are defined, an op's name may decide something.
HOMES_OF_OPS = ("golden.ops", "golden_replay.emulator", "golden_recorder.suites")

TRAITS = ("complex", "cpu", "cuda", "float", "int")  # methods of tensors, but far more often a type or a device

# A function may import torch, and one in a module without torch may import a module with it: that is torch's border.
# These are the rest of the two borders, each with what it may import late.
BORDERS = {
    "golden.cli": ["golden"],  # `--help` and a mistyped option answer at once
    "golden.plugin.session": ["golden.plugin"],  # pytest's command line, which loads the plugin in every project
    "golden_recorder.light.self_test": ["golden_recorder.light.fused"],  # only torch's GPU builds bring Triton
    "golden_replay.emulator": ["golden_replay.emulator"],  # its modules import parts that an older torch lacks
}


class Import(NamedTuple):
    target: str
    line: int
    is_late: bool  # inside a function
    is_for_types: bool  # under `if TYPE_CHECKING`


def is_within(module: str, packages) -> bool:
    return any(module == package or module.startswith(f"{package}.") for package in packages)


def parsed(sources: dict[str, str]) -> dict[str, ast.Module]:
    return {module: ast.parse(text) for module, text in sources.items()}


@pytest.fixture(scope="module")
def modules():
    sources = {}
    for folder, package in PACKAGES.items():
        for path in (ROOT / folder).rglob("*.py"):
            parts = path.relative_to(ROOT / folder).with_suffix("").parts
            sources[".".join([package, *parts]).removesuffix(".__init__")] = path.read_text(encoding="utf-8")
    assert {"golden.cli", "golden_recorder.capture", "golden_replay.engine"} <= sources.keys()
    return parsed(sources)


def imports(node: ast.AST, modules, *, is_late=False, is_for_types=False) -> Iterator[Import]:
    if isinstance(node, ast.Import):
        for alias in node.names:
            yield Import(alias.name, node.lineno, is_late, is_for_types)
    elif isinstance(node, ast.ImportFrom):
        for alias in node.names:
            submodule = f"{node.module}.{alias.name}"
            yield Import(submodule if submodule in modules else node.module, node.lineno, is_late, is_for_types)
    is_late = is_late or isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
    is_for_types = is_for_types or (isinstance(node, ast.If) and ast.unparse(node.test).endswith("TYPE_CHECKING"))
    for child in ast.iter_child_nodes(node):
        yield from imports(child, modules, is_late=is_late, is_for_types=is_for_types)


def loading_torch(modules) -> set[str]:
    """The modules that cannot be imported without importing torch."""
    at_once = {
        module: {found.target for found in imports(tree, modules) if not found.is_late and not found.is_for_types}
        for module, tree in modules.items()
    }
    loading = {"torch"}
    while more := {
        module
        for module, targets in at_once.items()
        if module not in loading and any(is_within(target, loading) for target in {module, *targets})
    }:
        loading |= more
    return loading - {"torch"}


def late_imports_off_the_borders(modules) -> list[str]:
    with_torch, wrong = loading_torch(modules), []
    for module, tree in modules.items():
        for found in imports(tree, modules):
            at_torchs_border = module not in with_torch and found.target in with_torch
            at_a_border = at_torchs_border or is_within(found.target, ["torch", *BORDERS.get(module, [])])
            if found.is_late and not at_a_border:
                wrong.append(f"{module}:{found.line} imports {found.target}")
    return sorted(set(wrong))


def cycle(modules) -> list[str]:
    """Some cycle of imports, counting those in functions and for types. The lazy names of `golden` are left out."""
    graph = {
        module: {found.target for found in imports(tree, modules) if found.target in modules}
        for module, tree in modules.items()
        if module != "golden"
    }
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return error.args[1]
    return []


def conditions(tree: ast.Module) -> Iterator[tuple[int, list[ast.AST]]]:
    """The line and the operands of each comparison, test of a string's ends, search by pattern and `match`."""
    for node in ast.walk(tree):
        match node:
            case ast.Compare(left=left, comparators=others):
                yield node.lineno, [left, *others]
            case ast.Call(func=ast.Attribute(attr="startswith" | "endswith" | "match" | "fullmatch" | "search")):
                yield node.lineno, [node.func.value, *node.args]
            case ast.Match(subject=subject, cases=cases):
                yield node.lineno, [subject, *(case.pattern for case in cases)]


def words_in(node: ast.AST, constants: dict[str, ast.AST]) -> Iterator[str]:
    """The words of the strings in an expression, and in the module's constants that it uses."""
    for part in ast.walk(node):
        if isinstance(part, ast.Constant) and isinstance(part.value, str):
            yield from part.value.replace("|", " ").split()
        elif isinstance(part, ast.Name) and part.id in constants:
            yield from words_in(constants[part.id], {})


def uses_an_ops_name(node: ast.AST) -> bool:
    """Whether code uses something like `case.call.op`, `call.name` or `base_name`."""
    return any(
        re.fullmatch(r"(.*\.)?(op|op_name|base_name|(call|spec|func\w*)\.(__)?name(__)?)", ast.unparse(part))
        for part in ast.walk(node)
        if isinstance(part, ast.Name | ast.Attribute)
    )


def may_be_an_ops_name(operand: ast.AST, module: ast.Module) -> bool:
    """A variable that is only called `name` counts in a module that takes the name of an op anywhere."""
    uses_name = any(isinstance(part, ast.Name) and part.id == "name" for part in ast.walk(operand))
    return uses_an_ops_name(module if uses_name else operand)


def is_op(word: str) -> bool:
    if word in DTYPES or word in TRAITS:
        return False
    name = re.sub(r"^(torch\.(.*\.)?|aten::|\.)", "", word)
    spaces = (torch, torch.Tensor, torch.nn.functional, torch.linalg)
    return any(inspect.isroutine(getattr(space, name, None)) for space in spaces)


def op_names_in_conditions(modules) -> list[str]:
    wrong = []
    for module, tree in modules.items():
        if is_within(module, HOMES_OF_OPS):
            continue
        constants = {
            ast.unparse(node.targets[0] if isinstance(node, ast.Assign) else node.target): node.value
            for node in tree.body
            if isinstance(node, ast.Assign | ast.AnnAssign) and node.value
        }
        for line, operands in conditions(tree):
            ops = [word for operand in operands for word in words_in(operand, constants) if is_op(word)]
            if ops and any(may_be_an_ops_name(operand, tree) for operand in operands):
                wrong.append(f"{module}:{line} tests for {ops[0]}")
    return wrong


def test_only_the_table_of_ops_tests_an_ops_name(modules):
    assert op_names_in_conditions(modules) == []


def test_functions_import_only_at_the_borders_of_torch_and_the_command_line(modules):
    assert late_imports_off_the_borders(modules) == []


def test_a_recorded_program_starts_before_any_slow_library_is_loaded():
    code = "import sys, golden.cli, golden.api.record; print(*sys.modules)"

    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()

    assert "golden.store.writer" in loaded and not set(loaded) & set(LIBRARIES.values())


def test_importing_any_part_of_golden_loads_no_torch(modules):
    assert [module for module in loading_torch(modules) if is_within(module, ["golden"])] == []


def test_no_modules_import_each_other(modules):
    assert cycle(modules) == []


@pytest.mark.parametrize(
    "source",
    [
        "if call.name == 'softmax': pass",
        "wide = call.op in ('torch.sum', 'torch.mean')",
        "if call.name.endswith(('batch_norm', 'instance_norm')): pass",
        "SORTS = frozenset('sort topk'.split())\nif base_name(call) not in SORTS: pass",
        "PRODUCTS = re.compile('matmul|bmm')\nif PRODUCTS.search(call.op): pass",
        "name = case.call.name\nif name != 'dropout': pass",
        "match call.name:\n    case 'lstm' | 'gru': pass",
    ],
)
def test_an_ops_name_is_found_in_any_kind_of_condition_outside_the_table(source):
    assert len(op_names_in_conditions(parsed({"golden.judge.case": source, "golden.ops.lookup": source}))) == 1


def test_a_word_that_only_spells_like_an_op_may_be_tested():
    assert op_names_in_conditions(parsed({"golden.judge.case": "if reduction == 'sum' or name == 'x': pass"})) == []


def test_a_late_import_is_found_unless_it_keeps_torch_out_or_is_at_a_listed_border():
    sources = {
        "golden.plain": "",
        "golden.heavy": "from torch import nn",
        "golden.user": "import golden.heavy\ndef f():\n    import golden.heavy",
        "golden.api": "def f():\n    from golden import user\n    from golden.plain import x\n    import h5py",
        "golden.cli": "def f():\n    from golden import plain",
    }

    assert loading_torch(parsed(sources)) == {"golden.heavy", "golden.user"}
    assert late_imports_off_the_borders(parsed(sources)) == [
        "golden.api:3 imports golden.plain",
        "golden.api:4 imports h5py",
        "golden.user:3 imports golden.heavy",
    ]


def test_a_cycle_is_found_even_where_a_function_hides_it():
    sources = {"golden.a": "from golden.a.b import x", "golden.a.b": "def f():\n    from golden.a import y"}

    assert set(cycle(parsed(sources))) == sources.keys()

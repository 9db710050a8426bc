"""The table of ops, held against torch's own schemas and OpInfo's aliases."""

import inspect
import re
from collections import Counter, defaultdict

import pytest
import torch

import golden
from golden.judge.answers.check import CHECKS
from golden.model.labels import Label
from golden.model.records import Call, Group, Ref, Tensor
from golden.ops import arithmetic
from golden.ops.lookup import UNKNOWN, may_draw, row_of, spec_of, written_tensors
from golden.ops.retarget import retarget
from golden.ops.spec import ARITHMETIC, SPELLINGS, Product, Rounding, View
from golden.ops.table import ROWS
from golden_replay import compat
from golden_replay.bridge import functions
from golden_replay.sampling.samplers.table import sampler_of

NAMES = [(name, row) for row in ROWS for name in re.split(r"[\s|]+", row.names.strip())]
ONLY_IN_LATER_RELEASES = {"matrix_sqrth", "linalg_polar"}
ONLY_WITH_TORCH_NPU = {
    "npu",
    "npu_format_cast",
    "npu_fusion_attention",
    "empty_with_format",
    "unsafe_empty_with_format",
    "empty_with_swapped_memory",
}


@pytest.fixture(scope="module")
def ops():
    """Every op that a file may name, with its schemas."""
    schemas = defaultdict(list)
    for schema in torch._C._jit_get_all_schemas():
        schemas[schema.name].append(schema)
    aten = [f"torch.ops.aten.{name[6:]}" for name in schemas if name.startswith("aten::")]
    known = [*functions._functions(), *filter(functions.is_known, aten), "torch.Tensor.pin_memory"]
    prefixes = {op: "linalg_" if op.startswith("torch.linalg.") else "" for op in known}
    return {op: schemas[f"aten::{prefix}{Call(op).name}"] for op, prefix in prefixes.items()}


def test_no_name_has_two_rows():
    assert [name for name, count in Counter(name for name, _ in NAMES).items() if count > 1] == []


@pytest.mark.skipif(torch.__version__ < "2.13", reason="the table also names ops that came with later releases")
def test_every_name_reaches_an_op_of_torch(ops):
    reached = defaultdict(set)
    for op in ops:
        reached[id(row_of(op))].add(Call(op).name)

    def is_used(name, row):
        pattern = name.removeprefix("functional.").removeprefix("linalg_").replace("*", ".*").replace("?", ".")
        return any(re.fullmatch(rf"(_*|_foreach_|_?linalg_|special_|fft_){pattern}_*", op) for op in reached[id(row)])

    assert [
        name
        for name, row in NAMES
        if name not in ONLY_WITH_TORCH_NPU | ONLY_IN_LATER_RELEASES and not is_used(name, row)
    ] == []


def test_an_alias_has_the_row_of_its_op():
    with compat.unfrozen_flags():  # or the import would freeze torch's flags for later tests
        from torch.testing._internal.common_methods_invocations import op_db

    def row(function):
        return row_of(functions.name_of(function) or "")

    pairs = [
        (info, alias)
        for info in op_db
        if functions.is_known(functions.name_of(info.op) or "")
        for alias in info.aliases
    ]
    differing = {
        (info.name, alias.name)
        for info, alias in pairs
        for field in (*ARITHMETIC, "sums", "view", "sampling")
        if getattr(row(info.op), field) != getattr(row(alias.op), field)
    }

    assert len(pairs) > 50 and differing == set()


def signatures(op, schemas):
    function = functions.resolve(op)
    if op.startswith("torch.nn.functional.") and inspect.isfunction(function):
        inner = inspect.getclosurevars(function).nonlocals.get("if_false", function)  # the max pools dispatch by a flag
        return [list(inspect.signature(inner).parameters)]
    return [[argument.name for argument in schema.arguments] for schema in schemas]


def test_parameters_are_where_torch_has_them(ops):
    own = {other: name for name, others in SPELLINGS.items() for other in others}
    wrong, checked = [], 0
    for op, schemas in ops.items():
        row = row_of(op)
        if not row.parameters or not schemas or "_foreach_" in op.replace("_foreach_addc", "") or op.endswith("item__"):
            continue
        found = [[own.get(name, name) for name in names] for names in signatures(op, schemas)]
        for parameters in (row.parameters, row.when and row.when.changes.get("parameters")):
            wanted = parameters.split()[1:] if parameters else []
            checked += bool(wanted)
            if not any(names[1 : 1 + len(wanted)] == wanted for names in found):
                wrong.append(op)

    assert checked > 100 and wrong == []


def test_views_are_those_that_the_schemas_mark(ops):
    def returns_alias(schema):
        return any(result.alias_info and not result.alias_info.is_write for result in schema.returns)

    aten = {op: schemas for op, schemas in ops.items() if op.startswith("torch.ops.aten.") and not op.endswith("_")}
    marked = {op for op, schemas in aten.items() if any(map(returns_alias, schemas))}

    assert [op for op in aten if row_of(op).view is View.ALWAYS and op not in marked] == []
    assert [op for op in marked if row_of(op).rounding is Rounding.EXACT and not row_of(op).view] == []


def test_elementwise_ops_are_those_that_torch_tags(ops):
    def is_tagged(op):
        packet = functions.resolve(op)
        return any(torch.Tag.pointwise in getattr(packet, overload).tags for overload in packet.overloads())

    rows = [row for row in ROWS if row.rounding in (Rounding.ONCE, Rounding.ELEMENTWISE)]
    first_names = [f"torch.ops.aten.{name.partition('|')[0]}" for row in rows for name in row.names.split()]
    untagged = {Call(op).name for op in first_names if op in ops and "_foreach_" not in op and not is_tagged(op)}

    assert untagged <= {"leaky_relu", "rsub"}  # older releases left these out


def test_every_key_names_a_function():
    assert {row.ambiguity.check for row in ROWS if row.ambiguity} - {None} == CHECKS.keys()
    assert all(sampler_of(Call(f"torch.{name}")) for name, row in NAMES if row.sampling)


@pytest.mark.parametrize("op", ["exp", "attention.squash", "kernels.flash_attention", "torch.ops.mine.cudnn_conv2d_"])
def test_a_users_op_gets_nothing_from_its_name(op):
    call = Call(op, (Ref(0),), tensors=(Tensor("float32", (2,), device="cuda"),))

    assert spec_of(call) is UNKNOWN and written_tensors(call) == set()
    assert retarget(call, "cuda", "npu").tensors[0].device == "npu"


def test_a_users_op_can_say_how_it_rounds(tmp_path):
    gram = golden.op(lambda x: x @ x.T, name="table.gram", rounds_like=torch.matmul)
    with golden.record(tmp_path / "r.h5", ops="gram"):
        gram(torch.ones(2, 3))

    with golden.open(tmp_path / "r.h5") as recording:
        assert spec_of(recording.case(0).call).product is Product.MATMUL
    with pytest.raises(golden.GoldenError, match="is not an op of torch"):
        golden.op(lambda x: x, name="table.other", rounds_like="matmul")


def test_an_argument_can_change_how_an_op_rounds():
    plain = Call("torch.nn.functional.embedding", (Ref(0), Ref(1)), {"max_norm": None})
    renormed = Call("torch.nn.functional.embedding", (Ref(0), Ref(1), None, 1.0))

    assert [arithmetic.is_exact(call, Label.output(0)) for call in (plain, renormed)] == [True, False]
    assert [written_tensors(call) for call in (plain, renormed)] == [set(), {1}]


@pytest.mark.parametrize(
    ("call", "written"),
    [
        (Call("torch.Tensor.add_", (Ref(0), Ref(1))), {0}),
        (Call("torch.Tensor.__and__", (Ref(0), Ref(1))), set()),
        (Call("torch.max", (Ref(0), 1), {"out": Group("tuple", (Ref(1), Ref(2)))}), {1, 2}),
        (Call("torch._foreach_add_", (Group("list", (Ref(0), Ref(1))), Group("list", (Ref(2), Ref(3))))), {0, 1}),
        (Call("torch.nn.functional.batch_norm", (Ref(0), Ref(1), Ref(2)), {"training": True}), {1, 2}),
        (Call("torch.batch_norm", (Ref(0), None, None, Ref(1), Ref(2), False)), set()),
    ],
)
def test_what_a_call_is_meant_to_write(call, written):
    assert written_tensors(call) == written


def test_every_op_that_torch_tags_as_seeded_may_draw(ops):
    packets = {op: functions.resolve(op) for op in ops if op.startswith("torch.ops.aten.")}
    seeded = [
        op
        for op, packet in packets.items()
        if any(torch.Tag.nondeterministic_seeded in getattr(packet, name).tags for name in packet.overloads())
    ]

    assert len(seeded) > 30 and all(map(may_draw, seeded)) and not may_draw("torch.exp")

"""What a stored graph may hold besides the ops that any call may name."""

import re

from msgspec.structs import replace

from golden.model.dtypes import DTYPES
from golden.model.graphs import all_nodes, as_call, is_symbolic, numbered, values_used, with_call
from golden.model.records import Call, Graph, Group, Node, Symbol, tensors_in
from golden.ops.dropout import without_dropout
from golden.ops.lookup import spec_of, with_argument, written_tensors

# Nodes that hold graphs
CUSTOM_FUNCTION = "torch.autograd.Function"
CONDITION = "torch.cond"

# Python's operators, which work on tensors, sizes and tuples alike
_ARITHMETIC = "add sub mul truediv floordiv mod pow matmul lshift rshift xor".split()
OPERATORS = frozenset(
    f"operator.{name}"
    for name in (
        *_ARITHMETIC,
        *(f"i{name}" for name in _ARITHMETIC),
        *"and_ or_ iand ior not_ abs neg pos invert eq ne lt le gt ge getitem setitem".split(),
    )
)
# What reads a size, or computes with one
SIZE_METHODS = frozenset(f"torch.Tensor.{name}" for name in "size stride numel dim storage_offset".split())
SIZE_FUNCTIONS = frozenset(
    (
        *(f"torch.sym_{name}" for name in "int float not max min ite sqrt sum".split()),
        "torch._check",
        *(f"math.{name}" for name in "ceil floor trunc sqrt pow log log2 exp sin cos tanh".split()),
        *(f"torch.ops.aten.sym_{name}" for name in "size.int stride.int numel.default storage_offset.default".split()),
    )
)
HELPERS = OPERATORS | SIZE_METHODS | SIZE_FUNCTIONS
SIZE_OF, ITEM_OF = "torch.Tensor.size", "operator.getitem"
_CASTS = {
    "torch.Tensor.float": "float32",
    "torch.Tensor.half": "float16",
    "torch.Tensor.bfloat16": "bfloat16",
    "torch.Tensor.cfloat": "complex64",
}

# A compiler writes these into the source that it generates.
KEYWORD = re.compile(r"_?[A-Za-z][A-Za-z0-9_]{0,63}")
POINTER_KEYWORD = "cdata"  # `Tensor.new` takes it for the address of a tensor
TEXT = re.compile(r"[A-Za-z0-9_ ,.:>-]{0,256}")  # such as "mean", or an equation for einsum
GROUP_KINDS = ("tuple", "list", "slice", "complex")
SYMBOL_KINDS = ("dtype", "device", "float", "ellipsis", "layout", "memory_format")

EAGER = "eager"
INDUCTOR = "inductor"
# Those of torch's own backends that a file may choose. Its others write files, or import other packages.
BACKENDS = (INDUCTOR, EAGER, "aot_eager", "aot_eager_decomp_partition", "aot_eager_default_partitioner", "cudagraphs")
BACKEND_NAME = re.compile(r"[\w.-]{1,64}", re.ASCII)

_TUNING = """
    max_autotune max_autotune_gemm max_autotune_pointwise coordinate_descent_tuning benchmark_fusion shape_padding
    coordinate_descent_check_all_directions
    """.split()
# Inductor's options that only choose among ways to compute. Each is a switch or a number.
OPTIONS = frozenset(
    _TUNING
    + """
    aggressive_fusion allow_buffer_reuse batch_fusion combo_kernels comprehensive_padding conv_1x1_as_mm cpp_wrapper
    emulate_precision_casts epilogue_fusion fallback_random force_fuse_int_mm_with_mul force_layout_optimization
    force_same_precision freezing graph_partition inplace_buffers joint_graph_constant_folding keep_output_stride
    layout_optimization max_fusion_size memory_planning pattern_matcher permute_fusion reorder_for_locality
    split_cat_fx_passes split_reductions unroll_reductions_threshold use_fast_math use_mixed_mm deterministic
    cpp.dynamic_threads cpp.enable_unsafe_math_opt_flag cpp.fallback_scatter_reduce_sum
    triton.cudagraphs triton.cudagraph_trees triton.cudagraph_support_input_mutation triton.persistent_reductions
    triton.cudagraph_skip_dynamic_graphs triton.multi_kernel triton.use_block_ptr
    """.split()
)
# Those that change nothing that is computed
IDLE_OPTION = re.compile(
    r"trace\..*|.*(cache|debug|verbose|profile|_names|_asserts).*|compile_threads|worker_.*|cpp.vec_isa_ok|guard_filter_fn"
)


def keeps_bits(call: Call) -> bool:
    """Whether one stack must give a call the same bits in the program and in a replay.

    A compiler chooses its kernels by timing them, or by the sizes that it happens to meet first.
    """
    if not call.graph:
        return True
    compiler = call.compiler
    return not (compiler.rewritten or is_symbolic(call) or any(map(compiler.options.get, _TUNING)))


def as_op_call(node: Node) -> Call:
    """As `as_call`, with an operator under the name that it has on a tensor."""
    if node.op not in OPERATORS:
        return as_call(node)
    return replace(as_call(node), op=f"torch.Tensor.__{node.op.removeprefix('operator.').rstrip('_')}__")


def is_cast(call: Call) -> bool:
    """Whether its op's name is the floating dtype that it gives."""
    return call.op in _CASTS


def without_nodes_dropout(node: Node) -> Node:
    """The node with nothing to drop, if it is a dropout or has one inside."""
    call = as_call(node)
    if (sampling := spec_of(call).sampling) and sampling.neutral == 1:
        return with_call(node, with_argument(call, "p", 0.0))
    return with_call(node, without_dropout(call) or call)


def allocates(graph: Graph) -> bool:
    """Whether it asks for memory that it may leave unwritten."""
    return any(spec_of(as_call(node)).uninitialised for node in all_nodes(graph))


def drawn_outputs(graph: Graph) -> list[int]:
    """The places of the outputs that may rest on a draw. That is all of them where no row names a node that draws."""
    drawn: set[int] = set()
    for number, node in numbered(graph):
        spec = spec_of(call := as_op_call(node))
        if (
            spec.sampling
            or without_dropout(call)
            or node.graphs
            or not call.is_torch_op
            or drawn & {*values_used(node)}
        ):
            drawn.add(number)
            if written_tensors(call):  # any view may show that
                drawn.update(range(number))
    return [place for place, value in enumerate(graph.outputs) if not drawn or drawn & {*tensors_in(value)}]


def coarsest_eps(call: Call) -> float:
    """Of the dtypes that a graph's call shows: those of its tensors, its nodes' arguments and autocast."""
    assert call.graph
    nodes = list(all_nodes(call.graph))
    casts = [*call.modes.autocast.values(), *(name for node in nodes for name in (node.autocast or {}).values())]
    values = (value for node in nodes for value in as_call(node).values())
    named = (value.name for value in values if isinstance(value, Symbol) and value.kind == "dtype")
    methods = (_CASTS[node.op] for node in nodes if node.op in _CASTS)
    return max(
        (DTYPES[name].eps for name in (*casts, *named, *methods, *(each.dtype for each in call.tensors))), default=0
    )


def outputs_of_custom_function(node: Node) -> tuple[int, tuple[int, ...]]:
    """How many it has, and which of them have no gradient. Only for a node that `has_fitting_parts`."""
    return node.kwargs["outputs"], node.kwargs["constant"].items  # type: ignore[return-value, union-attr]


def has_fitting_parts(node: Node) -> bool:
    """Whether a node holds the graphs that its op needs, which for most ops is none."""
    if node.op not in (CONDITION, CUSTOM_FUNCTION):
        return not node.graphs
    if len(node.graphs) != 2:
        return False
    first, second = node.graphs
    if node.op == CONDITION:
        return not node.kwargs and len(first.inputs) == len(second.inputs) == len(node.args) - 1
    count, constant = node.kwargs.get("outputs"), node.kwargs.get("constant")
    return (
        type(count) is int
        and isinstance(constant, Group)
        and all(type(number) is int and 0 <= number < count for number in constant.items)
        and 0 < count <= len(first.outputs) == len(second.inputs)
        and len(first.inputs) == len(second.outputs) == len(node.args)
    )

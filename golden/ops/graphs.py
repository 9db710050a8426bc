"""What a stored graph may hold besides the ops that any call may name."""

import re

from golden.model.graphs import is_symbolic
from golden.model.records import Call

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
        *(f"torch.sym_{name}" for name in "int float not max min ite sqrt".split()),
        *(f"math.{name}" for name in "ceil floor trunc sqrt pow log log2 exp sin cos tanh".split()),
        *(f"torch.ops.aten.sym_{name}" for name in "size.int stride.int numel.default storage_offset.default".split()),
    )
)

# A compiler writes these into the source that it generates.
KEYWORD = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,63}")
TEXT = re.compile(r"[A-Za-z0-9_ ,.:>-]{0,256}")  # such as "mean", or an equation for einsum
GROUP_KINDS = ("tuple", "list", "size", "slice", "complex")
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
    cpp.dynamic_threads cpp.enable_unsafe_math_opt_flag cpp.simdlen cpp.fallback_scatter_reduce_sum
    triton.cudagraphs triton.cudagraph_trees triton.cudagraph_support_input_mutation triton.persistent_reductions
    triton.cudagraph_skip_dynamic_graphs triton.multi_kernel triton.use_block_ptr
    """.split()
)
# Those that change nothing that is computed
IDLE_OPTION = re.compile(r"trace\..*|.*(cache|debug|verbose|profile|_names|_asserts).*|compile_threads|guard_filter_fn")


def keeps_bits(call: Call) -> bool:
    """Whether one stack must give a call the same bits in the program and in a replay.

    A compiler chooses its kernels by timing them, or by the sizes that it happens to meet first.
    """
    if not call.graph:
        return True
    compiler = call.compiler
    return not (compiler.rewritten or is_symbolic(call) or any(map(compiler.options.get, _TUNING)))

"""Which of torch's names are ops that a file may use."""

import keyword
import re

# Dispatcher ops that read metadata or steer autograd. They compute nothing, so they are not cases.
BOOKKEEPING = re.compile(
    r"is_(?!nonzero).*|sym_.*|q_.*|_use_.*|_has_.*|_cufft_.*|_(add|remove)_batch_dim|_(make|unpack)_dual|_fw_primal"
    r"|size|stride|numel|dim|(dense|sparse)_dim|storage_offset|output_nr|qscheme|_nnz|_version|data|set_data|set_"
    r"|can_cast|result_type|promote_types|requires_grad_|retains?_grad|record_stream|_?pin_memory|_backward"
    r"|_is_zerotensor|_debug_.*|_fused_sdp_choice|_propagate_xla_data|_cudnn_rnn_flatten_weight|has_names|get_npu_format"
)
# Dispatcher ops that reach past their arguments.
UNSAFE = re.compile(
    r"from_file|_print|_foobar|_test_.*|_make_dep_token|get_gradients"
    r"|_reshape_alias(_copy)?"  # takes strides unchecked
    r"|fbgemm_(pack_.*|linear_(fp16|int8)_.*)|_wrapped_(quantized_)?linear_prepack(ed)?"  # tensors that hold a pointer
)

# Tensor ops that exist in Python alone, under a name that the dispatcher does not know.
_BINARY = "add sub mul div truediv floordiv mod pow matmul and or xor lshift rshift"
PYTHON_ONLY = {
    *(f"__{side}{name}__" for name in _BINARY.split() for side in ("", "r", "i")),
    *(f"__{name}__" for name in "eq ne lt le gt ge abs neg pos invert getitem setitem contains reversed".split()),
    *(f"__{name}__" for name in "bool int float complex index".split()),
    *"bfloat16 bool byte cdouble cfloat char double float half int long short type cpu cuda npu xpu".split(),
    *"tensor as_tensor asarray new new_tensor unique lu to_sparse_coo unravel_index".split(),
    *"pca_lowrank svd_lowrank lobpcg".split(),
}
SWITCHES = ("_set_grad_enabled", "device", "_parse_to")  # the commonest of the calls that involve no values
PROPERTIES = ("T", "mT", "H", "mH", "real", "imag")

# torch's own op libraries that talk to other processes, manage memory or serve its compilers. Its others only compute,
# and a user's library exists only once `--import` has named it.
OTHER_LIBRARIES = re.compile(
    r".*c10d.*|_?dtensor|device_mesh|fsdp|symm_mem|cplib|bucketing|coor|dist|.*distributed.*"
    r"|_?inductor.*|debug.*|profiler|prim|rngprims|static_runtime|export|higher_order|onnx_symbolic|triton"
    r"|_native.*|flex_gemm|cuda|streams|mempool|_quantized|.*prepacked|_test|_torch_testing|npu_define"
)
# In any library: ops that say by their name, or by an argument's, that they reach past their tensors.
REACHING_OP = re.compile(
    r"all_?(reduce|gather)|all_?to_?all|reduce_scatter|distribute|hccl|nccl|serialized|^_(make|sink)_token"
    r"|(^|_)(file|save|dump|print|ptr)(_|$)"
)
REACHING_ARGUMENT = {
    "str": re.compile(r"path|file|dir$|folder|url|host|hcom|group"),
    "int": re.compile(r"ptr|pointer|address"),
}

# A reproducer is written without torch, so it knows an op by the form of its name alone.
_MODULE_OP = re.compile(r"torch\.(?:(?:Tensor|_VF|_C\._nn|nn\.functional|nn\.init|linalg|fft|special)\.)?(\w+)")
_LIBRARY_OP = re.compile(
    r"torch\.ops\.(?:aten|prims|npu|atb|mkldnn|onednn|mkl|quantized|quantization|sparse)\.(\w+)"
    r"(?:\.(?!__)[A-Za-z_][A-Za-z0-9_]*)?"
)
_PLAIN_NAME = re.compile(r"_?[a-z][A-Za-z0-9_]*")
# What those namespaces also hold: functions that reach files, modules, raw memory or the state of the process.
_NO_OP = re.compile(
    r"load|save|file|import|hook|regist|print|compile|blob|dlpack|environment|handle_torch|share_memory|\.set_\w"
    r"|(?<!s)parse"
)


def is_property(op: str) -> bool:
    return op.removeprefix("torch.Tensor.") in PROPERTIES and op.startswith("torch.Tensor.")


def may_be_source(op: str) -> bool:
    """Whether a script may hold this name as code."""
    if is_property(op):
        return True
    match = _MODULE_OP.fullmatch(op) or _LIBRARY_OP.fullmatch(op)
    if not match or not (_PLAIN_NAME.fullmatch(match[1]) or match[1] in PYTHON_ONLY):
        return False
    return not (_NO_OP.search(op) or UNSAFE.fullmatch(match[1]) or any(map(keyword.iskeyword, op.split("."))))


def claims_to_be_torch(op: str) -> bool:
    """Whether the name lies in a namespace of torch's own, where no user's op can."""
    return bool(_LIBRARY_OP.fullmatch(op)) or (op.startswith("torch.") and not op.startswith("torch.ops."))


_COLLECTIVE = re.compile(r"torch\.distributed\.|torch\.ops\.\w*c10d\w*\.")


def is_collective(op: str) -> bool:
    return bool(_COLLECTIVE.match(op))

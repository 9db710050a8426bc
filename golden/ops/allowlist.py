"""Which of torch's names are ops that a file may use."""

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
    r"|_?inductor.*|debug.*|profiler|prim|rngprims|static_runtime|export|higher_order|onnx_symbolic|triton|_native"
    r"|cuda|streams|mempool|_quantized|.*prepacked|_test|_torch_testing|npu_define"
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


def is_collective(op: str) -> bool:
    return op.startswith("torch.distributed.")

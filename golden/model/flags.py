"""torch's global settings that affect results: their defaults, and how a program reads and sets them.

A call stores a flag only where it is off its default. The name of an accelerator's flag starts with its kind.
"""

from typing import NamedTuple

from golden.model.npu_formats import INTERNAL_FORMATS_FLAG


class Setting(NamedTuple):
    """Its paths start under `torch`. A default of None depends on the chip."""

    default: bool | int | str | None
    attribute: str | None = None  # which is read and assigned, in place of the two functions
    setter: str | None = None
    getter: str | None = None  # None where torch has no public one
    option: str | None = None  # the setter takes a dict with this key

    def statement(self, value: object) -> str:
        """The line of Python that sets it."""
        if self.attribute:
            return f"torch.{self.attribute} = {value!r}"
        return f"torch.{self.setter}({self.argument(value)!r})"

    def argument(self, value: object) -> object:
        return {self.option: value} if self.option else value


def _attention(backend: str) -> Setting:
    return Setting(True, setter=f"backends.cuda.enable_{backend}_sdp", getter=f"backends.cuda.{backend}_sdp_enabled")


# One flag can move those after it, so they are set in this order.
FLAGS = {
    "deterministic": Setting(0, setter="set_deterministic_debug_mode", getter="get_deterministic_debug_mode"),
    "flush_denormal": Setting(False, setter="set_flush_denormal"),
    "matmul_precision": Setting(
        "highest", setter="set_float32_matmul_precision", getter="get_float32_matmul_precision"
    ),
    "mkldnn": Setting(True, "backends.mkldnn.enabled"),
    "attention.flash": _attention("flash"),
    "attention.math": _attention("math"),
    "attention.efficient": _attention("mem_efficient"),
    "attention.math_in_half": Setting(
        False,
        setter="backends.cuda.allow_fp16_bf16_reduction_math_sdp",
        getter="backends.cuda.fp16_bf16_reduction_math_sdp_allowed",
    ),
    "mkldnn.matmul_precision": Setting("none", "backends.mkldnn.matmul.fp32_precision"),
    "mkldnn.conv_precision": Setting("none", "backends.mkldnn.conv.fp32_precision"),
    "mkldnn.rnn_precision": Setting("none", "backends.mkldnn.rnn.fp32_precision"),
    # These two switches set both generations of torch's TF32 settings, and work before 2.9.
    "cuda.matmul.tf32": Setting(False, "backends.cuda.matmul.allow_tf32"),
    "cuda.conv.tf32": Setting(True, "backends.cudnn.allow_tf32"),
    "cuda.matmul.sums_in_float16": Setting(True, "backends.cuda.matmul.allow_fp16_reduced_precision_reduction"),
    "cuda.matmul.sums_in_bfloat16": Setting(True, "backends.cuda.matmul.allow_bf16_reduced_precision_reduction"),
    "cuda.cudnn": Setting(True, "backends.cudnn.enabled"),
    "cuda.cudnn.benchmark": Setting(False, "backends.cudnn.benchmark"),
    "cuda.cudnn.deterministic": Setting(False, "backends.cudnn.deterministic"),
    "cuda.cudnn.attention": _attention("cudnn"),
    "npu.conv.hf32": Setting(True, "npu.conv.allow_hf32"),
    "npu.matmul.hf32": Setting(False, "npu.matmul.allow_hf32"),
    "npu.jit_compile": Setting(None, setter="npu.set_compile_mode"),
    INTERNAL_FORMATS_FLAG: Setting(None, "npu.config.allow_internal_format"),
    "npu.compatible_kernels": Setting(
        False, setter="npu.use_compatible_impl", getter="npu.are_compatible_impl_enabled"
    ),
    # Not `npu.matmul.cube_math_type`, which cannot be unset again.
    "npu.cube_math_type": Setting("", setter="npu.set_option", option="CUBE_MATH_TYPE"),
    "npu.precision_mode": Setting(None, setter="npu.set_option", option="ACL_PRECISION_MODE"),
    "npu.deterministic_level": Setting(0, setter="npu.set_deterministic_level"),
}


def kind_of(name: str) -> str:
    """The kind of device that has this flag. The CPU's flags hold for every device."""
    prefix = name.partition(".")[0]
    return prefix if prefix in ("cuda", "npu") else "cpu"

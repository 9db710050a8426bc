"""The coarsest arithmetic that a result passes through, which need not be its own dtype's."""

from golden.model.dtypes import DTYPES
from golden.model.records import Call, Environment, Outcome
from golden.ops.kinds import plain, product_kind

# Matrix units that round float32 inputs to a shorter mantissa.
SHORTENED = {"TF32": 2.0**-10, "HF32": 2.0**-10, "bfloat16": 2.0**-7}

_MATMUL_PRECISIONS = {"high": "TF32", "medium": "bfloat16"}
_MKLDNN_PRECISIONS = {"tf32": "TF32", "bf16": "bfloat16"}
_LOSSES_IN_INPUT_DTYPE = {"cross_entropy", "cross_entropy_loss"}  # autocast widens only their last step


def dtype_eps(call: Call, outcome: Outcome, label: str, dtype: str) -> float:
    """A gradient passes through the outputs' dtypes. `out=` and autocast hide the dtype that was computed in."""
    names = [dtype]
    if label.startswith("grad."):
        names += (tensor.dtype for key, tensor in outcome.tensors.items() if key.startswith("out."))
    if product_kind(call.name) and DTYPES[dtype].eps >= DTYPES["float32"].eps:
        names += call.modes.autocast.values()
    if "out" in call.kwargs and len(call.tensors) > 1:
        inputs = [tensor.dtype for tensor in call.tensors[:-1] if DTYPES[tensor.dtype].eps]
        names += sorted(inputs, key=lambda name: DTYPES[name].eps)[:1]
    if call.modes.autocast and plain(call.name) in _LOSSES_IN_INPUT_DTYPE:
        names += (tensor.dtype for tensor in call.tensors[:1])
    return max(DTYPES[name].eps for name in names)


def shortened(call: Call, environment: Environment, label: str) -> str | None:
    """The key of `SHORTENED` that this side's settings allowed for this result."""
    kind, device = product_kind(call.name), environment.device
    if kind is None:
        return None
    modes = [call.modes]
    if label.startswith("grad."):
        modes += (backward.modes for backward in call.backward if backward.modes)
    for flags in ({**environment.facts, **mode.flags} for mode in modes):
        # cuDNN's one switch covers its recurrent layers too.
        switch = f"{device}.{'matmul' if kind == 'matmul' else 'conv'}"
        for name in ("TF32", "HF32"):
            if str(flags.get(f"{switch}.{name.lower()}")) == "True":
                return name
        asked = _MATMUL_PRECISIONS.get(str(flags.get("matmul_precision"))) if kind == "matmul" else None
        if device == "cpu":
            asked = _MKLDNN_PRECISIONS.get(str(flags.get(f"mkldnn.{kind}_precision")), asked)
        if asked and device != "npu":
            return "TF32" if device == "cuda" else asked
    return None

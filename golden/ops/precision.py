"""The coarsest arithmetic that a result passes through, which need not be its own dtype's."""

from msgspec.structs import replace

from golden.model.labels import Label
from golden.model.records import Call, Environment
from golden.ops.lookup import spec_of
from golden.ops.spec import Product

# Matrix units that round float32 inputs to a shorter mantissa.
SHORTENED = {"TF32": 2.0**-10, "HF32": 2.0**-10, "bfloat16": 2.0**-7}

_MATMUL_PRECISIONS = {"high": "TF32", "medium": "bfloat16"}
_MKLDNN_PRECISIONS = {"tf32": "TF32", "bf16": "bfloat16"}
_ON_BY_DEFAULT = ("cuda.conv.tf32", "npu.conv.hf32")


def default_environment(kind: str) -> Environment:
    """That of a device whose settings are the documented ones."""
    return Environment(kind, "", dict.fromkeys(_ON_BY_DEFAULT, "True"))


def as_asked(environment: Environment) -> Environment:
    """The environment under test, without the settings that it switched on by itself."""
    return replace(environment, facts={name: environment.facts.get(name, "") for name in _ON_BY_DEFAULT})


def shortened(call: Call, environment: Environment, label: Label) -> str | None:
    """The key of `SHORTENED` that this side's settings allowed for this result."""
    kind, device = spec_of(call).product, environment.device
    if kind is None:
        return None
    modes = [call.modes]
    if label.is_gradient:
        modes += (backward.modes for backward in call.backward if backward.modes)
    for flags in ({**environment.facts, **mode.flags} for mode in modes):
        # cuDNN's one switch covers its recurrent layers too.
        switch = f"{device}.{'matmul' if kind is Product.MATMUL else 'conv'}"
        for name in ("TF32", "HF32"):
            if str(flags.get(f"{switch}.{name.lower()}")) == "True":
                return name
        asked = _MATMUL_PRECISIONS.get(str(flags.get("matmul_precision"))) if kind is Product.MATMUL else None
        if device == "cpu":
            asked = _MKLDNN_PRECISIONS.get(str(flags.get(f"mkldnn.{kind.value}_precision")), asked)
        if asked and device != "npu":
            return "TF32" if device == "cuda" else asked
    return None

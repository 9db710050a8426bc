import subprocess
import sys

import pytest
import torch

from golden_replay.bridge import functions

REFUSED = """
os.system builtins.eval torch.load torch.save torch.from_file torch.hub.load torch.jit.load torch.compile
torch.manual_seed torch.set_num_threads torch.set_default_dtype torch.use_deterministic_algorithms torch.frombuffer
torch.distributed.all_reduce torch.distributed.rpc.rpc_sync torch._C._nn._parse_to torch._VF.from_file
torch.nn.functional.torch.load torch.nn.functional.handle_torch_function torch.exp.__self__ torch.Tensor.data_ptr
torch.Tensor.set_ torch.Tensor.apply_ torch.Tensor.share_memory_ torch.Tensor.__reduce_ex__ torch.Tensor.__setstate__
torch.Tensor.__class__ torch.Tensor.register_hook torch.fbgemm_pack_gemm_matrix_fp16 torch._reshape_alias_copy
torch.ops.load_library torch.ops.load_library.__call__ torch.ops.import_module.x torch.ops.__class__.__init__
torch.ops.aten.from_file torch.ops.aten.from_file.default torch.ops.aten._print torch.ops.aten.save
torch.ops.aten.manual_seed torch.ops.aten.set_grad_enabled torch.ops.aten.set_.source_Storage torch.ops.aten.add.op
torch.ops.aten.add.__class__ torch.ops.aten._reshape_alias torch.ops.prim.Print torch.ops.prim.PythonOp
torch.ops.debugprims.load_tensor torch.ops.inductor._reinterpret_tensor torch.ops.inductor.resize_storage_bytes_
torch.ops.mkldnn.data_ptr torch.ops.c10d.send torch.ops._c10d_functional.broadcast torch.ops.higher_order.cond
torch.ops.profiler._record_function_enter torch.ops.cuda._set_device
""".split()
ALLOWED = """
torch.exp torch.Tensor.exp_ torch.Tensor.__getitem__ torch.Tensor.T torch.nn.functional.dropout torch.linalg.svd
torch.fft.rfft torch.special.erf torch.nn.init.normal_ torch.ops.aten.add torch.ops.aten.add.Tensor
torch.ops.aten.exp.default torch.ops.prims.exp torch.ops.quantized.add
""".split()
# torch's own op libraries that have been read and found only to compute.
COMPUTING = set(
    "aten prims mkl mkldnn onednn quantization quantized quantized_decomposed sparse onnx flex_lib torch_attn".split()
)


@pytest.mark.parametrize("name", REFUSED)
def test_what_reaches_past_its_tensors_does_not_resolve(name):
    with pytest.raises(LookupError):
        functions.resolve(name)


@pytest.mark.parametrize("name", ALLOWED)
def test_a_tensor_op_resolves_and_keeps_its_name(name):
    assert functions.name_of(functions.resolve(name)) == name


def test_a_users_library_is_allowed_but_for_ops_that_take_a_path_a_group_or_a_pointer():
    library = torch.library.Library("_vendor_C", "DEF")
    for schema in ("gelu(Tensor x, str mode)", "read(str path)", "mix(Tensor x, str hcom)", "wrap(int data_ptr)"):
        library.define(f"{schema} -> Tensor")

    assert functions.resolve("torch.ops._vendor_C.gelu") is torch.ops._vendor_C.gelu
    for name in ("read", "mix", "wrap"):
        with pytest.raises(LookupError, match="may run"):
            functions.resolve(f"torch.ops._vendor_C.{name}")


SURVEY = """
import sys, torch
from golden_replay.bridge import functions
from golden_replay.devices import device_named

def resolves(name):
    try:
        return functions.resolve(name)
    except LookupError:
        return None

functions.resolve("torch.exp")
before = set(sys.modules)
for name in ("this.s", "torch.onnx.export", "torch._dynamo.reset", "torch.ops.this.s", "torch.Tensor.this"):
    assert not resolves(name)
for name in ("this.FloatTensor", "torch.onnx.FloatTensor"):
    try:
        functions.resolve("torch.Tensor.type")(torch.ones(1), name)
    except ValueError:
        pass
device_named("onnx")
assert set(sys.modules) == before, set(sys.modules) - before
names = [name.partition(".")[0].split("::") for name in torch._C._dispatch_get_all_op_names()]
print(*{library for library, name in names if resolves(f"torch.ops.{library}.{name}")})
"""


def test_no_name_imports_a_module_and_no_unread_library_of_torch_is_allowed():
    run = subprocess.run([sys.executable, "-c", SURVEY], capture_output=True, text=True)

    assert run.returncode == 0, run.stderr
    assert {"aten"} <= set(run.stdout.split()) <= COMPUTING

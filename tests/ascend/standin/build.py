"""Installs the torch_npu that goes with this Python's torch, and builds the stand-in for it. It needs gcc and nm.

    python tests/ascend/standin/build.py [TORCH_NPU_VERSION]

All goes into the folder `cann` of this Python's environment, apart from its packages. The tests find it there. To use
it from a shell, source `env.sh` in that folder.
"""

import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from importlib.metadata import version
from pathlib import Path

HERE = Path(__file__).resolve().parent
FOLDER = Path(sys.prefix) / "cann"
SITE, LIB, HOME = FOLDER / "site", FOLDER / "lib", FOLDER / "home"
LIBRARY = SITE / "torch_npu" / "lib" / "libtorch_npu.so"
ENVIRONMENT = {
    "LD_LIBRARY_PATH": str(LIB),
    "PYTHONPATH": f"{SITE}:{HERE.parent}",
    "ASCEND_HOME_PATH": str(HOME),
    "ASCEND_OPP_PATH": str(HOME / "opp"),
}
BUILT = FOLDER / "env.sh"
NO_WHEEL = 3  # the exit status

LIBRARIES = ("acl_op_compiler", "acl_tdt_channel", "ascendcl", "ge_runner", "graph", "hccl", "nnopbase", "opapi")
# torch_npu looks these up while it runs, and needs only their success.
LOOKED_UP = """
    aclmdlRICaptureThreadExchangeMode aclrtCtxSetSysParamOpt aclrtDestroyStreamForce aclrtDeviceGetUuid
    aclrtGetDeviceInfo aclrtGetDeviceResLimit aclrtGetLastError aclrtGetSysParamOpt aclrtPeekAtLastError
    aclrtSetDeviceSatMode aclrtSetOpExecuteTimeOut aclrtSetOpExecuteTimeOutV2 aclrtSetOpWaitTimeout
    aclrtSetStreamAttribute aclrtSetStreamFailureMode aclrtSetStreamOverflowSwitch aclrtSetSysParamOpt HcclSetConfig
""".split()


def install(release: str) -> None:
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile", "--target", SITE]
    if subprocess.run([*pip, f"torch_npu=={release}", "pyyaml"]).returncode:
        sys.exit(NO_WHEEL)
    if not version("torch").endswith("+cpu"):
        allow_cuda_build()


def allow_cuda_build() -> None:
    """Let this copy of torch_npu load beside a CUDA build of torch, the only kind that PyPI has for x86-64.

    It checks for one, and in later releases gives two options of its allocator names that CUDA's has taken.
    """
    start = SITE / "torch_npu" / "__init__.py"
    start.write_text(start.read_text().replace("torch._C._get_accelerator()", 'torch.device("cpu")'))
    binary = LIBRARY.read_bytes()
    for option in (b"pinned_reserve_segment_size_mb\0", b"per_process_memory_fraction\0"):
        binary = binary.replace(b"\0" + option, b"\0" + option.upper())
    LIBRARY.write_bytes(binary)


def symbols() -> str:
    """A line of C for each function that torch_npu needs and `runtime.c` does not define."""
    libraries = [*SITE.glob("torch_npu/lib/*.so"), *SITE.glob("torch_npu/*.so")]
    listing = subprocess.run(["nm", "-D", "--undefined-only", *libraries], check=True, capture_output=True, text=True)
    linked = re.findall(r" ((?:acl|rt[A-Z]|Hccl|Msprof|_ZNK?2ge)\w+)", listing.stdout)
    defined = re.findall(r"\bacl\w+", (HERE / "runtime.c").read_text())
    binary = LIBRARY.read_bytes()
    kernels = {name.decode() for name in re.findall(rb"aclnn(\w+)GetWorkspaceSize\0", binary)}
    # Without these, torch_npu works out the sizes of its storage formats itself, as it does on a 910B.
    kernels -= {"NpuFormatCast"}
    lines = [f"SUCCEEDS({name})" for name in {*linked, *LOOKED_UP} - {*defined}]
    return "\n".join(sorted(lines + [f"ACLNN({name})" for name in kernels]))


def compile_runtime() -> None:
    LIB.mkdir()
    (LIB / "symbols.h").write_text(symbols())
    includes = [f"-I{LIB}", f"-I{sysconfig.get_path('include')}"]
    subprocess.run(["gcc", "-shared", "-fPIC", *includes, HERE / "runtime.c", "-o", LIB / "libstandin.so"], check=True)
    for name in LIBRARIES:
        (LIB / f"lib{name}.so").symlink_to("libstandin.so")


def build(release: str) -> None:
    shutil.rmtree(FOLDER, ignore_errors=True)
    install(release)
    compile_runtime()
    for part in ("compiler", "opp", "runtime"):
        (HOME / part).mkdir(parents=True)
    BUILT.write_text("".join(f"export {name}={shlex.quote(value)}\n" for name, value in ENVIRONMENT.items()))


if __name__ == "__main__":
    build(sys.argv[1] if sys.argv[1:] else version("torch").partition("+")[0] + ".*")
    print(f"source {BUILT}")

"""Op names to functions and back. A name from a file resolves through this module and the allowlist, or not at all."""

import inspect
from collections.abc import Callable, Iterator
from functools import cache
from types import BuiltinFunctionType, FrameType, FunctionType, ModuleType
from typing import Any

import torch

from golden.ops import allowlist
from golden.ops.lookup import row_of
from golden_replay import compat

Function = Callable[..., Any]

# Users' own functions, which enter when the module that defines them is imported.
REGISTERED: dict[str, Function] = {}
ROUNDS_LIKE: dict[str, str] = {}
REFERENCE = ".reference"  # ends the name under which a function's reference is registered


_MODULES = (torch, torch.nn.functional, torch.linalg, torch.fft, torch.special, torch.nn.init, compat.nn_bindings)
_DISPATCH = torch.overrides.handle_torch_function.__code__


@cache
def _aten_names() -> frozenset[str]:
    names = compat.dispatcher_op_names()
    return frozenset(name[6:].partition(".")[0] for name in names if name.startswith("aten::"))


def _computes(name: str) -> bool:
    known = name in _aten_names() or name in allowlist.PYTHON_ONLY
    return known and not allowlist.BOOKKEEPING.fullmatch(name) and not allowlist.UNSAFE.fullmatch(name)


def _is_replacement(function: Any) -> bool:
    """Whether it is a Python function from outside torch, such as a library puts in place of one of torch's."""
    return isinstance(function, FunctionType) and str(function.__globals__.get("__name__")).split(".")[0] != "torch"


def _unwrapped(function: Any) -> Any:
    """The function of torch that a replacement says it wraps, or else the function itself."""
    while _is_replacement(function) and hasattr(function, "__wrapped__"):
        function = function.__wrapped__
    return function


def _members(module: ModuleType) -> Iterator[tuple[str, Function]]:
    """A module's own public Python functions, and its bindings of dispatcher ops."""
    for name, member in vars(module).items():
        if isinstance(inner := _unwrapped(member), BuiltinFunctionType):
            allowed = _computes(inner.__name__)
        elif isinstance(member, FunctionType):
            allowed = _computes(name) if module is torch else member.__module__ == module.__name__ and name[0] != "_"
        else:
            continue
        if allowed:
            yield name, member


@cache
def _functions() -> dict[str, Function]:
    """Every allowed function by name. A function's earlier names are the better known."""
    table = {f"{module.__name__}.{name}": member for module in _MODULES for name, member in _members(module)}
    bindings = compat.op_bindings
    table |= {
        f"torch.{name}": getattr(bindings, name)
        for name in dir(bindings)
        if _computes(name) and f"torch.{name}" not in table
    }
    table |= {f"torch._VF.{name}": getattr(bindings, name) for name in dir(bindings) if _computes(name)}
    for name in dir(torch.Tensor):
        if name in allowlist.PROPERTIES:
            table[f"torch.Tensor.{name}"] = getattr(torch.Tensor, name).__get__
        elif _computes(name) and callable(member := getattr(torch.Tensor, name)):
            table[f"torch.Tensor.{name}"] = member
    return table


@cache
def _names() -> dict[Function, str]:
    """Each allowed function's name. Aliases compare equal (`torch.mm` and `torch.spmm`), so its own name wins."""
    names: dict[Function, str] = {}
    for name, function in _functions().items():
        _offer_name(names, function, name)
        if _is_replacement(function):  # a mode can still be given what it replaced
            module, _, short = name.rpartition(".")
            binding = getattr(compat.op_bindings, short, None) if module == "torch" else None
            _offer_name(names, binding or _unwrapped(function), name)
    return names


def _offer_name(names: dict[Function, str], function: Function, name: str) -> None:
    own = f".{function.__name__}"
    if function not in names or (name.endswith(own) and "._" not in name and not names[function].endswith(own)):
        names[function] = name


def remember_originals() -> None:
    """Look torch's functions up now, before a program replaces any."""
    _names()


def _replaced_name(function: Function) -> str | None:
    """The name of torch's under which a replacement stands now."""
    owners = {"torch.Tensor": torch.Tensor} | {module.__name__: module for module in _MODULES}
    found = [
        f"{prefix}.{name}"
        for prefix, owner in owners.items()
        for name, member in vars(owner).items()
        if member is function
    ]
    return next((name for name in found if name.endswith(f".{function.__name__}")), next(iter(found), None))


def original(name: str, function: Function, frame: FrameType) -> Function:
    """What to call for a function that `frame` handed to a mode.

    torch hands over whatever stands under the name of the function that it is in. Where that is a replacement, it has
    run already, and must not run twice.
    """
    own = _unwrapped(_functions().get(name, function))
    if frame.f_code is not _DISPATCH:
        return function if isinstance(own, FunctionType) or not _is_replacement(function) else own
    return own if frame.f_back and frame.f_back.f_code is getattr(own, "__code__", None) else function


@cache
def _needless_defaults(name: str) -> dict[str, Any]:
    """The defaults of one of torch's Python functions, but for those that golden itself reads."""
    function, row = _unwrapped(_functions().get(name)), row_of(name)
    if not isinstance(function, FunctionType):
        return {}
    parameters = inspect.signature(function).parameters.items()
    defaults = {key: parameter.default for key, parameter in parameters if parameter.default is not parameter.empty}
    read = defaults if row.sampling else row.parameters.split()
    return {key: default for key, default in defaults.items() if default is None or key not in read}


def without_defaults(name: str, kwargs: dict[str, Any]) -> dict[str, Any]:
    """Drop the keywords that torch filled in on the way to a mode. An older torch may not have them."""
    defaults = _needless_defaults(name)
    return {
        key: value
        for key, value in kwargs.items()
        if key not in defaults or type(value) is not type(defaults[key]) or value != defaults[key]
    }


def _library_op_allowed(library: str, name: str) -> bool:
    if library == "aten":
        return _computes(name) and name in _aten_names()
    return not (allowlist.OTHER_LIBRARIES.fullmatch(library) or allowlist.REACHING_OP.search(name))


def _reaches_out(schema: torch.FunctionSchema) -> bool:
    return any(
        kind in str(argument.type) and pattern.search(argument.name)
        for argument in schema.arguments
        for kind, pattern in allowlist.REACHING_ARGUMENT.items()
    )


@cache
def _library_op(library: str, name: str, overload: str | None = None) -> Function:
    """Look up an op that has a schema, since `torch.ops` also has attributes of its own, such as `load_library`."""
    full = f"torch.ops.{library}.{name}" + (f".{overload}" if overload else "")
    if library == "prims" and not compat.schemas_of(f"prims::{name}"):
        compat.load_compilers_prims()
    schemas = compat.schemas_of(f"{library}::{name}")
    if not _library_op_allowed(library, name) or any(map(_reaches_out, schemas)):
        raise LookupError(f"{full} is not a tensor op that golden may run")
    packet = getattr(getattr(torch.ops, library), name, None) if schemas else None
    if isinstance(packet, compat.OpOverloadPacket) and (overload is None or overload in packet.overloads()):
        return getattr(packet, overload) if overload else packet
    raise LookupError(f"{full} is not registered here; name the module that defines it with --import")


def name_of(function: Function) -> str | None:
    """The name that users know, or None where the function only reads metadata or switches a mode."""
    if isinstance(
        function, compat.OpOverload | compat.OpOverloadPacket
    ):  # first, as torch_npu wraps its own in `torch`
        library, name = str(function).split(".")[:2]
        is_bookkeeping = library == "profiler" or (library in ("aten", "npu") and allowlist.BOOKKEEPING.fullmatch(name))
        return None if is_bookkeeping else f"torch.ops.{function}"
    if function in _names():
        return _names()[function]
    for name, registered in REGISTERED.items():
        if function is registered:
            return name
    if _is_replacement(function) and (replaced := _replaced_name(function)):
        if is_known(replaced):
            return replaced
        if replaced.startswith("torch.Tensor.__") or hasattr(function, "__wrapped__"):  # torch's own was no op either
            return None
    name, owner = getattr(function, "__name__", ""), getattr(function, "__qualname__", "").partition(".")[0]
    module = getattr(function, "__module__", None) or "torch"
    if (
        name in allowlist.PYTHON_ONLY and getattr(torch.Tensor, name, None) is function
    ):  # added by a backend, such as `npu`
        return f"torch.Tensor.{name}"
    if (
        name in ("__get__", "__set__", "__delete__")
        or owner in ("Tensor", "TensorBase")
        or allowlist.BOOKKEEPING.fullmatch(name)
    ):
        return None
    return (
        None
        if module.startswith(("torch.autograd", "torch._C._autograd")) or name in allowlist.SWITCHES
        else f"{module}.{name}"
    )


def resolve(name: str) -> Function:
    """The function of that name. Raises LookupError, with the reason, for one that is not allowed or not here."""
    if function := _functions().get(name) or REGISTERED.get(name):
        return function
    parts = name.split(".")
    if (
        parts[:2] == ["torch", "Tensor"]
        and len(parts) == 3
        and parts[2] in allowlist.PYTHON_ONLY
        and hasattr(torch.Tensor, parts[2])
    ):
        return getattr(torch.Tensor, parts[2])
    if parts[:2] == ["torch", "ops"] and len(parts) in (4, 5) and all(map(str.isidentifier, parts)):
        return _library_op(*parts[2:])
    if parts[0] != "torch":
        raise LookupError(f"{name} is not known here; name the module that defines it with --import")
    raise LookupError(f"{name} is not a tensor op that torch {torch.__version__} has and golden may run")


def is_known(name: str) -> bool:
    try:
        resolve(name)
    except LookupError:
        return False
    return True


def rounds_like(name: str) -> str:
    """The op of torch whose rounding a user's op says that it shares, if any."""
    return ROUNDS_LIKE.get(name, "")

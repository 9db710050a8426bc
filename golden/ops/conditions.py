"""The conditions on arguments that rows use."""

from collections.abc import Callable

from golden.model.dtypes import DTYPES
from golden.model.records import Group, Ref, Symbol, Value
from golden.ops.spec import Arguments

Condition = Callable[[Arguments], bool]


def is_given(name: str) -> Condition:
    return lambda arguments: arguments.get(name) is not None


def is_true(name: str, default: bool = False) -> Condition:
    return lambda arguments: arguments.get(name, default) is True


def is_one_of(name: str, *choices: str | int) -> Condition:
    return lambda arguments: arguments.get(name) in choices


def any_flag_is_on(arguments: Arguments) -> bool:
    """For an op whose overloads have one flag, each in another place."""
    return any(value is True for value in arguments.call.values())


def names_a_dtype(arguments: Arguments) -> bool:
    return any(isinstance(value, Symbol) and value.kind == "dtype" for value in arguments.call.values())


def takes_complex_numbers(arguments: Arguments) -> bool:
    return any(DTYPES[tensor.dtype].is_complex for tensor in arguments.call.tensors)


def needs_singular_values(arguments: Arguments) -> bool:
    """For a norm. The orders 2 and -2 need them only over two dimensions, which are a matrix norm's default."""
    order, dims = arguments.get("ord", arguments.get("p")), arguments.get("dim")
    if isinstance(dims, Group):
        is_of_matrix = len(dims.items) == 2
    else:
        is_of_matrix = dims is None and any(len(tensor.shape) > 1 for tensor in arguments.call.tensors)
    return order == "nuc" or (order in (2, -2) and is_of_matrix)


def has_negative_exponent(arguments: Arguments) -> bool:
    exponent = arguments.get("n")
    return isinstance(exponent, int) and exponent < 0


def has_one_long_dimension(arguments: Arguments) -> bool:
    return any(tensor.size in tensor.shape for tensor in arguments.call.tensors)


def has_spatial_dimensions(arguments: Arguments) -> bool:
    return any(len(tensor.shape) > 2 for tensor in arguments.call.tensors)


def is_packed(arguments: Arguments) -> bool:
    """A recurrent layer's second argument is then the batch sizes, and otherwise the hidden state."""
    second = arguments.call.args[1] if len(arguments.call.args) > 1 else arguments.call.kwargs.get("batch_sizes")
    return isinstance(second, Ref) and arguments.call.tensors[second.index].dtype == "int64"


def takes_only_sizes(arguments: Arguments) -> bool:
    sizes = arguments.call.args[1:]
    are_sizes = all(type(value) is int or (isinstance(value, Group) and value.kind == "size") for value in sizes)
    return are_sizes and "data" not in arguments.call.kwargs


def picks_elements(arguments: Arguments) -> bool:
    """Whether an indexing key does more than slice, and so copies elements and can name one twice."""
    key = arguments.get("key")
    parts = key.items if isinstance(key, Group) and key.kind == "tuple" else (key,)
    return any(map(_picks, parts))


def _picks(part: Value) -> bool:
    if isinstance(part, Group):
        return part.kind != "slice" and not (part.kind == "scalar" and type(part.items[1]) is int)
    return isinstance(part, Ref | bool)

"""One node of a graph in float64, with as much noise round it as a kernel in its own dtypes may add."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from msgspec.structs import replace

from golden.model.dtypes import DTYPES, FLOAT32_EPS
from golden.model.labels import FIRST_OUTPUT, Label
from golden.model.records import Backward, Node, Tensor, tensors_in
from golden.ops.arithmetic import exponentials, lost_share, terms
from golden.ops.graphs import as_op_call, is_cast
from golden.ops.lookup import spec_of, written_tensors
from golden.ops.spec import Arguments, Rounding, Rows
from golden_replay import compat
from golden_replay.bridge.functions import Function
from golden_replay.bridge.snapshot import DTYPE_NAMES

_WIDE_STEPS = 8  # as for a single op
_NARROW_STEPS = 0.5  # such a type is computed in float32 and rounded once

# From some values, the dtype that they really have and a relative step, to the values after a rounding
Move = Callable[[torch.Tensor, torch.dtype, float], torch.Tensor]


def widest(dtype: torch.dtype) -> torch.dtype:
    return torch.complex128 if dtype.is_complex else torch.float64 if dtype.is_floating_point else dtype


def _is_float(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and (value.is_floating_point() or value.is_complex())


def _eps(dtype: torch.dtype) -> float:
    return DTYPES[DTYPE_NAMES[dtype]].eps


def _step(eps: float, count: int = 0) -> float:
    """The relative error of a value that is rounded to `eps`, after a sum of so many terms."""
    return eps * (_NARROW_STEPS if eps > FLOAT32_EPS else _WIDE_STEPS) + min(eps, FLOAT32_EPS) * math.sqrt(count) / 4


@dataclass
class Pass:
    """What all the steps of a graph do on one run of it."""

    breaks_ties: bool  # whether a correct kernel may pick another of two equal values than the CPU's does
    is_real: bool = True  # whether they run in their own dtypes, to learn those
    move: Move | None = None


@dataclass
class _Operand:
    dtype: torch.dtype
    is_written: bool
    step: float = 0  # of its values on the way in
    gradient_step: float = 0


@dataclass
class _Result:
    dtype: torch.dtype
    is_new: bool  # whether it has memory of its own
    step: float = 0


class Step:
    """Stands for a node's op. `product_eps` is the coarsest rounding that its products may give their inputs."""

    def __init__(self, node: Node, function: Function, current: Pass, product_eps: float) -> None:
        self._call, self._function, self._pass, self._product_eps = as_op_call(node), function, current, product_eps
        self._spec = spec_of(self._call)
        self._operands: list[_Operand] = []  # of the floating tensors among its arguments, and then among its results
        self._results: list[_Result] = []
        self._keeps_dtypes = self._picks = False
        self._spared: torch.dtype | None = None  # inputs that this dtype holds get no noise

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._pass.is_real:
            return self._learn(args, kwargs)
        given = _floats((args, kwargs))
        operands = iter(self._operands)
        args, kwargs = _with_floats(lambda tensor: self._prepared(tensor, next(operands, None)), (args, kwargs))
        returned = self._wide_call(args, kwargs)
        for tensor, operand in zip(given, self._operands, strict=False):
            if operand.is_written:
                self._round(tensor, operand.dtype, _step(_eps(operand.dtype)))
        results = iter(self._results)
        return _with_floats(lambda tensor: self._finished(tensor, next(results, None), given), returned)

    def _learn(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        given = _floats((args, kwargs))
        versions = list(map(compat.version_of, given))
        returned = self._function(*args, **kwargs)
        named, pairs = written_tensors(self._call), zip(self._call.values(), (*args, *kwargs.values()), strict=True)
        written = {id(each) for value, live in pairs if named & set(tensors_in(value)) for each in _floats(live)}
        self._operands = [
            _Operand(tensor.dtype, id(tensor) in written or compat.version_of(tensor) != version)
            for tensor, version in zip(given, versions, strict=True)
        ]
        made = _floats(returned)
        self._results = [_Result(tensor.dtype, not _lies_in(tensor, given)) for tensor in made]
        numbers = [leaf for leaf in compat.tree_leaves((args, kwargs)) if isinstance(leaf, float)]
        writes = any(operand.is_written for operand in self._operands)
        self._keeps_dtypes = not writes and (self._spec.follows_dtype or bool(numbers and not made))
        if self._call.is_torch_op and (writes or all(result.is_new for result in self._results)):
            self._learn_steps(given, made or given[:1], numbers)
        else:  # a view, or another library's op, which may write to any argument
            for result in self._results:
                result.step = _step(_eps(result.dtype)) if result.is_new else 0
        return returned

    def _learn_steps(self, given: list[torch.Tensor], made: list[torch.Tensor], numbers: list[float]) -> None:
        """A kernel gives the rounded result for inputs that are a little off, and so does its backward pass."""
        spec, records = self._spec, tuple(map(_geometry, given))
        cotangents = {FIRST_OUTPUT: _geometry(made[0])} if made else {}
        call = replace(self._call, tensors=records, backward=(Backward(cotangents),))
        eps = max((self._product_eps, *(_eps(tensor.dtype) for tensor in made)))
        is_exact = spec.rounding is Rounding.EXACT
        rounds_numbers = any(not _fits(torch.tensor(numbers, dtype=torch.float64), each.dtype).all() for each in made)
        self._picks = spec.ambiguity is not None and bool(is_exact or spec.pooled_dims or not self._results)
        if self._picks:
            rounds_inputs = self._pass.breaks_ties
        else:
            rounds_inputs = (
                bool(self._results) and not is_exact and (rounds_numbers or spec.rounding is not Rounding.ONCE)
            )
        # Such an op sees an input like 3.0 as it is, so what it does at a corner there is not a matter of rounding.
        is_pointwise = spec.rounding is Rounding.ELEMENTWISE or spec.rows is Rows.ELEMENTS or spec.rounds_then_chooses
        if is_pointwise and not rounds_numbers and not any(tensor.is_complex() for tensor in given):
            only_chooses = spec.rounds_then_chooses and not spec.unordered  # so any value that no node has rounded
            self._spared = made[0].dtype if only_chooses and made else torch.bfloat16
        count = terms(call, FIRST_OUTPUT, made[0].numel()) if made else 0
        for number, (operand, tensor) in enumerate(zip(self._operands, given, strict=True)):
            operand.step = _step(eps, count) if rounds_inputs else 0
            sums = terms(call, Label.gradient(0, number), tensor.numel())
            operand.gradient_step = _step(max(eps, _eps(operand.dtype)), sums)
        finest = min((_eps(operand.dtype) for operand in self._operands), default=0)
        for result in self._results:
            if result.is_new and not (is_exact and _eps(result.dtype) <= finest):
                result.step = _step(_eps(result.dtype), count) + lost_share(eps, exponentials(call)) / _WIDE_STEPS

    def _prepared(self, tensor: torch.Tensor, operand: _Operand | None) -> torch.Tensor:
        if operand is None or operand.is_written:
            return tensor
        if move := self._pass.move:
            if operand.step:
                moved = move(tensor, operand.dtype, operand.step)
                tensor = torch.where(_fits(tensor.detach(), self._spared), tensor, moved) if self._spared else moved
                if self._picks:  # so that zeros are no ties either
                    tiny = torch.full_like(tensor, DTYPES["float32"].tiny)
                    tensor = tensor + (move(tiny, torch.float64, 1) - tiny)
            elif operand.gradient_step and tensor.requires_grad:
                tensor = tensor.view_as(tensor)
            _move_gradient(tensor, move, operand.dtype, operand.gradient_step)
        return tensor.to(operand.dtype) if self._keeps_dtypes else tensor

    def _wide_call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self._keeps_dtypes:
            return self._function(*args, **kwargs)
        if is_cast(self._call):
            return args[0].to(widest(self._results[0].dtype))
        args, kwargs = compat.tree_map_only(torch.dtype, widest, (args, kwargs))
        arguments = Arguments(self._call, self._spec)
        if (name := self._spec.eps_parameter) and arguments.get(name) is None:
            eps = min(_eps(self._operands[0].dtype), FLOAT32_EPS)
            args, kwargs = args[: arguments.position(name)], kwargs | {name: eps}
        return self._function(*args, **kwargs)

    def _finished(self, tensor: torch.Tensor, result: _Result | None, given: list[torch.Tensor]) -> torch.Tensor:
        tensor = tensor.to(widest(tensor.dtype))
        if result is None or not result.is_new:
            return tensor
        if _lies_in(tensor, given):  # a cast, which has nothing to do here
            tensor = tensor.clone()
        self._round(tensor, result.dtype, result.step)
        if self._pass.move and self._spec.rounding is not Rounding.ONCE:
            _move_gradient(tensor, self._pass.move, result.dtype, result.step)
        return tensor

    def _round(self, tensor: torch.Tensor, dtype: torch.dtype, step: float) -> None:
        """In place, so that a backward pass starts from rounded results too. What the dtype holds exactly stays."""
        if self._pass.move and step and 0 not in tensor.stride():
            values = tensor.data
            torch.where(_fits(values, dtype), values, self._pass.move(values, dtype, step), out=values)


def _move_gradient(tensor: torch.Tensor, move: Move, dtype: torch.dtype, step: float) -> None:
    if step and tensor.requires_grad:
        tensor.register_hook(partial(_moved, move, dtype, step))


def _moved(move: Move, dtype: torch.dtype, step: float, gradient: torch.Tensor | None) -> torch.Tensor | None:
    return gradient if gradient is None or gradient.is_sparse else move(gradient, dtype, step)


def _fits(values: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """Which of the values need no rounding. For float64, those that are short enough for float32."""
    narrow = {torch.float64: torch.float32, torch.complex128: torch.complex64}.get(dtype, dtype)
    return values.to(narrow).to(widest(dtype)) == values


def _floats(tree: Any) -> list[torch.Tensor]:
    return list(filter(_is_float, compat.tree_leaves(tree)))


def _with_floats(change: Callable[[torch.Tensor], torch.Tensor], tree: Any) -> Any:
    return compat.tree_map_only(torch.Tensor, lambda leaf: change(leaf) if _is_float(leaf) else leaf, tree)


def _lies_in(tensor: torch.Tensor, others: Iterable[torch.Tensor]) -> bool:
    return tensor.untyped_storage().data_ptr() in (other.untyped_storage().data_ptr() for other in others)


def _geometry(tensor: torch.Tensor) -> Tensor:
    return Tensor(DTYPE_NAMES[tensor.dtype], tuple(tensor.shape))

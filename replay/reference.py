"""What a call gives in float64 on the CPU, and how far that moves when its inputs are rounded."""

import math
from collections.abc import Callable

import numpy as np
import torch
from msgspec.structs import replace

from golden.dtypes import DTYPES
from golden.errors import GoldenError
from golden.judge.kinds import is_elementwise, is_exact
from golden.model import Call, Modes, Outcome, Reference, Symbol, Tensor, Value
from golden.store.journal import Journal
from golden.store.source import Source
from golden_recorder.devices import device_named
from golden_recorder.modes import applied
from golden_recorder.tensors import describe
from golden_recorder.values import Encoder
from golden_replay.execute import Live
from golden_replay.retarget import retarget

_PAIRS = 3
_SMALLEST_NUDGE = 2.0**-36  # well clear of float64's own rounding

Results = dict[str, np.ndarray]


def references(call: Call, outcome: Outcome, source: Source, journal: Journal, kind: str) -> dict[str, Reference]:
    """For each floating tensor of the outcome that the op can also compute in float64."""
    rounded = {
        label: tensor
        for label, tensor in outcome.tensors.items()
        if DTYPES[tensor.dtype].eps and tensor.size and not tensor.blank and not is_exact(call.name, label)
    }
    if not rounded:
        return {}
    precisions = {label: _precision(call, outcome, label) for label in rounded}
    step = max(_SMALLEST_NUDGE, *(DTYPES[name].eps for name in precisions.values()))
    try:
        compute = _in_float64(retarget(call, kind, device_named("cpu")), source, list(rounded))
        exact = compute(None, 0)
    except GoldenError:
        raise
    except Exception:  # the op has no float64 form on the CPU, so the judge uses a plain bound
        return {}
    exact = {label: value for label, value in exact.items() if value.shape == rounded[label].shape}
    with np.errstate(all="ignore"):
        moves = _moves(compute, exact, step)
        return {
            label: Reference(
                _stored(value, journal),
                _stored(
                    (moves[label] / step).astype(
                        np.float64 if precisions[label] in ("float64", "complex128") else np.float32
                    ),
                    journal,
                ),
                _terms(call, label, rounded[label]),
                precisions[label],
            )
            for label, value in exact.items()
        }


def _stored(values: np.ndarray, journal: Journal) -> Tensor:
    return describe(torch.from_numpy(np.asarray(values, order="C")), journal)


def _precision(call: Call, outcome: Outcome, label: str) -> str:
    """A result is only as fine as the coarsest dtype on its way: autocast's, and for a gradient the outputs'."""
    names = [outcome.tensors[label].dtype]
    outputs = [tensor.dtype for key, tensor in outcome.tensors.items() if key.startswith("out.")]
    if label.startswith("grad."):
        names += outputs
    if not is_elementwise(call.name):
        names += call.modes.autocast.values()
    return max(names, key=lambda name: DTYPES[name].eps)


def _terms(call: Call, label: str, result: Tensor) -> int:
    """About how many inputs feed one output: the ratio of a reduction, or the shared length of a contraction."""
    inputs = [*call.tensors, *(tensor for backward in call.backward for tensor in backward.cotangents.values())]
    *_, second, first = sorted([1, 1, *(tensor.size for tensor in inputs)])
    contraction = 1 if is_elementwise(call.name) else math.sqrt(first * second / result.size)
    return max(1, round(max(first / result.size, min(contraction, first))))


def _widen(value: Value) -> Value:
    if isinstance(value, Symbol) and value.kind == "dtype" and DTYPES[value.name].eps:
        return Symbol("dtype", "complex128" if DTYPES[value.name].is_complex else "float64")
    return value


def _in_float64(call: Call, source: Source, labels: list[str]) -> Callable[[int | None, float], Results]:
    """A function that makes the call with each input moved by about `step`, in directions drawn from `seed`."""
    call = replace(
        call, args=tuple(map(_widen, call.args)), kwargs={key: _widen(value) for key, value in call.kwargs.items()}
    )
    modes = Modes(grad=call.modes.grad, threads=torch.get_num_threads(), default_dtype="float64")
    cotangents = [list(backward.cotangents.values()) for backward in call.backward]
    arrays = {id(record): source.array(record) for group in (call.tensors, *cotangents) for record in group}

    def compute(seed: int | None, step: float) -> Results:
        rng = np.random.default_rng(seed)

        def build(record: Tensor) -> torch.Tensor:
            dtype = DTYPES[record.dtype]
            wide = np.complex128 if dtype.is_complex else np.float64 if dtype.eps else dtype.native
            values = np.array(arrays[id(record)], wide, order="C")
            if seed is not None and dtype.eps:
                parts = values.reshape(-1).view(np.float64)
                nudge = rng.random(len(parts), np.float32) * 2 - 1
                parts *= 1 + np.float64(step) * (nudge + np.copysign(np.float32(0.5), nudge))
            return torch.from_numpy(values)

        live, encode = Live(call, [build(record) for record in call.tensors]), Encoder()
        with applied(modes, "cpu"):
            encode(live.function(*live.args, **live.kwargs))
            results = {f"out.{index}": tensor for index, tensor in enumerate(encode.tensors)}
            for number, backward in enumerate(call.backward):
                wide = [build(record) for record in cotangents[number]]
                results |= live.gradients(number, backward, wide, results)
        found = {label: live.result(label, results) for label in labels if label in results or label.startswith("arg.")}
        return {
            label: tensor.detach()
            .to_dense()
            .to(torch.complex128 if tensor.is_complex() else torch.float64)
            .numpy(force=True)
            for label, tensor in found.items()
        }

    return compute


def _moves(compute: Callable[[int | None, float], Results], exact: Results, step: float) -> Results:
    """The smaller move of each opposite pair, so that a kink widens nothing, and the largest of the pairs."""

    def moved(seed: int, signed_step: float) -> Results:
        try:
            results = compute(seed, signed_step)
            return {label: np.abs(results[label] - value) for label, value in exact.items()}
        except Exception:  # the move left the op's domain
            return dict.fromkeys(exact, np.array(np.nan))

    largest = {label: np.zeros(value.shape) for label, value in exact.items()}
    for seed in range(_PAIRS):
        up, down = moved(seed, step), moved(seed, -step)
        for label in exact:
            np.fmax(largest[label], np.nan_to_num(np.fmin(up[label], down[label]), posinf=0), out=largest[label])
    return largest

"""Ops that models depend on and that OpInfo lacks: casts, copies, assignments, recurrent layers, fused optimizers."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from golden.suite import Input
from golden_recorder.suites.edges.sample import Sample, by_key, seed_for
from golden_replay.bridge import functions
from golden_replay.bridge.snapshot import TORCH_DTYPES

_FLOATS = ["float32", "float16", "bfloat16", "float64"]
_ALL = [*_FLOATS, "int64", "int32", "int16", "int8", "uint8", "bool", "complex64"]
_TARGETS = [*_ALL, "float8_e4m3fn", "float8_e5m2"]

Arguments = dict[int | str, Any]


def _data(dtype: str, *shape: int, seed: int = 0, low: float = 0, high: float = 9) -> Input:
    return Input(shape, dtype, "uniform", low, 2 if dtype == "bool" else high, seed=seed_for(seed))


def _casts(dtype: str) -> Iterator[Arguments]:
    yield from (by_key(_data(dtype, 4, 6), TORCH_DTYPES[target]) for target in _TARGETS if target != dtype)


def _copies(dtype: str) -> Iterator[Arguments]:
    yield by_key(_data(dtype, 3, 4, 6), _data(dtype, 3, 4, 6, seed=1))
    yield by_key(_data(dtype, 4, 6), _data(dtype, 6, seed=1))
    yield from (by_key(_data(dtype, 4, 6), _data(source, 4, 6, seed=1)) for source in ("float32", "int64"))


def _assignments(dtype: str) -> Iterator[Arguments]:
    target, index = _data(dtype, 5, 4, 6), Input((3,), "int64", "values", data=np.array([3, 0, 2]))
    yield by_key(target, (index,), _data(dtype, 3, 4, 6, seed=1))
    yield by_key(target, (slice(None), index), _data(dtype, 5, 3, 6, seed=1))
    yield by_key(target, (index, slice(None), index), _data(dtype, 3, 4, seed=1))
    yield by_key(target, (..., slice(1, None, 2)), _data(dtype, 5, 4, 1, seed=1))
    yield by_key(target, _data("bool", 5, 4, 6, seed=1), 1)
    yield by_key(target, -1, 1)


def _weights(dtype: str, gates: int, inputs: int, seed: int = 0) -> list[Input]:
    shapes = (gates * 4, inputs), (gates * 4, 4), (gates * 4,), (gates * 4,)
    return [_data(dtype, *shape, seed=seed + place, low=-0.5, high=0.5) for place, shape in enumerate(shapes)]


def _state(dtype: str, gates: int, *shape: int) -> Any:
    states = [_data(dtype, *shape, 4, seed=seed, low=-1, high=1) for seed in (20, 21)]
    return states if gates == 4 else states[0]


def _cells(gates: int, dtype: str) -> Iterator[Arguments]:
    yield by_key(_data(dtype, 3, 5, low=-1, high=1), _state(dtype, gates, 3), *_weights(dtype, gates, 5))


def _layers(gates: int, dtype: str) -> Iterator[Arguments]:
    for layers, directions, batch_first in (1, 1, False), (2, 1, True), (1, 2, True):
        weights = [
            weight
            for part in range(layers * directions)
            for weight in _weights(dtype, gates, 5 if part < directions else 4, seed=4 * part)
        ]
        steps = _data(dtype, *((3, 6) if batch_first else (6, 3)), 5, low=-1, high=1)
        state = _state(dtype, gates, layers * directions, 3)
        yield by_key(steps, state, weights, True, layers, 0.0, True, directions == 2, batch_first)


def _lists(dtype: str, count: int) -> list[list[Input]]:
    """Parameters, gradients, and then states that are positive."""
    return [
        [_data(dtype, *shape, seed=seed, low=-1 if seed < 2 else 0.1, high=1) for shape in ((5, 15), (6,))]
        for seed in range(count)
    ]


def _steps() -> list[Input]:
    return [Input((), "float32", "values", data=np.array(step)) for step in (1.0, 30.0)]


def _adam(dtype: str) -> Iterator[Arguments]:
    options = {"lr": 0.1, "beta1": 0.9, "beta2": 0.99, "weight_decay": 0.25, "eps": 1e-3, "maximize": False}
    yield by_key(*_lists(dtype, 4), [], _steps(), **options, amsgrad=False)
    yield by_key(*_lists(dtype, 5), _steps(), **options, amsgrad=True)


def _adagrad(dtype: str) -> Iterator[Arguments]:
    yield by_key(*_lists(dtype, 3), _steps(), lr=0.1, lr_decay=0.1, weight_decay=0.25, eps=1e-3, maximize=False)


def _sgd(dtype: str) -> Iterator[Arguments]:
    options = {"weight_decay": 0.25, "momentum": 0.9, "lr": 0.1, "dampening": 0.1}
    yield by_key(*_lists(dtype, 3), **options, nesterov=False, maximize=False, is_first_step=False)


def _integer_products(dtype: str) -> Iterator[Arguments]:
    yield by_key(_data(dtype, 24, 8, low=-128, high=128), _data(dtype, 8, 16, seed=1, low=-128, high=128))


_CASTS = "torch.Tensor.to"
_OPS: dict[str, tuple[list[str], Callable[[str], Iterator[Arguments]]]] = {
    _CASTS: (_TARGETS, _casts),
    "torch.Tensor.copy_": (_ALL, _copies),
    "torch.Tensor.__setitem__": (_ALL, _assignments),
    "torch.lstm_cell": (_FLOATS, partial(_cells, 4)),
    "torch.gru_cell": (_FLOATS, partial(_cells, 3)),
    "torch.lstm": (_FLOATS, partial(_layers, 4)),
    "torch.gru": (_FLOATS, partial(_layers, 3)),
    "torch.rnn_tanh": (_FLOATS, partial(_layers, 1)),
    "torch._fused_adam_": (_FLOATS, _adam),
    "torch._fused_adamw_": (_FLOATS, _adam),
    "torch._fused_adagrad_": (_FLOATS, _adagrad),
    "torch._fused_sgd_": (_FLOATS, _sgd),
    "torch._int_mm": (["int8"], _integer_products),
}


def _samples(op: str, dtype: str) -> list[Sample]:
    return [Sample(op, arguments, dtype, is_elementwise=op == _CASTS) for arguments in _OPS[op][1](dtype)]


def entries() -> Iterator[tuple[str, list[str], Callable[[str], list[Sample]]]]:
    """The name, the dtypes and the samples of each op that this torch has."""
    for op, (dtypes, _) in _OPS.items():
        if functions.is_known(op):
            yield op.rpartition(".")[2], dtypes, partial(_samples, op)

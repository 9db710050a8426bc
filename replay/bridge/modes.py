"""The state around a call that affects its result: read while recording, set again in replay."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

import torch

from golden.model.records import Modes
from golden_replay import compat
from golden_replay.bridge.snapshot import DTYPE_NAMES, TORCH_DTYPES
from golden_replay.devices import device_named
from golden_replay.devices.flags import Flag


@cache
def flags_of(kind: str) -> dict[str, Flag]:
    return device_named("cpu").flags() | device_named(kind).flags()


@cache
def _modes(kind: str, autocast: tuple[Any, ...], flags: tuple[Any, ...], *state: Any) -> Modes:
    grad, inference, threads, dtype, device = state
    moved = {
        name: value for (name, flag), value in zip(flags_of(kind).items(), flags, strict=True) if value != flag.default
    }
    casts = {device_kind: DTYPE_NAMES[cast] for device_kind, cast in autocast}
    return Modes(grad, inference, threads, DTYPE_NAMES[dtype], device and device.type, casts, moved)


def current_modes(kind: str) -> Modes:
    """The state that a call on this kind of device would run under now."""
    autocast: tuple[Any, ...] = ()
    if compat.is_any_autocast_enabled() and torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind):
        autocast = ((kind, torch.get_autocast_dtype(kind)),)
    return _modes(
        kind,
        autocast,
        tuple([flag.get() for flag in flags_of(kind).values()]),
        torch.is_grad_enabled(),
        torch.is_inference_mode_enabled(),
        torch.get_num_threads(),
        torch.get_default_dtype(),
        compat.default_device(),
    )


def _set_flags(values: dict[str, Any], kind: str) -> None:
    for name, flag in flags_of(kind).items():
        if name in values and flag.get() != values[name]:
            flag.set(values[name])


@contextmanager
def applied(modes: Modes, kind: str) -> Iterator[None]:
    """Run a block under recorded modes.

    A flag that the program left alone keeps this process's value, so a changed default shows in the results.
    The thread count stays as it is afterwards, because setting it restarts thread pools.
    """
    if modes.threads != torch.get_num_threads():
        torch.set_num_threads(modes.threads)
    with ExitStack() as stack:
        if modes.inference != torch.is_inference_mode_enabled():
            stack.enter_context(torch.inference_mode(modes.inference))
        if modes.grad != torch.is_grad_enabled():
            stack.enter_context(torch.set_grad_enabled(modes.grad))
        if TORCH_DTYPES[modes.default_dtype] is not torch.get_default_dtype():
            stack.callback(torch.set_default_dtype, torch.get_default_dtype())
            torch.set_default_dtype(TORCH_DTYPES[modes.default_dtype])
        if modes.default_device:
            stack.enter_context(torch.device(modes.default_device))
        for device_kind, dtype in modes.autocast.items():
            stack.enter_context(torch.autocast(device_kind, TORCH_DTYPES[dtype]))
        if modes.flags:
            # One flag can move another, so all are read before any is set, and all are put back.
            before = {name: flag.get() for name, flag in flags_of(kind).items()}
            stack.callback(_set_flags, before, kind)
            _set_flags({name: value for name, value in modes.flags.items() if value != before.get(name)}, kind)
        yield


@contextmanager
def neutral(name: str) -> Iterator[None]:
    """Run a block in the state of a new process, and then put back the program's thread count and generators."""
    kind = device_named(name).kind
    with ExitStack() as stack:
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        for device in {device_named("cpu"), device_named(name)}:
            if (state := device.generator_state()) is not None:
                stack.callback(device.restore_generator, state)
        stack.enter_context(compat.DisableAutocast())
        stack.enter_context(applied(Modes(flags={name: flag.default for name, flag in flags_of(kind).items()}), kind))
        yield

"""What a program can say to the recorder. Where nothing is recording, each of these does nothing."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from golden_recorder.capture.mode import Capture


def _capture() -> Capture | None:
    if "golden_recorder.program.autostart" in sys.modules:
        import torch  # noqa: F401 (under `golden record`, capture begins with this import)
    mode = sys.modules.get("golden_recorder.capture.mode")
    return mode.current_capture() if mode else None


def pause() -> None:
    """Stop recording calls until `resume`."""
    if capture := _capture():
        capture.filter.paused = True


def resume() -> None:
    """Record calls again, after `pause` or `paused=True`."""
    if capture := _capture():
        capture.filter.paused = False


def step() -> None:
    """End one step, for the `steps` filter of a program that has no optimizer."""
    if capture := _capture():
        capture.filter.count_step_by_hand()


def op(
    function: Callable[..., Any] | None = None,
    *,
    reference: Callable[..., Any] | None = None,
    name: str | None = None,
    rounds_like: Callable[..., Any] | None = None,
) -> Any:
    """Make each call of a function one case. Replay finds it when `--import` names its module.

    Given `reference`, a plain torch function with the same arguments, outputs and gradients are also judged against
    what that gives in float64. Given `rounds_like`, an op of torch such as `torch.matmul`, the function gets that op's
    tolerance.
    """
    from golden_recorder.capture.user_ops import register

    decorate = partial(register, reference=reference, name=name, rounds_like=rounds_like)
    return decorate(function) if function else decorate

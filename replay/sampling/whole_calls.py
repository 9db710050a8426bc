"""Draws from an op whose elements may depend on each other: attention, an RNN, or an op that has no row."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from golden.fingerprint import keys
from golden.fingerprint.format import Rate, Series
from golden.fingerprint.summaries import LEAST_ROUNDING, Summaries
from golden_replay.compat import differentiate, tree_map_only
from golden_replay.sampling.probe import Probe, seed_rules, tensors_in
from golden_replay.sampling.samplers.base import eps, widened
from golden_replay.sampling.units import BATCH

OUTPUTS = 4
GRADIENTS = 3
LOOKED_AT = 1 << 19  # elements of one output: its two ends
# A fixed cotangent with no pattern, from a generator that never changes its stream.
_SIGNS = np.random.RandomState(0).randint(2, size=8191, dtype=np.int8) * 2 - 1


class WholeCalls:
    """Draws from one live call. `pure` promises that it leaves its arguments alone, which saves copying them."""

    def __init__(self, probe: Probe, *, pure: bool = False) -> None:
        leaves = {id(t): t.detach().requires_grad_(t.requires_grad) for t in probe.tensors}
        args, kwargs = tree_map_only(Tensor, lambda t: leaves[id(t)], (probe.args, probe.kwargs))
        self.probe, self.pure = replace(probe, args=args, kwargs=kwargs), pure
        self.inputs = [leaf for leaf in leaves.values() if leaf.requires_grad and leaf.is_floating_point()][:GRADIENTS]
        outputs = self._call()
        self.work = max([1, *(tensor.numel() for tensor in outputs)])
        with probe.modes():
            casts = [torch.get_autocast_dtype(kind) for kind in {"cpu", probe.device.kind} if _autocasts(kind)]
        # What is computed in one precision and returned in another still has the rounding of the first.
        self.eps = max(
            [probe.least_eps, *map(eps, (*outputs, *leaves.values())), *(torch.finfo(cast).eps for cast in casts)]
        )

    def series(self, calls: int, seed: int) -> Series:
        summaries, step = Summaries(), max(1, BATCH // self.work)
        self.probe.seed(seed)
        for done in range(0, calls, step):
            rows, gaps = defaultdict(list), []
            for _ in range(min(step, calls - done)):
                outputs = self._call()
                gaps.append(self._gaps(outputs))
                for number, output in enumerate(outputs):
                    row = self._row(output)
                    rows[number, len(row), output.is_floating_point() or output.is_complex()].append(row)
            for (number, _, rounds), batch in rows.items():
                precision = (self.eps or 2.0**-23) if rounds else 0.0
                summaries.add(number, np.stack(batch), precision)
            for number in {number for gap in gaps for number in gap}:
                numbers = np.array([gap[number] for gap in gaps if number in gap])
                margin = 4 * max(self.eps, LEAST_ROUNDING)
                summaries.count(keys.gradient_fit(number), numbers, 0.0, margin)
        return summaries.series(calls)

    def draw_once(self) -> list[np.ndarray]:
        return [self._row(output) for output in self._call()]

    def check_seeds(self, seed: int) -> dict[str, Rate]:
        def apart(first: list[np.ndarray], second: list[np.ndarray]) -> int:
            return sum(not _alike(a, b, self.eps) for a, b in zip(first, second, strict=False))

        return seed_rules(self.probe, seed, self.draw_once, apart, independent=False)

    def _call(self) -> list[Tensor]:
        arguments: Any = self.probe.args, self.probe.kwargs
        with self.probe.modes():
            if not self.pure:
                arguments = tree_map_only(Tensor, _copy, arguments)
            result = self.probe.function(*arguments[0], **arguments[1])
        # An op that returns no tensor can only have written into its arguments.
        return [tensor for tensor in tensors_in(result) or tensors_in(arguments) if tensor.numel()][:OUTPUTS]

    def _row(self, output: Tensor) -> np.ndarray:
        flat = self.probe.fetch(output).reshape(-1)
        if len(flat) > LOOKED_AT:
            flat = torch.cat([flat[: LOOKED_AT // 2], flat[-LOOKED_AT // 2 :]])
        return widened(torch.view_as_real(flat.resolve_conj()).flatten() if flat.is_complex() else flat).numpy().copy()

    def _gaps(self, outputs: list[Tensor]) -> dict[int, float]:
        """For each input x, how far <gradient, x> is from <cotangent, output>, relative to the size of their terms.

        Where the op is linear in x, as attention is in its values, the gap is zero only if the backward pass used the
        forward pass's draw. Elsewhere its distribution still depends on that.
        """
        output = outputs[0] if outputs else None
        if not (self.inputs and output is not None and output.requires_grad and output.is_floating_point()):
            return {}
        signs = torch.from_numpy(np.resize(_SIGNS, output.shape))
        # cuDNN's attention can give wrong gradients once it has seen two layouts, so this is the recorded one.
        strides = self.probe.cotangent_strides
        layout = torch.empty_strided(output.shape, strides, device="meta") if len(strides) == output.dim() else signs
        cotangent = torch.empty_like(layout, dtype=output.dtype, device="cpu").copy_(signs)
        cotangent = cotangent if output.device.type == "cpu" else self.probe.device.place(cotangent)
        gradients = differentiate([output], [cotangent], self.inputs)
        forward, gaps = self.probe.fetch(output).double() * signs, {}
        for number, (x, gradient) in enumerate(zip(self.inputs, gradients, strict=True)):
            if gradient is not None and gradient.layout == torch.strided:
                backward = self.probe.fetch(gradient).double() * self.probe.fetch(x)
                size = float(forward.norm() + backward.norm())
                gaps[number] = abs(float(forward.sum() - backward.sum())) / size if size else 0.0
        return gaps


def _copy(tensor: Tensor) -> Tensor:
    """With the same strides, which compiled code relies on. Nothing can write to an expanded tensor."""
    copy = tensor.clone()
    if tensor.is_nested or copy.stride() == tensor.stride():
        return copy
    return tensor if 0 in tensor.stride() else tensor.new_empty_strided(tensor.shape, tensor.stride()).copy_(tensor)


def _autocasts(kind: str) -> bool:
    return torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind)


def _alike(a: np.ndarray, b: np.ndarray, precision: float) -> bool:
    """Whether two results come from one draw. Adding in another order moves values far less than another draw."""
    if a.shape != b.shape or a.dtype.kind != "f":
        return np.array_equal(a, b)
    largest = float(np.abs(np.nan_to_num(a, posinf=0, neginf=0)).max())
    return np.allclose(a, b, rtol=0, atol=8 * max(precision, 1e-5) * largest, equal_nan=True)

"""The signs of singular vectors and their like are free, and a gradient depends on them.

So each vector's cotangent takes that vector's sign. The loss is then the same function as when it was recorded.
"""

import numpy as np

from golden.model.labels import FIRST_OUTPUT, Label
from golden.model.records import Call
from golden.ops.lookup import spec_of


class Signs:
    """Those that turn the `recorded` vectors into the `found` ones. They are unit numbers where vectors are complex."""

    def __init__(self, call: Call, recorded: np.ndarray, found: np.ndarray) -> None:
        self._axes = signed_outputs(call)
        count = min(call.tensors[0].shape[-2:])  # further vectors span a null space, and have no gradient
        overlap = (recorded[..., :count].conj() * found[..., :count]).sum(-2)
        with np.errstate(all="ignore"):
            self._signs = np.nan_to_num(overlap / np.abs(overlap), nan=1)

    @property
    def changed(self) -> bool:
        return bool((self._signs != 1).any())

    def apply(self, label: Label, values: np.ndarray, backwards: bool = False) -> np.ndarray:
        if label not in self._axes or not values.size:
            return values
        axis = self._axes[label]
        signs = np.ones((*values.shape[:-2], values.shape[axis]), self._signs.dtype)
        signs[..., : self._signs.shape[-1]] = self._signs
        signs = signs.conj() if (axis == -2) != backwards else signs
        return values * np.expand_dims(signs, -3 - axis)


def signed_outputs(call: Call) -> dict[Label, int]:
    """The axis that numbers the vectors, by label."""
    ambiguity = spec_of(call).ambiguity
    return {Label.output(index): axis for index, axis in ambiguity.signed.items()} if ambiguity else {}


def deciding_output(call: Call) -> Label:
    """The output whose vectors decide the signs of all."""
    return next(iter(signed_outputs(call)), FIRST_OUTPUT)

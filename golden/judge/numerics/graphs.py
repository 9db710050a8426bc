"""How far two results of one graph may lie apart. `docs/reference/compiled.md` gives the reasons."""

import numpy as np

from golden.judge.numerics.tolerance import Tolerance
from golden.model.dtypes import DTYPES, FLOAT32_EPS
from golden.model.labels import Label
from golden.model.records import Call, Outcome, Tensor
from golden.ops.graphs import coarsest_eps

_SPREADS = 12  # that one element may be off by
_FEW = 16  # elements, below which their spreads say little about each other


class GraphTolerance(Tolerance):
    """The sensitivity of a graph's reference is the spread that noise in its nodes gives, in steps of the dtype."""

    size: int = 1
    coarsest: float = 0.0  # the largest `eps` that the call shows, for where there is no reference
    nodes: int = 1

    @property
    def bounds_the_mean(self) -> bool:
        return bool(self.dtype.eps)

    @property
    def has_tail(self) -> bool:
        """A few noisy runs show the spread of a gradient's sums only roughly, most of all behind a corner."""
        return self.gradient

    def plain(self, size: np.ndarray) -> np.ndarray:
        """That of one op, grown with the nodes. A narrow type's grows slowly, since it is wide from the start."""
        one_node = Tolerance(self.dtype, self.coarsest, gradient=self.gradient)
        return one_node.plain(size) * self.nodes ** (0.5 if self.coarsest <= FLOAT32_EPS else 0.25)

    def referenced(self, size: np.ndarray, sensitivity: np.ndarray, best: float) -> np.ndarray:
        return self.steps * (self.eps * size + self._tiny) + _SPREADS * self._spread(size, sensitivity)

    def everywhere(self, size: np.ndarray, sensitivity: np.ndarray | None = None) -> np.ndarray:
        if sensitivity is None:
            return self.plain(size)
        return super().everywhere(size) + self._spread(size, sensitivity)

    def _spread(self, size: np.ndarray, sensitivity: np.ndarray) -> np.ndarray:
        spread = self.eps * np.where(np.isfinite(sensitivity), sensitivity, size)
        return 2 * spread if self.size < _FEW else spread


def graph_tolerance(call: Call, outcome: Outcome, label: Label, result: Tensor, *, against_oracle: bool) -> Tolerance:
    assert call.graph
    dtype, results = DTYPES[result.dtype], (result, *outcome.tensors.values())
    return GraphTolerance(
        dtype,
        dtype.eps,
        gradient=label.is_gradient,
        against_oracle=against_oracle,
        rounds_inputs=True,
        size=result.size,
        coarsest=max(coarsest_eps(call), *(DTYPES[tensor.dtype].eps for tensor in results)),
        nodes=max(len(call.graph.nodes), 1),
    )

"""The commonest faults' triggers for each kernel of an op, since its arguments may choose among several."""

from collections.abc import Hashable, Sequence

from golden_recorder.suites.edges.design.draft import Draft, richness
from golden_recorder.suites.edges.design.sizes import Resizable, add_long_results
from golden_recorder.suites.edges.rules import forms, values
from golden_recorder.suites.edges.sample import Sample

_MOST_ROUTES = 12
_LAYOUTS = ("sliced", "offset")


def add_kernels(draft: Draft, given: Sequence[Sample], resizable: Sequence[Resizable]) -> None:
    """For the richest call on each route through torch's kernels."""
    routes: dict[Hashable, Sample] = {}
    for sample in sorted(given, key=lambda sample: -richness(sample)):
        if sample.size:
            routes.setdefault(draft.probe.route(sample), sample)
    stretched = {draft.probe.route(seed) for seed, _ in resizable}
    for route, sample in list(routes.items())[:_MOST_ROUTES]:
        _add_layouts(draft, sample)
        _add_nan(draft, sample)
        if route not in stretched and not sample.row.view:
            add_long_results(draft, sample)


def _add_layouts(draft: Draft, sample: Sample) -> None:
    """A predicate shows a misread element only among values that would give the other answer."""
    trial = draft.add_with_gradients(sample)
    is_predicate = trial and any(dtype == "bool" for _, dtype in trial.outputs) and not sample.is_elementwise
    for layout in _LAYOUTS:
        for key in forms.tensor_keys(sample):
            draft.add_with_gradients(moved := forms.laid_out(sample, layout, [key]))
            for name in ("all-zero", "last-nonzero", "last-zero", "constant") if is_predicate else ():
                draft.add(values.with_values(moved, name))
        if trial and trial.has_gradient:
            draft.add_with_gradients(forms.with_cotangents(sample, layout))


def _add_nan(draft: Draft, sample: Sample) -> None:
    """In each argument, beside milder values if the call is otherwise undefined. Then in the cotangent."""
    mild = values.with_values(sample, "all-positive")
    for path in list(sample.data)[:3]:
        draft.add_first(values.with_values(each, "nan", [path]) for each in (sample, mild))
    draft.add(values.with_values(sample, "nan-among-zeros"))
    draft.add_nan_in_cotangents(sample)
    if sample.is_elementwise:  # a clamp hands it on only within its bounds
        draft.add_nan_in_cotangents(values.with_values(sample, "small"))

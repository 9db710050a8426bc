"""Which layouts and forms each op gets."""

from collections.abc import Sequence
from dataclasses import replace

from golden.model.dtypes import DTYPES
from golden_recorder.suites.edges.design.draft import Draft
from golden_recorder.suites.edges.rules import forms, values
from golden_recorder.suites.edges.sample import OUT, Key, Sample


def add_layouts(draft: Draft, seeds: Sequence[Sample]) -> None:
    """Each layout in each argument in turn, with gradients and then in another dtype. Then in all arguments at once."""
    for key in dict.fromkeys(key for seed in seeds for key in forms.tensor_keys(seed)):
        for able in _by_layout(seeds, key):
            next(filter(draft.add_with_gradients, draft.shuffled(able)), None)
            if not seeds[0].row.sampling:
                draft.add_first(map(draft.retyped, draft.shuffled(able)[:2]))
    for seed in seeds:
        for layout in ("transposed", "sliced", "channels_last"):
            draft.add(forms.laid_out(seed, layout, forms.tensor_keys(seed)))
    if dtype := next((dtype for dtype in draft.entry.dtypes if DTYPES[dtype].is_complex), None):
        seed = values.retyped(seeds[0], dtype)
        for key in forms.tensor_keys(seed):
            draft.add_with_gradients(forms.laid_out(seed, "conjugated", [key]))


def _by_layout(samples: Sequence[Sample], key: Key) -> list[list[Sample]]:
    """For each layout, the samples that can have it in this argument, with it."""
    found: dict[str, list[Sample]] = {}
    for sample in samples:
        for layout in forms.layouts_of(sample, key):
            found.setdefault(layout, []).append(forms.laid_out(sample, layout, [key]))
    return list(found.values())


def add_forms(draft: Draft, seeds: Sequence[Sample]) -> None:
    """With no gradient and with each alone, with each layout of cotangent, with `out=`, in place, in other modes."""
    for seed in seeds:
        draft.add(seed)
    for key in forms.tensor_keys(seeds[0]):
        draft.add(forms.with_gradients(seeds[0], [key]))
    _add_cotangents(draft, seeds)
    if draft.entry.has_out:
        _add_out(draft, seeds)
    if draft.entry.in_place:
        in_place = [replace(seed, op=draft.entry.in_place) for seed in seeds]
        _add_written(draft, in_place, 0)
        draft.add_with_gradients(in_place[0])
    _add_modes(draft, seeds)


def _add_cotangents(draft: Draft, seeds: Sequence[Sample]) -> None:
    done: set[str] = set()
    for seed in seeds:
        if (trial := draft.add_with_gradients(seed)) and trial.has_gradient and trial.outputs:
            if not done:
                draft.add_nan_in_cotangents(seed)
            for layout in forms.layouts_for(*trial.outputs[0]):
                if layout not in done and draft.add_with_gradients(forms.with_cotangents(seed, layout)):
                    done.add(layout)


def _add_out(draft: Draft, seeds: Sequence[Sample]) -> None:
    trials = [(seed, trial) for seed in seeds if (trial := draft.add(seed)) and trial.outputs]
    _add_written(draft, [forms.with_out(*pair) for pair in trials], OUT)
    draft.add_first(forms.with_empty_out(*pair) for pair in trials)
    if seeds[0].is_elementwise and seeds[0].data:
        draft.add(forms.with_out_in_place(seeds[0]))
    for dtype in draft.halves:
        for seed in seeds[:3]:
            draft.add(draft.with_out(values.retyped(seed, dtype)))


def _add_written(draft: Draft, samples: Sequence[Sample], key: Key) -> None:
    """These calls, and each layout in the argument that takes their result."""
    for able in _by_layout(list(filter(draft.add, samples)), key):
        draft.add_first(draft.shuffled(able))


def _add_modes(draft: Draft, seeds: Sequence[Sample]) -> None:
    row = seeds[0].row
    for seed in seeds if row.unordered or row.access or row.product else seeds[:1]:
        if not seed.is_elementwise:
            draft.add_with_gradients(forms.under(seed, "deterministic", 1))
        if row.product:
            draft.add_with_gradients(forms.under(seed, "attention.flash" if row.attends else "mkldnn", False))

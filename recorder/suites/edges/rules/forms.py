"""Rules that make the same computation in another way: other layouts, `out=`, in place, and with gradients."""

import math
from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache

from golden.model.dtypes import DTYPES
from golden.model.geometry import Shape
from golden.ops.spec import Access
from golden.suite import STRIDES, Input
from golden_recorder.suites.edges.probe import Trial
from golden_recorder.suites.edges.sample import OUT, Key, Sample, is_floating, seed_for, shape_of, word_for

REPEATING = ("expanded", "broadcast", "single")  # nothing may be written into these
_MOVED = ("unaligned", "offset")


@lru_cache(maxsize=1024)
def layouts_for(shape: Shape, dtype: str) -> list[str]:
    """Those that differ for such a tensor, from one another and from the contiguous one."""
    if 0 in shape:
        return []
    by_steps: dict[Shape, str] = {}
    for layout, strides in STRIDES.items():
        if layout != "channels_last" or len(shape) > 2:
            by_steps.setdefault(
                tuple(step for step, size in zip(strides(shape), shape, strict=True) if size > 1), layout
            )
    lazy = ["conjugated"] if DTYPES[dtype].is_complex else []
    return [*list(by_steps.values())[1:], *_MOVED, *lazy]


def layouts_of(sample: Sample, key: Key) -> list[str]:
    """Those of one argument, which may be a list of tensors."""
    if sample.row.access in (Access.WHOLE_STORAGE, Access.GROWS_STORAGE):
        return []
    tensors = (tensor for path, tensor in sample.tensors.items() if path[0] == key)
    found = dict.fromkeys(layout for tensor in tensors for layout in layouts_for(shape_of(tensor), tensor.dtype))
    barred = [*(REPEATING if key in _written(sample) else ()), *(["conjugated"] if sample.row.sampling else ())]
    return [layout for layout in found if layout not in barred]


def _written(sample: Sample) -> list[Key]:
    if sample.row.writes or (sample.row.when and "writes" in sample.row.when.changes):
        return [key for key in sample.arguments if key != 0 or sample.name.endswith("_")]
    return [OUT, 0] if sample.name.endswith("_") or sample.arguments.get("inplace") else [OUT]


def tensor_keys(sample: Sample) -> list[Key]:
    return list(dict.fromkeys(path[0] for path in sample.tensors))


def laid_out(sample: Sample, layout: str, keys: Iterable[Key]) -> Sample:
    """The call with this layout in those of the arguments that can have it."""
    able = [key for key in keys if layout in layouts_of(sample, key)]
    changes = {path: replace(tensor, layout=layout) for path, tensor in sample.tensors.items() if path[0] in able}
    return sample.having(changes, f"{'-'.join(map(word_for, able))}-{layout}") if able else sample


def with_gradients(sample: Sample, keys: Iterable[Key] | None = None) -> Sample:
    """The call with a gradient for all of its floating data, or for some arguments."""
    graded = {
        id(tensor): replace(tensor, grad=True)
        for path, tensor in sample.data.items()
        if is_floating(tensor.dtype) and (keys is None or path[0] in keys)
    }
    return sample.having({path: graded[id(each)] for path, each in sample.data.items() if id(each) in graded})


def with_cotangents(sample: Sample, layout: str) -> Sample:
    return sample.having({}, f"cotangent-{layout}", cotangent_layout=layout)


def with_nan_in_cotangents(sample: Sample) -> Sample:
    """Loss scaling relies on a backward pass to hand it on."""
    return sample.having({}, "cotangent-nan", cotangent_layout="contiguous", cotangent_specials=(math.nan,))


def with_out(sample: Sample, trial: Trial) -> Sample:
    """The call with `out=` buffers, which hold values so that an element that it fails to write shows."""
    buffers = [
        Input(
            shape,
            dtype,
            "uniform",
            0 if dtype == "bool" else 40,
            2 if dtype == "bool" else 90,
            seed=seed_for(100 + place),
        )
        for place, (shape, dtype) in enumerate(trial.outputs)
    ]
    return sample.having({(OUT,): buffers[0] if trial.is_one_tensor else tuple(buffers)}, "out")


def with_empty_out(sample: Sample, trial: Trial) -> Sample:
    """The call with `out=` buffers that it has to resize."""
    return with_out(sample, trial._replace(outputs=[((0,), dtype) for _, dtype in trial.outputs]))


def with_out_in_place(sample: Sample) -> Sample:
    """The call with its first argument as its `out=`."""
    return sample.having({(OUT,): sample.arguments[0]}, "out-is-arg0")


def under(sample: Sample, flag: str, value: bool | int) -> Sample:
    return sample.having({}, flag if value else f"no-{flag}", flags={flag: value})

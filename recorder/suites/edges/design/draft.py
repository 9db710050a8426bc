"""One entry's cases, while they are being chosen."""

import itertools
import random
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace

from golden.model.dtypes import DTYPES, FLOAT32_EPS
from golden.model.recipes import seed_of
from golden.ops.lookup import argument, spec_of
from golden.suite import Input
from golden_recorder.suites.edges.entries import Entry
from golden_recorder.suites.edges.probe import Probe, Trial
from golden_recorder.suites.edges.rules import forms, values
from golden_recorder.suites.edges.sample import SAMPLE_SIZE, Path, Sample, is_floating, shape_of

HALVES = ("float16", "bfloat16")
_MOST_WHOLE = 5000  # elements of results that are kept whole because they have several right answers
_MOST_FACTORS = 1 << 14  # the same for a factorisation, which no choice of values makes unique


class Draft:
    def __init__(self, entry: Entry, probe: Probe) -> None:
        self.entry, self.probe, self.dtype = entry, probe, entry.dtypes[0]
        self.halves = [dtype for dtype in HALVES if dtype in entry.dtypes]
        self.random = random.Random(seed_of(f"{entry.name} {entry.variant}"))
        self.samples: list[Sample] = []
        self._tried: dict[Hashable, Trial | None] = {}
        self._other_dtypes = itertools.cycle(self.halves + entry.dtypes[1:] + self.halves or entry.dtypes)

    def add(self, sample: Sample) -> Trial | None:
        """Make it a case, if torch defines it and it can be judged. No call is added twice."""
        key = signature(sample)
        if key not in self._tried:
            trial = self.probe.defined(sample)
            self._tried[key] = trial if trial and self.add_untried(sample, trial) else None
        return self._tried[key]

    def add_untried(self, sample: Sample, like: Trial) -> bool:
        """Make it a case, on the strength of what a call like it gave."""
        if judgeable := _judgeable(sample, like):
            self.samples.append(judgeable)
        return judgeable is not None

    def add_first(self, samples: Iterable[Sample]) -> Trial | None:
        return next(filter(None, map(self.add, samples)), None)

    def add_with_gradients(self, sample: Sample) -> Trial | None:
        """With as many gradients as the op has, which may be none."""
        is_erratic = sample.is_solver and DTYPES[sample.dtype].is_complex  # those do not even repeat their own bits
        keys = forms.tensor_keys(sample) if is_floating(sample.dtype) and not is_erratic else []
        graded = (forms.with_gradients(sample, keys[:count]) for count in range(len(keys), 0, -1))
        return self.add_first(graded) or (None if sample.cotangent_layout else self.add(sample))

    def add_values(self, sample: Sample, name: str, paths: Iterable[Path] | None = None) -> None:
        """With these values, and with gradients if those are well defined there."""
        add = self.add_with_gradients if values.has_gradients(sample, name) else self.add
        add(values.with_values(sample, name, paths))

    def add_nan_in_cotangents(self, sample: Sample) -> None:
        """Not in a complex one, where a formula may or may not carry the NaN of one part into the other."""
        trial = self.add_with_gradients(sample)
        is_real = trial and trial.has_gradient and not any(DTYPES[dtype].is_complex for _, dtype in trial.outputs)
        if is_real and not (sample.is_solver or sample.row.sampling):
            self.add_with_gradients(forms.with_nan_in_cotangents(sample))

    def retyped(self, sample: Sample) -> Sample:
        """In the next of the op's other dtypes, among which the 16-bit ones come up most."""
        return values.retyped(sample, next(self._other_dtypes))

    def with_out(self, sample: Sample) -> Sample:
        trial = self.probe.accepted(sample)
        return forms.with_out(sample, trial) if trial and trial.outputs else sample

    def shuffled(self, samples: Sequence[Sample]) -> list[Sample]:
        """In a seeded order in which the rich ones tend to come first."""
        return sorted(samples, key=lambda sample: -richness(sample) * self.random.uniform(0.2, 1))


def signature(sample: Sample) -> Hashable:
    """Equal for calls that differ only in values for which they have no word."""
    leaves = tuple(
        (path, leaf.shape, leaf.dtype, leaf.layout, leaf.grad) if type(leaf) is Input else (path, repr(leaf))
        for path, leaf in sample.leaves.items()
    )
    return sample.op, sample.words, leaves


def richness(sample: Sample) -> float:
    """Higher the more dimensions it has in which a layout or an order can matter, and the fewer others."""
    lengths = [size for tensor in sample.tensors.values() for size in shape_of(tensor) or [1]]
    if not lengths or 0 in lengths:
        return 0.01
    long = sum(size > 1 for size in lengths)
    return 0.02 + (long / len(lengths)) ** 2 * min(long, 6)


def _judgeable(sample: Sample, trial: Trial) -> Sample | None:
    """Where a call has several right answers, a wrong one can be told from them only with all of it at hand."""
    if trial.draws and not sample.row.sampling:
        return None
    is_small = max(trial.size, sample.size) <= SAMPLE_SIZE
    if is_small or not sample.row.ambiguity or not spec_of(sample.call).ambiguity or _has_one_answer(sample):
        return sample
    if trial.size + (sample.size if trial.has_gradient else 0) <= (_MOST_FACTORS if sample.is_solver else _MOST_WHOLE):
        return replace(sample, is_whole=True)
    return None


def _has_one_answer(sample: Sample) -> bool:
    def is_untied(tensor: Input) -> bool:
        is_fine = 0 < DTYPES[tensor.dtype].eps <= FLOAT32_EPS
        return is_fine and tensor.kind == "distinct" and not tensor.specials and tensor.layout not in forms.REPEATING

    is_unsorted = argument(sample.call, "sorted") is False
    return not sample.is_solver and not is_unsorted and all(map(is_untied, sample.data.values()))

"""Which variations each op gets.

Their product would be millions of calls. So each variation comes alone, on a few seeds that between them have every
kind of argument, and then seeded mixtures pair each with others.
"""

from golden_recorder.suites.edges.design import forms, kernels, mixtures, sizes, values
from golden_recorder.suites.edges.design.draft import Draft
from golden_recorder.suites.edges.design.seeds import add_given, seeds_among
from golden_recorder.suites.edges.entries import Entry
from golden_recorder.suites.edges.probe import Probe
from golden_recorder.suites.edges.sample import Sample


def samples_of(entry: Entry, probe: Probe) -> list[Sample]:
    """All of an entry's cases. They depend on no other entry."""
    draft = Draft(entry, probe)
    if not (given := add_given(draft)):
        return draft.samples
    seeds = seeds_among(draft, given)
    values.add_dtypes(draft, seeds)
    forms.add_layouts(draft, seeds)
    forms.add_forms(draft, seeds)
    if not seeds[0].row.sampling:  # a fingerprint costs what a hundred other cases do
        values.add_options(draft, given, seeds)
        values.add_values(draft, seeds)
        resizable = sizes.resizable_among(draft, seeds)
        sizes.add_sizes(draft, resizable)
        mixtures.add_mixtures(draft, given, resizable)
        kernels.add_kernels(draft, given, resizable)
    return draft.samples

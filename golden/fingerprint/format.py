"""A fingerprint's bytes: these records as JSON, compressed with zlib. A change here is a change of file format."""

import zlib
from itertools import accumulate, pairwise
from typing import Annotated

import msgspec
import numpy as np
from msgspec import Meta, field
from msgspec.structs import replace

from golden.errors import DamagedError
from golden.fingerprint.histogram import KEY_TYPES, Histogram, Kind
from golden.model.records import Record

MAX_BYTES = 8000
MAX_JSON_BYTES = 1 << 18
MAX_BINS = 512

Count = Annotated[int, Meta(ge=0, le=1 << 50)]
Positive = Annotated[int, Meta(ge=1, le=1 << 50)]
Margin = Annotated[float, Meta(ge=0)]
Name = Annotated[str, Meta(max_length=200, pattern=r"\A[ -~]*\Z")]


class View(Record, frozen=True):
    """A histogram of one aspect of the draws."""

    kind: Kind
    shift: Annotated[int, Meta(ge=0, le=63)]
    steps: Annotated[tuple[int, ...], Meta(min_length=1, max_length=MAX_BINS)]  # the first bin, then differences
    counts: tuple[Positive, ...]
    overlap: Positive = 1  # how many counted items one independent draw can affect
    relative: Margin = 0.0  # rounding may move a value v by relative * |v| + absolute
    absolute: Margin = 0.0

    def __post_init__(self) -> None:
        if len(self.steps) != len(self.counts) or any(step < 1 for step in self.steps[1:]):
            raise ValueError("bins and counts do not match")
        keys = np.iinfo(KEY_TYPES[self.kind])
        if (
            self.shift >= keys.bits
            or self.steps[0] << self.shift < keys.min
            or sum(self.steps) << self.shift > keys.max
        ):
            raise ValueError("a bin is out of range")

    def histogram(self) -> Histogram:
        return Histogram(self.kind, self.shift, np.array(list(accumulate(self.steps))), np.array(self.counts))


def view_of(histogram: Histogram, overlap: int = 1, relative: float = 0.0, absolute: float = 0.0) -> View:
    steps = tuple(after - before for before, after in pairwise([0, *histogram.bins.tolist()]))
    absolute = float(np.nan_to_num(absolute))  # JSON has no infinity
    return View(histogram.kind, histogram.shift, steps, tuple(histogram.counts.tolist()), overlap, relative, absolute)


class Rate(Record, frozen=True):
    """How often something happened."""

    hits: Count
    trials: Positive
    overlap: Positive = 1
    exact: bool = False  # a correct sampler never hits, so one hit is proof

    def __post_init__(self) -> None:
        if self.hits > self.trials:
            raise ValueError("more hits than trials")


class Series(Record, frozen=True):
    """Repeated calls at one size."""

    size: Count  # independent units in each call, or 1 where the call is the unit
    calls: Count
    resized: bool = False
    views: dict[Name, View] = field(default_factory=dict)
    rates: dict[Name, Rate] = field(default_factory=dict)


class NamedDistribution(Record, frozen=True):
    """The distribution of the `values` view, as `scipy.stats` names it."""

    name: Name
    args: tuple[float, ...]


class Fingerprint(Record, frozen=True):
    series: Annotated[tuple[Series, ...], Meta(max_length=8)] = ()
    rules: dict[Name, Rate] = field(default_factory=dict)
    textbook: NamedDistribution | None = None
    computed: bool = False  # arithmetic follows the draw, so rounding may differ even on one kind of device


def encode(fingerprint: Fingerprint) -> bytes:
    """The bytes to store. The finest histograms are halved until they fit in `MAX_BYTES`."""
    limit = MAX_BINS
    while len(blob := zlib.compress(msgspec.json.encode(fingerprint))) > MAX_BYTES and limit > 2:
        limit //= 2
        fingerprint = replace(fingerprint, series=tuple(_reduced(series, limit) for series in fingerprint.series))
    return blob


def _reduced(series: Series, limit: int) -> Series:
    views = {
        name: view_of(view.histogram().reduced(limit), view.overlap, view.relative, view.absolute)
        for name, view in series.views.items()
    }
    return replace(series, views=views)


def decode(blob: bytes | np.ndarray) -> Fingerprint:
    try:
        if len(blob) > MAX_BYTES:
            raise ValueError("it is too large")
        stream = zlib.decompressobj()
        text = stream.decompress(bytes(blob), MAX_JSON_BYTES)
        if not stream.eof:
            raise ValueError("it is cut short or too large")
        return msgspec.json.decode(text, type=Fingerprint)
    except (zlib.error, ValueError, msgspec.DecodeError, RecursionError) as error:
        raise DamagedError("A fingerprint in the recording", str(error)) from None

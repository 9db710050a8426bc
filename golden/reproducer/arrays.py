"""A script's arrays as Python source, where they are short or repeat themselves. It then needs no data file."""

import textwrap
from collections.abc import Collection, Iterator, Mapping

import numpy as np

ALLOWED, FLOAT64 = ": allowed", ": float64"  # end the names of the arrays that go with an expected one
_MOST_NUMBERS = 2048  # in one script
_SHORT = 16  # an array up to this long is written out, even if it repeats
_LONGEST_PERIOD = 64
_LEAST_REPEATS = 3
_MOST_UNEVEN = 4
_WIDTH = 112


class _TooLong(Exception):
    pass


def array_sources(arrays: Mapping[str, np.ndarray], bfloat16: Collection[str] = ()) -> dict[str, str] | None:
    """An expression for each, or None if they are too long. Those in `bfloat16` hold the bits of that type."""
    sources, room = {}, _MOST_NUMBERS
    for name in sorted(arrays, key=lambda name: name.endswith(FLOAT64)):
        array = np.asarray(arrays[name])
        if name.endswith(ALLOWED) and array.size > _LONGEST_PERIOD:
            array = _evened(array, np.asarray(arrays[name.removesuffix(ALLOWED)]))
        if name in bfloat16:
            array = (array.astype(np.uint32) << np.uint32(16)).view(np.float32)
        try:
            source, used = _source(array, room)
        except _TooLong:
            if name.endswith(FLOAT64):  # it is only shown
                continue
            return None
        sources[name], room = f"bfloat16({source})" if name in bfloat16 else source, room - used
    return sources


def _evened(allowed: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """The least tolerance of each expected value, where the rest differ from it only as measured ones do by chance."""
    if allowed.shape != expected.shape:
        return allowed
    distinct, kinds = np.unique(expected, return_inverse=True)
    least = np.full(len(distinct), np.inf, allowed.dtype)
    np.fmin.at(least, kinds.ravel(), allowed.ravel())
    evened = least[kinds].reshape(allowed.shape)
    return np.where(allowed / _MOST_UNEVEN <= evened, evened, allowed)


def _source(array: np.ndarray, room: int) -> tuple[str, int]:
    """The expression, and how many numbers it holds."""
    flat = np.ascontiguousarray(array).reshape(-1)
    numbers = flat.view(flat.real.dtype)
    runs = list(_runs(numbers.view(f"u{numbers.itemsize}"), room))
    if not all(_survives_text(numbers[start : start + period]) for start, period, _ in runs):
        numbers = numbers.view(f"u{numbers.itemsize}")
    lists = [(_listed(numbers[start : start + period]), length) for start, period, length in runs]
    if all(period == length for _, period, length in runs):
        source = f"np.array({lists[0][0] if lists else '[]'}, {numbers.dtype.name!r})"
    else:
        source = f"repeated({numbers.dtype.name!r}, {', '.join(f'({text}, {length})' for text, length in lists)})"
    if numbers.dtype != flat.dtype:
        source += f".view({flat.dtype.name!r})"
    if array.ndim != 1:
        source += f".reshape({array.shape!r})"
    return "\n        ".join(textwrap.wrap(source, _WIDTH, break_on_hyphens=False)), sum(run[1] for run in runs)


def _runs(bits: np.ndarray, room: int) -> Iterator[tuple[int, int, int]]:
    """The start, period and length of each stretch. One that does not repeat is its own period."""
    start = at = 0
    while at < len(bits):
        period, length = _repeat_at(bits[at:]) if len(bits) > _SHORT else (0, 0)
        room -= period or 1
        if room < 0:
            raise _TooLong
        if period:
            if start < at:
                yield start, at - start, at - start
            yield at, period, length
            start = at + length
        at += length or 1
    if start < at:
        yield start, at - start, at - start


def _repeat_at(bits: np.ndarray) -> tuple[int, int]:
    """The period and length of the longest repetition at the start, or zeros."""
    best = 0, 0
    for period in (np.flatnonzero(bits[1 : _LONGEST_PERIOD + 1] == bits[0]) + 1).tolist():
        if best[1] < len(bits):
            length = _reach(bits, period)
            if length >= max(_LEAST_REPEATS * period, _SHORT, best[1] + 1):
                best = period, length
    return best


def _reach(bits: np.ndarray, period: int) -> int:
    """How far the first `period` elements repeat. It looks no further than it must, since an array may be huge."""
    start = period
    while start < len(bits):
        stop = min(4 * start + _LONGEST_PERIOD, len(bits))
        if (breaks := np.flatnonzero(bits[start:stop] != bits[start - period : stop - period])).size:
            return start + int(breaks[0])
        start = stop
    return len(bits)


def _text(number: np.generic) -> str:
    if number.dtype.kind != "f" or np.isfinite(number):
        return str(number)
    return f"{'-' if np.signbit(number) else ''}np.{'nan' if np.isnan(number) else 'inf'}"


def _listed(numbers: np.ndarray) -> str:
    return f"[{', '.join(map(_text, numbers))}]"


def _survives_text(numbers: np.ndarray) -> bool:
    """A NaN's payload does not."""
    if numbers.dtype.kind != "f":
        return True
    read = [float(_text(number).replace("np.", "")) for number in numbers]
    return np.array(read, numbers.dtype).tobytes() == numbers.tobytes()

"""Puts plain values in place of a call's own, but for the few that trigger its failure."""

import math
from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from golden.model.geometry import stored_count
from golden.model.recipes import generate
from golden.shrinker.draft import Draft, Key, name_of
from golden.shrinker.operand import Operand
from golden.shrinker.search import Answer, Search
from golden.store.likeness import recipe_like
from golden.store.memory import MemoryStore
from golden.support.wording import counted

_MOST_DISTINCT = 64  # elements. A larger tensor repeats a few values, which a script can write briefly.
_PERIOD = 7  # which shares no factor with the widths of vectors and tiles
_MOST_PARTS = 16
_FEW = 8  # values of a recording that may stay
_MOST_SHOWN = 4


def _has_values(operand: Operand) -> bool:
    is_number = operand.dtype.eps or operand.dtype.name == operand.dtype.native
    return bool(is_number and operand.size and not operand.is_blank)


def _steps(operand: Operand, turn: int) -> tuple[np.ndarray, int]:
    """Whole numbers in no order, and a bound above them. `turn` makes two operands differ."""
    count = operand.bits.size if operand.bits.size <= _MOST_DISTINCT else _PERIOD
    stride = next(step for step in range(count * 5 // 8, 2 * count + 1) if math.gcd(step, count) == 1)
    return np.resize((np.arange(count) + 1 + turn) * stride % count, operand.bits.shape), count


def plain_values(operand: Operand, turn: int) -> Iterator[np.ndarray]:
    """The bits to try, plainest first. Distinct values come before constants, which make ties."""
    steps, count = _steps(operand, turn)
    if operand.dtype.name == "bool":
        choices = [steps >= 0, steps < 0, steps % 2 == 0]
    elif operand.dtype.eps:
        positive = (steps + 1) / (1 << count.bit_length())
        positive = positive + 0.5j * positive if operand.dtype.is_complex else positive
        choices = [positive, np.where(steps % 2, positive, -positive), np.ones(steps.shape), np.zeros(steps.shape)]
    else:
        choices = [steps % (max(int(operand.bits.max()), 0) + 1), np.ones_like(steps), np.zeros_like(steps)]
    return (operand.as_bits(np.sort(each) if operand.is_sorted and each.ndim else each) for each in choices)


def _plain(draft: Draft, key: Key) -> Iterator[np.ndarray]:
    return plain_values(draft.operands[key], list(draft.operands).index(key))


def replace_all_values(search: Search) -> None:
    """One trial, after which it does not matter where a size is cut."""
    draft = search.draft
    operands = {key: each for key, each in draft.operands.items() if _has_values(each)}
    if draft.private_count:
        search.attempt(draft.having({key: each.holding(next(_plain(draft, key))) for key, each in operands.items()}))


def replace_values(search: Search) -> None:
    replace_all_values(search)
    for key in list(search.draft.operands):
        if key in search.draft.operands and _has_values(search.draft.operands[key]) and not _make_plain(search, key):
            _keep_fewest(search, key)
            if search.draft.operands[key].private_count > _FEW:
                search.attempt(_with_stand_in(search.draft, key))
            _round_off(search, key)


def _make_plain(search: Search, key: Key) -> bool:
    """Whether it now holds no value of the recording."""
    draft = search.draft
    operand = draft.operands[key]
    for bits in _plain(draft, key):
        if bits.tobytes() == operand.bits.tobytes() and not operand.private_count:
            break
        if search.adopts(draft.having({key: operand.holding(bits)})):
            break
    return not search.draft.operands[key].private_count


def _keep_fewest(search: Search, key: Key) -> None:
    """Replace ever smaller parts of the recorded values, first by one plain kind and then by the next."""
    for plain in _plain(search.draft, key):
        parts = 2
        while 1 < parts <= min(2 * (count := search.draft.operands[key].private_count), _MOST_PARTS) and count > 1:
            places = np.flatnonzero(search.draft.operands[key].private)
            pieces = filter(len, np.array_split(places, parts))
            replaced = [search.adopts(_partly(search.draft, key, piece, plain)) for piece in pieces]
            parts = parts if any(replaced) else 2 * parts


def _partly(draft: Draft, key: Key, places: np.ndarray, plain: np.ndarray) -> Draft:
    operand = draft.operands[key]
    bits, private = operand.bits.copy(), operand.private.copy()
    bits.flat[places], private.flat[places] = plain.flat[places], False
    return draft.having({key: operand.holding(bits, private)})


def _with_stand_in(draft: Draft, key: Key) -> Draft:
    """With seeded values that are like the operand's own."""
    operand, store = draft.operands[key], MemoryStore()
    record = operand.tensor(store)
    with np.errstate(all="ignore"):
        raw = generate(recipe_like(record, store, seed=0), record.dtype, stored_count(record))
    seeded = Operand.of(replace(record, digest=store.put(raw), fill=None), store)
    return draft.having({key: operand.holding(seeded.bits)})


@np.errstate(all="ignore")
def _round_off(search: Search, key: Key) -> None:
    """Give the values that are left as few digits as keep the failure."""
    operand = search.draft.operands[key]
    if not operand.dtype.eps or operand.dtype.is_complex:
        return
    numbers = operand.numbers()
    usable = operand.private & np.isfinite(numbers) & (numbers != 0)
    for digits in (1, 2, 3):
        unit = 10.0 ** (np.floor(np.log10(np.abs(numbers))) + 1 - digits)
        bits = np.where(usable, operand.as_bits(np.round(numbers / unit) * unit), operand.bits)
        if bits.tobytes() == operand.bits.tobytes():
            return
        if search.adopts(search.draft.having({key: operand.holding(bits, operand.private)})):
            return


def needed_values(search: Search) -> list[str]:
    """For each operand that passes with the plainest values."""
    draft, needs = search.draft, []
    for key, operand in draft.operands.items():
        if _has_values(operand):
            plainest = next(_plain(draft, key))
            is_plainest = plainest.tobytes() == operand.bits.tobytes()
            if not is_plainest and search.probe(draft.having({key: operand.holding(plainest)})) is Answer.PASSES:
                needs.append(f"{_values_text(operand)} in {name_of(key)}")
    return needs


def _values_text(operand: Operand) -> str:
    numbers = operand.numbers()
    distinct = np.unique(numbers[operand.private] if operand.private_count else numbers)
    if len(distinct) > _MOST_SHOWN and operand.private_count:
        return f"{counted(operand.private_count, 'value')} like the recorded ones"
    listed = ", ".join(f"{value:.6g}" if operand.dtype.eps else str(value) for value in distinct[:_MOST_SHOWN])
    if len(distinct) > 1:
        return f"values like {listed}"
    return (
        f"a value like {listed}" if operand.private_count or operand.size == 1 else f"values like {listed} throughout"
    )

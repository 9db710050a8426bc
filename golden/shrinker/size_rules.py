"""Says which sizes fail, beyond the least one that does. It asks about as few as it can, since each may crash."""

from collections.abc import Callable

from golden.shrinker.search import Answer

Rule = Callable[[int], bool]

_STEPS = (64, 32, 16, 8, 4)
_MOST_WITHOUT_POWERS = 64  # beyond this, the next power of two is so far off that it may pass for another reason


def _rules(least: int) -> dict[str, Rule]:
    """Those that allow the least size, simplest first."""

    def is_multiple(step: int) -> Rule:
        return lambda size: size % step == 0

    def is_no_multiple(step: int) -> Rule:
        return lambda size: size % step != 0

    rules = {"": is_multiple(1), "odd and ": is_no_multiple(2), "even and ": is_multiple(2)}
    if least <= _MOST_WITHOUT_POWERS:
        rules["no power of two and "] = lambda size: size.bit_count() > 1
    rules |= {f"no multiple of {step} and ": is_no_multiple(step) for step in reversed(_STEPS)}
    rules |= {f"a multiple of {step} and ": is_multiple(step) for step in reversed(_STEPS)}
    return {words: holds for words, holds in rules.items() if holds(least)}


def size_rule(least: int, answer_at: Callable[[int], Answer]) -> str:
    """Words such as "odd and at least 513"."""
    rules, fails = _rules(least), dict[int, bool]()
    multiples = [least + step - least % step + turn * step for turn in (0, 1, 2) for step in _STEPS]
    for size in dict.fromkeys([multiples[0], least + 1, least + 2, least + 3, *multiples, 1 << least.bit_length()]):
        predictions = {holds(size) for holds in rules.values()}
        tells_more = len(predictions) > 1 or (True in predictions and not any(fails.values()))
        if tells_more and (answer := answer_at(size)) is not Answer.UNKNOWN:
            fails[size] = answer is Answer.FAILS
            rules = {words: holds for words, holds in rules.items() if holds(size) == fails[size]}
    if rules:
        return f"{next(iter(rules))}at least {least:,}"
    passing = ", ".join(f"{size:,}" for size in sorted(fails) if not fails[size])
    return f"at least {least:,}, though it passes at {passing}"

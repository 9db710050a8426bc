"""The parts of a fingerprint that a short script can count, as NumPy source.

In that source `draws` holds the results of many calls, stacked, and `x` their independent units, a row for each call.
"""

from golden.fingerprint import keys
from golden.fingerprint.format import NamedDistribution
from golden.model.records import Call, Ref, Value
from golden.ops.lookup import argument, spec_of

VIEWS = {
    keys.VALUES: "x",
    keys.FIRST_VALUE: "x[:, 0]",
    keys.LAST_VALUE: "x[:, -1]",
    keys.CALL_SCALE: "np.sqrt(np.mean(np.nan_to_num(x, posinf=0, neginf=0) ** 2.0, axis=1))",
}
RATES = {keys.ZEROS: "x == 0"}

# `seeded(seed, calls)` gives an `x`. A few draws can be equal by chance, so that counts only where many could differ.
_SECOND_CALL, _OTHER_SEED = "apart(*seeded(1, 2))", "apart(seeded(1, 1), seeded(2, 1))"
_SEED_RULES = {
    keys.SECOND_CALL_REPEATS: f"{_SECOND_CALL} == 0 and {_OTHER_SEED} >= 100",
    keys.OTHER_SEED_REPEATS: f"{_OTHER_SEED} == 0 and {_SECOND_CALL} >= 100",
    keys.SEED_IGNORED: "apart(seeded(1, 1), seeded(1, 1)) > 0",
    keys.GENERATOR_IGNORED: "apart(seeded(1, 1), seeded(2, 1, explicit=1)) > 0",
}
_RANGE_RULES = {
    keys.ZEROS: "draws == 0",
    keys.NANS: "draws != draws",
    keys.INFINITIES: "np.isinf(draws)",
    keys.NEGATIVES: "draws < 0",
    keys.FRACTIONS: "draws % 1 != 0",
    keys.BELOW_ONE: "draws < 1",
    keys.REPEATED_PICKS: "np.diff(np.sort(draws)) == 0",
    keys.NOT_A_PERMUTATION: "np.sort(draws) != np.arange(draws.shape[-1])",
}


def rule_sources(call: Call, textbook: NamedDistribution | None, eps: float) -> dict[str, str]:
    """The source that marks where each rule is broken. It applies only if the call's fingerprint has that rule."""
    binary = {keys.NOT_BINARY: f"~(np.minimum(abs(draws - 0.0), abs(draws - 1.0)) <= {2 * eps!r})"}
    return _SEED_RULES | _RANGE_RULES | binary | _bound_rules(textbook, eps) | _parameter_rules(call, eps)


def _bound_rules(textbook: NamedDistribution | None, eps: float) -> dict[str, str]:
    match textbook:
        case NamedDistribution("uniform", (low, width)):
            high = low + width
            slack = eps * max(abs(low), abs(high))
        case NamedDistribution("randint", (low, end)):
            high, slack = end - 1, 0
        case _:
            return {}
    return {
        keys.OUT_OF_RANGE: f"(draws < {low - slack!r}) | (draws > {high + slack!r})",
        keys.AT_UPPER_BOUND: f"draws == {high!r}",
    }


def _parameter_rules(call: Call, eps: float) -> dict[str, str]:
    """The rules about draws that a call's own probabilities rule out."""
    rules = {}
    if weights := _parameter(argument(call, "input")):
        picked = f"np.take_along_axis({weights}[None], draws.clip(0, {weights}.shape[-1] - 1), -1)"
        # Without replacement, a row that runs out of positive weights must pick zeros.
        least = "1" if argument(call, "replacement") else "draws.shape[-1]"
        rules[keys.PICKS_OF_ZERO_WEIGHT] = f"({picked} == 0) & (({weights} > 0).sum(-1, keepdims=True) >= {least})"
        rules[keys.INDICES_OUT_OF_RANGE] = f"(draws < 0) | (draws >= {weights}.shape[-1])"
        rules[keys.IMPOSSIBLE_EVENTS] = f"(draws != 0) & ({weights} == 0)"
    spec = spec_of(call)
    shifts = spec.sampling and spec.sampling.shifts
    if "p" in spec.parameters.split() and not shifts and (p := _parameter(argument(call, "p"))):
        rules[keys.IMPOSSIBLE_ONES] = f"(draws == 1) & ({p} == 0)"
        rules[keys.IMPOSSIBLE_ZEROS] = f"(draws == 0) & ({p} == 1)"
        rules[keys.WRONGLY_SCALED] = f"(draws != 0) & ~(abs(draws * (1 - {p}) - 1) <= {max(3 * eps, 1e-6)!r})"
    return rules


def _parameter(value: Value) -> str | None:
    if isinstance(value, Ref):
        return f"array(arguments[{value.index:d}])"
    return repr(value) if isinstance(value, int | float) else None

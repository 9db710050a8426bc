"""The views, rates and rules of a fingerprint, as NumPy source under their own names.

In that source `draws` holds the results of many calls, stacked, and `x` their independent units, a row for each call.
"""

import re
from typing import NamedTuple

from golden.fingerprint.format import Textbook
from golden.fingerprint.summaries import SCALE
from golden.fingerprint.views import BLOCK, LARGEST, SMALLEST, VALUES, ZEROS
from golden.model.records import Call, Ref, Value


class Family(NamedTuple):
    units: str = "draws"
    neutral: float | None = None  # the input on which the fingerprint was drawn


_CHANNELS = "draws.reshape(*draws.shape[:{channel_rank} + 1], -1)[..., 0] > 0"
_FAMILIES = {
    "bernoulli bernoulli_": Family("draws != 0"),
    "_sample_dirichlet": Family("draws[..., 0]"),
    "dropout dropout_ native_dropout alpha_dropout alpha_dropout_": Family("draws > 0", 1),
    "dropout1d dropout2d dropout3d feature_dropout feature_dropout_": Family(_CHANNELS, 1),
    "feature_alpha_dropout feature_alpha_dropout_": Family(_CHANNELS, 1),
    "rrelu rrelu_": Family("-draws", -1),
}
FAMILIES = {name: family for names, family in _FAMILIES.items() for name in names.split()}

_BLOCKS = f"x[:, : x.shape[1] // {BLOCK} * {BLOCK}].reshape(len(x), -1, {BLOCK})"
_PICKED = "np.take_along_axis({input}[None], draws%s.clip(0, {input}.shape[-1] - 1), -1)"
_FINITE = "np.nan_to_num(x, posinf=0, neginf=0)"
VIEWS = {
    VALUES: "x",
    **{f"values in quarter {n + 1}": f"np.array_split(x, 4, axis=1)[{n}]" for n in range(4)},
    "first value": "x[:, 0]",
    "last value": "x[:, -1]",
    "last 16 values": "x[:, -16:]",
    LARGEST: f"{_BLOCKS}.max(axis=2)",
    SMALLEST: f"{_BLOCKS}.min(axis=2)",
    "differences of neighbours": "abs(x[:, 1::2] - x[:, :-1:2])",
    "weights of the picks": _PICKED % "",
    "weights of the first picks": _PICKED % "[..., :1]",
    "weights of the last picks": _PICKED % "[..., -1:]",
    "fixed points": "x == np.arange(x.shape[1])",
    "last shares": "draws[..., -1]",
    "largest shares": "draws.max(axis={dim})",
    SCALE: f"np.sqrt(np.mean({_FINITE} ** 2.0, axis=1))",
    "mean of each call": f"{_FINITE}.mean(axis=1)",
    "smallest value of each call": f"{_FINITE}.min(axis=1)",
    "largest value of each call": f"{_FINITE}.max(axis=1)",
    "share of zeros in each call": "(x == 0).mean(axis=1)",
    "share of NaN and inf in each call": "1 - np.isfinite(x).mean(axis=1)",
}
RATES = {
    ZEROS: "x == 0",
    "values above their predecessor": "x[:, 1:] > x[:, :-1]",
    "values equal to those of the call before": "x[1:] == x[:-1]",
    "NaNs": "draws != draws",
    "infinities": "np.isinf(draws)",
    "negative values": "draws < 0",
    "fractions": "draws % 1 != 0",
    "values below 1": "draws < 1",
    "values at the upper bound": "draws == {high}",
    "values out of range": "(draws < {low} - {slack}) | (draws > {high} + {slack})",
    "values other than 0 and 1": "(draws != 0) & (draws != 1)",
    "ones where p is 0": "(draws == 1) & ({p} == 0)",
    "zeros where p is 1": "(draws == 0) & ({p} == 1)",
    "events where the rate is 0": "(draws != 0) & ({input} == 0)",
    "indices out of range": "(draws < 0) | (draws >= {input}.shape[-1])",
    "picks of zero weight": f"({_PICKED % ''} == 0) & (({{input}} > 0).sum(-1, keepdims=True) >= {{least}})",
    "repeats without replacement": "np.diff(np.sort(draws)) == 0",
    "values missing from the permutation": "np.sort(draws) != np.arange(draws.shape[-1])",
    "values neither dropped nor scaled for p": "(draws != 0) & ~(abs(draws * (1 - {dropped}) - 1) <= {rounding})",
}
# `seeded(seed, calls)` gives an `x`. A few draws can be equal by chance, so that counts only where many could differ.
_SECOND_CALL, _OTHER_SEED = "apart(*seeded(1, 2))", "apart(seeded(1, 1), seeded(2, 1))"
SEED_RULES = {
    "second calls that repeat the first": f"{_SECOND_CALL} == 0 and {_OTHER_SEED} >= 100",
    "other seeds that give the same draws": f"{_OTHER_SEED} == 0 and {_SECOND_CALL} >= 100",
    "equal seeds that give other draws": "apart(seeded(1, 1), seeded(1, 1)) > 0",
    "calls that ignore their generator": "apart(seeded(1, 1), seeded(2, 1, explicit=1)) > 0",
}
_GROUP = re.compile(r"values where (.+) is ([-+.\de]+) to ([-+.\de]+)")
_LAG = re.compile(r"(equal values|steps in the same direction) (\d{1,18}) apart")
_PARAMETERS = {"p": "p", "the rate": "input", "the shape": "input", "count": "input", "mean": "mean", "std": "std"}


def argument(call: Call, position: int, *names: str) -> Value:
    if position < len(call.args):
        return call.args[position]
    return next((call.kwargs[name] for name in names if name in call.kwargs), None)


def without_replacement(call: Call) -> bool:
    return call.name == "multinomial" and argument(call, 2, "replacement") is not True


class Measures:
    """For one call. A measure is None where there is no source for it."""

    def __init__(self, call: Call, textbook: Textbook | None, eps: float, by_units: bool) -> None:
        self.call, self.by_units, self.words = call, by_units, _words(call, textbook, eps)

    @property
    def units(self) -> str:
        call = self.call
        if not self.by_units:
            return "draws"
        if without_replacement(call):
            return "draws[..., 0]"
        if call.name == "gumbel_softmax":
            return f"draws.argmax(axis={self.words['dim']})"
        if call.name == "normal" and any(self.words[name].startswith("array") for name in ("mean", "std")):
            return "np.where({std} > 0, (draws - {mean}) / {std}, 0)".format(**self.words)
        return FAMILIES.get(call.name, Family()).units.format(**self.words)

    def view(self, name: str) -> str | None:
        if (group := _GROUP.fullmatch(name)) and group[1] in _PARAMETERS:
            low, high = float(group[2]), float(group[3])  # which are rounded to six digits
            parameter = f"np.broadcast_to({{{_PARAMETERS[group[1]]}}}, draws.shape[1:]).ravel()"
            return self._filled(f"x[:, within({parameter}, {low - abs(low) * 6e-6!r}, {high + abs(high) * 6e-6!r})]")
        return self._filled(VIEWS.get(name))

    def rate(self, name: str) -> str | None:
        if lag := _LAG.fullmatch(name):
            rows = "x" if lag[1] == "equal values" else "(x[:, 1:] > x[:, :-1])"
            return f"{rows}[:, {int(lag[2])}:] == {rows}[:, :-{int(lag[2])}]"
        return self._filled(RATES.get(name))

    def _filled(self, template: str | None) -> str | None:
        try:
            return template and template.format(**self.words)
        except KeyError:
            return None


def _words(call: Call, textbook: Textbook | None, eps: float) -> dict[str, str]:
    """The source of each parameter that this call has."""

    def source(value: Value, default: float | None = None) -> str | None:
        value = default if value is None else value
        if isinstance(value, Ref):
            return f"array(arguments[{value.index:d}])"
        return repr(value) if isinstance(value, int | float) else None

    first, second = argument(call, 0, "input", "self", "logits", "count"), argument(call, 1, "p", "prob")
    dim, rank = argument(call, 4, "dim"), len(call.tensors[0].shape) if call.tensors else 0
    words = {
        "input": source(first),
        "p": source(first) if call.name == "bernoulli" and second is None else source(second, 0.5),
        "mean": source(argument(call, 0, "mean"), 0.0) or "0.0",
        "std": source(argument(call, 1, "std"), 1.0) or "1.0",
        "dim": repr(dim - rank if dim >= 0 else dim) if isinstance(dim, int) else "-1",
        "least": "draws.shape[-1]" if without_replacement(call) else "1",
        "channel_rank": "1" if rank != {"dropout1d": 3, "dropout3d": 5}.get(call.name, rank) else "2",
        "rounding": repr(max(3 * eps, 1e-6)),
    }
    if "dropout" in call.name and "alpha" not in call.name:
        words["dropped"] = source(second, 0.5)
    if textbook and textbook.name in ("uniform", "randint") and len(textbook.args) == 2:
        low, other = textbook.args
        high, slack = (
            (low + other, eps * max(abs(low), abs(low + other))) if textbook.name == "uniform" else (other - 1, 0)
        )
        words |= {"low": repr(low), "high": repr(high), "slack": repr(slack)}
    return {name: word for name, word in words.items() if word}

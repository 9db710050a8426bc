"""One row for each random op. An op without a row is judged call by call, which is safe for any op."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from msgspec.structs import replace
from torch import Tensor

from golden.model.records import Call
from golden_replay.sampling import resize
from golden_replay.sampling.resize import Resize
from golden_replay.sampling.samplers import choices, distributions, masks
from golden_replay.sampling.samplers.base import Sampler

# Other spellings of the parameter names that the rows use.
SPELLINGS = {
    "self": "input",
    "tensor": "input",
    "logits": "input",
    "from": "low",
    "a": "low",
    "to": "high",
    "b": "high",
}


@dataclass(frozen=True)
class Row:
    sampler: Callable[..., Sampler]
    resize: Resize = resize.elements
    neutral: float | None = None  # the input value that shows every draw, for an op that transforms its input

    def describe(self, out: Tensor, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Sampler:
        if out.is_complex():
            return Sampler([distributions.NAN], units=torch.view_as_real)
        return self.sampler(out, *args, **{SPELLINGS.get(name, name): value for name, value in kwargs.items()})


_ROWS = {
    "uniform_ uniform": Row(distributions.uniform),
    "rand": Row(distributions.rand, resize.shape),
    "rand_like": Row(distributions.rand),
    "normal_ normal_functional": Row(distributions.normal_),
    "normal": Row(distributions.normal, resize.shape_or_elements),
    "randn": Row(distributions.randn, resize.shape),
    "randn_like": Row(distributions.randn),
    "exponential_ exponential": Row(distributions.exponential),
    "log_normal_ log_normal": Row(distributions.log_normal),
    "cauchy_ cauchy": Row(distributions.cauchy),
    "geometric_ geometric": Row(distributions.geometric),
    "random_ random": Row(distributions.random_),
    "randint": Row(distributions.randint, resize.shape),
    "randint_like": Row(distributions.random_),
    "bernoulli_": Row(distributions.bernoulli_),
    "bernoulli": Row(distributions.bernoulli),
    "poisson": Row(distributions.poisson),
    "binomial": Row(distributions.binomial),
    "_standard_gamma": Row(distributions.gamma),
    "trunc_normal_": Row(distributions.truncated_normal),
    "kaiming_uniform_ kaiming_normal_ xavier_uniform_ xavier_normal_": Row(distributions.scaled),
    "multinomial": Row(choices.multinomial, resize.rows),
    "randperm": Row(choices.randperm, resize.length),
    "_sample_dirichlet": Row(choices.dirichlet, resize.rows),
    "gumbel_softmax": Row(choices.gumbel_softmax, resize.softmax_rows),
    "dropout dropout_ native_dropout": Row(masks.dropout, neutral=1),
    "dropout1d": Row(masks.channelwise(masks.dropout, 3), neutral=1),
    "dropout2d feature_dropout feature_dropout_": Row(masks.channelwise(masks.dropout), neutral=1),
    "dropout3d": Row(masks.channelwise(masks.dropout, 5), neutral=1),
    "alpha_dropout alpha_dropout_": Row(masks.alpha_dropout, neutral=1),
    "feature_alpha_dropout feature_alpha_dropout_": Row(masks.channelwise(masks.alpha_dropout), neutral=1),
    "rrelu rrelu_": Row(masks.rrelu, neutral=-1),
}
SAMPLERS = {name: row for names, row in _ROWS.items() for name in names.split()}


@dataclass(frozen=True)
class Switch:
    """The argument that turns off the dropout inside an op."""

    keyword: str
    positions: tuple[int, ...]  # one for each overload
    off: float = 0.0


_RNN = Switch("dropout", (6, 5))  # packed and padded; in the padded form the later one holds a bool
DROPOUT_INSIDE = {
    "scaled_dot_product_attention": Switch("dropout_p", (4,)),
    "multi_head_attention_forward": Switch("dropout_p", (10,)),
    "npu_fusion_attention": Switch("keep_prob", (9,), off=1.0),
    **dict.fromkeys(("lstm", "gru", "rnn_tanh", "rnn_relu"), _RNN),
}


def row_of(call: Call) -> Row | None:
    row = SAMPLERS.get(call.name)
    complex_mask = row and row.neutral and any(tensor.dtype.startswith("complex") for tensor in call.tensors)
    return None if complex_mask else row


def twin(call: Call) -> Call | None:
    """The call with its inner dropout off, so that its arithmetic is compared value by value."""
    switch = DROPOUT_INSIDE.get(call.name)
    if switch is None:
        return None
    plain = replace(call, random=False, stand_in=None, draws=None)
    if switch.keyword in call.kwargs:
        on = call.kwargs[switch.keyword] != switch.off
        return replace(plain, kwargs={**call.kwargs, switch.keyword: switch.off}) if on else None
    for place in switch.positions:
        if place < len(call.args) and type(call.args[place]) in (int, float):
            args = (*call.args[:place], switch.off, *call.args[place + 1 :])
            return replace(plain, args=args) if args != call.args else None
    return None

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
class SamplerSpec:
    sampler: Callable[..., Sampler]
    resize: Resize = resize.elements
    neutral: float | None = None  # the input value that shows every draw, for an op that transforms its input

    def describe(self, out: Tensor, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Sampler:
        if out.is_complex():
            return Sampler([distributions.NAN], units=torch.view_as_real)
        return self.sampler(out, *args, **{SPELLINGS.get(name, name): value for name, value in kwargs.items()})


_ROWS = {
    "uniform_ uniform": SamplerSpec(distributions.uniform),
    "rand": SamplerSpec(distributions.rand, resize.shape),
    "rand_like": SamplerSpec(distributions.rand),
    "normal_ normal_functional": SamplerSpec(distributions.normal_),
    "normal": SamplerSpec(distributions.normal, resize.shape_or_elements),
    "randn": SamplerSpec(distributions.randn, resize.shape),
    "randn_like": SamplerSpec(distributions.randn),
    "exponential_ exponential": SamplerSpec(distributions.exponential),
    "log_normal_ log_normal": SamplerSpec(distributions.log_normal),
    "cauchy_ cauchy": SamplerSpec(distributions.cauchy),
    "geometric_ geometric": SamplerSpec(distributions.geometric),
    "random_ random": SamplerSpec(distributions.random_),
    "randint": SamplerSpec(distributions.randint, resize.shape),
    "randint_like": SamplerSpec(distributions.random_),
    "bernoulli_": SamplerSpec(distributions.bernoulli_),
    "bernoulli": SamplerSpec(distributions.bernoulli),
    "poisson": SamplerSpec(distributions.poisson),
    "binomial": SamplerSpec(distributions.binomial),
    "_standard_gamma": SamplerSpec(distributions.gamma),
    "trunc_normal_": SamplerSpec(distributions.truncated_normal),
    "kaiming_uniform_ kaiming_normal_ xavier_uniform_ xavier_normal_": SamplerSpec(distributions.scaled),
    "multinomial": SamplerSpec(choices.multinomial, resize.rows),
    "randperm": SamplerSpec(choices.randperm, resize.length),
    "_sample_dirichlet": SamplerSpec(choices.dirichlet, resize.rows),
    "gumbel_softmax": SamplerSpec(choices.gumbel_softmax, resize.softmax_rows),
    "dropout dropout_ native_dropout": SamplerSpec(masks.dropout, neutral=1),
    "dropout1d": SamplerSpec(masks.channelwise(masks.dropout, 3), neutral=1),
    "dropout2d feature_dropout feature_dropout_": SamplerSpec(masks.channelwise(masks.dropout), neutral=1),
    "dropout3d": SamplerSpec(masks.channelwise(masks.dropout, 5), neutral=1),
    "alpha_dropout alpha_dropout_": SamplerSpec(masks.alpha_dropout, neutral=1),
    "feature_alpha_dropout feature_alpha_dropout_": SamplerSpec(masks.channelwise(masks.alpha_dropout), neutral=1),
    "rrelu rrelu_": SamplerSpec(masks.rrelu, neutral=-1),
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


def row_of(call: Call) -> SamplerSpec | None:
    row = SAMPLERS.get(call.name)
    complex_mask = row and row.neutral and any(tensor.dtype.startswith("complex") for tensor in call.tensors)
    return None if complex_mask else row


def without_dropout(call: Call) -> Call | None:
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

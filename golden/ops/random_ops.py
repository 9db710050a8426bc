"""The rows of the ops that draw random numbers."""

from functools import partial

from golden.model.records import Ref
from golden.ops.spec import Access, Arguments, OpSpec, Sampling, Sum, View, When

_mask = partial(Sampling, neutral=1, units="draws > 0")
_dropout = partial(OpSpec, parameters="input p", view=View.MAYBE)  # with nothing to drop, it may return its input


def _takes_input_as_chance(arguments: Arguments) -> bool:
    return arguments.get("p") is None


def _has_tensor_parameters(arguments: Arguments) -> bool:
    return any(isinstance(arguments.get(name), Ref) for name in ("mean", "std"))


RANDOM = [
    OpSpec("uniform", sampling=Sampling("uniform"), overwrites=True),
    OpSpec("rand", sampling=Sampling("rand", "shape")),
    OpSpec("rand_like", sampling=Sampling("rand"), access=Access.SHAPE_ONLY),
    OpSpec("normal_ normal_functional", sampling=Sampling("normal_"), overwrites=True),
    OpSpec(
        "normal",
        "mean std",
        When(_has_tensor_parameters, sampling=Sampling("normal", units=None)),
        sampling=Sampling("normal", "shape_or_elements"),
    ),
    OpSpec("randn", sampling=Sampling("randn", "shape")),
    OpSpec("randn_like", sampling=Sampling("randn"), access=Access.SHAPE_ONLY),
    OpSpec("exponential", sampling=Sampling("exponential"), overwrites=True),
    OpSpec("log_normal", sampling=Sampling("log_normal"), overwrites=True),
    OpSpec("cauchy", sampling=Sampling("cauchy"), overwrites=True),
    OpSpec("geometric", sampling=Sampling("geometric"), overwrites=True),
    OpSpec("random randint_like", sampling=Sampling("random_"), overwrites=True),
    OpSpec("randint", sampling=Sampling("randint", "shape")),
    OpSpec("bernoulli_", "input p", sampling=Sampling("bernoulli_"), overwrites=True),
    OpSpec("bernoulli", "input p", When(_takes_input_as_chance, parameters="p"), sampling=Sampling("bernoulli")),
    OpSpec("poisson", sampling=Sampling("poisson")),
    OpSpec("binomial", sampling=Sampling("binomial")),
    OpSpec("standard_gamma", sampling=Sampling("gamma")),
    OpSpec("trunc_normal_", sampling=Sampling("truncated_normal"), overwrites=True),
    OpSpec(
        "kaiming_uniform_ kaiming_normal_ xavier_uniform_ xavier_normal_", sampling=Sampling("scaled"), overwrites=True
    ),
    OpSpec("multinomial", "input num_samples replacement", sampling=Sampling("multinomial", "rows")),
    OpSpec("randperm", sampling=Sampling("randperm", "length")),
    OpSpec("sample_dirichlet", sampling=Sampling("dirichlet", "rows")),
    OpSpec(
        "gumbel_softmax",
        sampling=Sampling("gumbel_softmax", "softmax_rows", units=None),
        sums=Sum.DIMENSION,
        saves_results=True,
    ),
    _dropout("dropout native_dropout", sampling=_mask("dropout")),
    _dropout("dropout1d", sampling=_mask("dropout1d")),
    _dropout("dropout2d feature_dropout", sampling=_mask("dropout2d")),
    _dropout("dropout3d", sampling=_mask("dropout3d")),
    _dropout("alpha_dropout", sampling=_mask("alpha_dropout", shifts=True)),
    _dropout("feature_alpha_dropout", sampling=_mask("feature_alpha_dropout", shifts=True)),
    OpSpec("rrelu", sampling=Sampling("rrelu", neutral=-1, units="-draws")),
]

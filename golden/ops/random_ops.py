"""The rows of the ops that draw random numbers."""

from golden.ops.spec import Access, OpSpec, Sampling, Sum

RANDOM = [
    OpSpec("uniform", sampling=Sampling("uniform")),
    OpSpec("rand", sampling=Sampling("rand", "shape")),
    OpSpec("rand_like", sampling=Sampling("rand"), access=Access.SHAPE_ONLY),
    OpSpec("normal_ normal_functional", sampling=Sampling("normal_")),
    OpSpec("normal", sampling=Sampling("normal", "shape_or_elements")),
    OpSpec("randn", sampling=Sampling("randn", "shape")),
    OpSpec("randn_like", sampling=Sampling("randn"), access=Access.SHAPE_ONLY),
    OpSpec("exponential", sampling=Sampling("exponential")),
    OpSpec("log_normal", sampling=Sampling("log_normal")),
    OpSpec("cauchy", sampling=Sampling("cauchy")),
    OpSpec("geometric", sampling=Sampling("geometric")),
    OpSpec("random randint_like", sampling=Sampling("random_")),
    OpSpec("randint", sampling=Sampling("randint", "shape")),
    OpSpec("bernoulli_", sampling=Sampling("bernoulli_")),
    OpSpec("bernoulli", sampling=Sampling("bernoulli")),
    OpSpec("poisson", sampling=Sampling("poisson")),
    OpSpec("binomial", sampling=Sampling("binomial")),
    OpSpec("standard_gamma", sampling=Sampling("gamma")),
    OpSpec("trunc_normal_", sampling=Sampling("truncated_normal")),
    OpSpec("kaiming_uniform_ kaiming_normal_ xavier_uniform_ xavier_normal_", sampling=Sampling("scaled")),
    OpSpec("multinomial", "input num_samples replacement", sampling=Sampling("multinomial", "rows")),
    OpSpec("randperm", sampling=Sampling("randperm", "length")),
    OpSpec("sample_dirichlet", sampling=Sampling("dirichlet", "rows")),
    OpSpec(
        "gumbel_softmax", sampling=Sampling("gumbel_softmax", "softmax_rows"), sums=Sum.DIMENSION, saves_results=True
    ),
    OpSpec("dropout native_dropout", sampling=Sampling("dropout", neutral=1)),
    OpSpec("dropout1d", sampling=Sampling("dropout1d", neutral=1)),
    OpSpec("dropout2d feature_dropout", sampling=Sampling("dropout2d", neutral=1)),
    OpSpec("dropout3d", sampling=Sampling("dropout3d", neutral=1)),
    OpSpec("alpha_dropout", sampling=Sampling("alpha_dropout", neutral=1)),
    OpSpec("feature_alpha_dropout", sampling=Sampling("feature_alpha_dropout", neutral=1)),
    OpSpec("rrelu", sampling=Sampling("rrelu", neutral=-1)),
]

"""One row for each op, or for each family of ops that behave alike. An op with no row gets the defaults of `OpSpec`.

A name covers the op's method, its in-place and foreach forms, and its namesakes in `torch.linalg`, `torch.special`,
`torch.fft` and `torch.nn.functional`, unless one of those has a row of its own.
"""

from functools import partial

from golden.ops import conditions
from golden.ops.conditions import is_given, is_one_of, is_true
from golden.ops.random_ops import RANDOM
from golden.ops.spec import (
    Access,
    Ambiguity,
    Centre,
    Dropout,
    Normalised,
    OpSpec,
    Product,
    Rounding,
    Rows,
    Sum,
    Unordered,
    View,
    When,
)

GRADIENTS, RESULTS = Unordered.GRADIENTS, Unordered.RESULTS

exact = partial(OpSpec, rounding=Rounding.EXACT)
attention = partial(
    OpSpec, product=Product.MATMUL, saves_results=True, splits_products=True, attends=True, unordered=GRADIENTS
)
softmax = partial(OpSpec, parameters="input dim", sums=Sum.DIMENSION, rows=Rows.ALONG_DIM, saves_results=True)
interpolation = partial(OpSpec, unordered=GRADIENTS, interpolates=True)
on_grid = partial(interpolation, rounds_then_chooses=True, rounds_by_range=True)
factorisation = partial(OpSpec, eliminates=True)
row_norm = partial(OpSpec, sums=Sum.DIMENSION, saves_results=True, narrow_gradients=(1, 2))
normalisation = partial(OpSpec, sums=Sum.CHANNEL, saves_results=True)

MOVING = [
    exact("view", when=When(conditions.names_a_dtype, follows_dtype=True), view=View.ALWAYS),
    exact(
        """
        view_as transpose|swapaxes|swapdims t T mT permute movedim|moveaxis unsqueeze squeeze unflatten detach
        select narrow expand expand_as broadcast_to diagonal unfold split split_with_sizes chunk unbind
        """,
        view=View.ALWAYS,
    ),
    exact(
        """
        reshape reshape_as flatten ravel type type_as as_tensor asarray cuda npu npu_format_cast
        double cdouble positive conj_physical resolve_conj resolve_neg
        atleast_1d atleast_2d atleast_3d broadcast_tensors unsafe_chunk unsafe_split meshgrid cartesian_prod
        """,
        view=View.MAYBE,
    ),
    exact(
        "alias conj H matrix_H mH|adjoint numpy_T real imag view_as_complex view_as_real slice dsplit hsplit vsplit",
        view=View.WITH_VALUES,
    ),
    # Each of these returns an argument as it is where it has nothing to do.
    OpSpec(
        """
        bool byte char short int long to_dense dequantize coalesce sum_to_size histogramdd
        autocast_to_full_precision autocast_to_reduced_precision
        """,
        view=View.MAYBE,
    ),
    exact("to", when=When(is_true("copy"), view=View.NEVER), view=View.MAYBE),
    exact("bfloat16 half float chalf cfloat", view=View.MAYBE, defines_gradient=True),
    exact("cpu", view=View.MAYBE, host_outputs=(0,)),
    exact("contiguous", view=View.MAYBE, fixes_layout=True),
    exact(
        """
        clone tensor alias_copy diagonal_copy expand_copy narrow_copy permute_copy split_with_sizes_copy squeeze_copy
        t_copy transpose_copy unbind_copy unfold_copy unsqueeze_copy view_copy
        """,
        view=View.NEVER,
    ),
    exact(
        "tensor_split",
        "input tensor_indices_or_sections",
        view=View.WITH_VALUES,
        host_parameter="tensor_indices_or_sections",
    ),
    exact(
        """
        cat|concat|concatenate stack column_stack dstack hstack vstack|row_stack block_diag
        constant_pad_nd diag diag_embed diagflat flip fliplr flipud roll rot90 repeat tile
        tril triu where masked_fill masked_scatter masked_select pixel_shuffle pixel_unshuffle channel_shuffle
        diagonal_scatter select_scatter slice_scatter functional.unfold eye full ones zeros
        """
    ),
    exact("gather index_select take take_along_dim repeat_interleave combinations", unordered=GRADIENTS),
    exact("embedding", unordered=GRADIENTS, defines_gradient=True),
    exact(
        "functional.embedding",
        "input weight padding_idx max_norm",
        When(is_given("max_norm"), rounding=Rounding.GENERAL, writes="weight"),
        unordered=GRADIENTS,
        defines_gradient=True,
    ),
    exact("pad", "input pad mode", When(is_one_of("mode", "reflect", "replicate"), unordered=GRADIENTS)),
    OpSpec("reflection_pad?d replication_pad?d", unordered=GRADIENTS),
    OpSpec("pack_padded_sequence", "input lengths", host_parameter="lengths", host_outputs=(1,)),
    OpSpec("pad_packed_sequence", "data batch_sizes", host_parameter="batch_sizes", host_outputs=(1,)),
    OpSpec("pin_memory", view=View.MAYBE, on_host=True),
]

MEMORY = [
    exact("as_strided", view=View.ALWAYS, access=Access.WHOLE_STORAGE, unordered=GRADIENTS),
    exact("as_strided_copy as_strided_scatter", access=Access.WHOLE_STORAGE, unordered=GRADIENTS),
    exact("resize_ resize_as_", access=Access.GROWS_STORAGE),
    exact("resize resize_as"),
    exact("copy fill zero constant_", overwrites=True),
    exact("empty empty_with_format unsafe_empty_with_format empty_with_swapped_memory", uninitialised=True),
    exact("empty_permuted empty_strided new_empty_strided", uninitialised=True, fixes_layout=True),
    exact("empty_like new_empty", access=Access.SHAPE_ONLY, uninitialised=True),
    exact("zeros_like ones_like full_like new_zeros new_ones new_full new_tensor", access=Access.SHAPE_ONLY),
    OpSpec("new", when=When(conditions.takes_only_sizes, uninitialised=True), view=View.MAYBE),
]

INDEXING = [
    exact(
        "__getitem__",
        "input key",
        When(conditions.picks_elements, unordered=GRADIENTS, view=None),
        view=View.ALWAYS,
        access=Access.READS_BY_KEY,
    ),
    exact("__setitem__", access=Access.WRITES_BY_KEY, writes="input"),
    exact("index_copy index_fill", access=Access.WRITES_BY_INDEX),
    OpSpec("index_add", access=Access.WRITES_BY_INDEX, unordered=RESULTS),
    OpSpec(
        "index_put",
        "input indices values accumulate",
        When(is_true("accumulate"), unordered=RESULTS),
        access=Access.WRITES_BY_INDICES,
    ),
    OpSpec("put", "input index source accumulate", When(is_true("accumulate"), unordered=RESULTS)),
    OpSpec("scatter", when=When(is_given("reduce"), unordered=RESULTS), access=Access.WRITES_BY_SCATTER),
    OpSpec("scatter_add", access=Access.WRITES_BY_SCATTER, unordered=RESULTS),
    OpSpec("index_reduce scatter_reduce *index_put_accumulate bincount", unordered=RESULTS),
    OpSpec("histc", unordered=RESULTS, rounds_then_chooses=True, rounds_by_range=True),
]

SELECTING = [
    exact("amax amin aminmax _foreach_max fmax fmin maximum minimum"),
    exact("ceil floor trunc|fix copysign frexp heaviside neg|negative relu relu6 sign"),
    exact("nan_to_num nextafter", follows_dtype=True),
    exact(
        """
        eq ne|not_equal lt|less le|less_equal gt|greater ge|greater_equal isnan isinf isposinf isneginf isfinite signbit
        logical_not logical_and logical_or logical_xor all any count_nonzero nonzero argwhere isin
        """,
        defines_gradient=True,
    ),
    exact("max min median nanmedian mode", "input dim", ambiguity=Ambiguity((1,), "picks")),
    exact("kthvalue", "input k dim", ambiguity=Ambiguity((1,), "picks")),
    # Unsorted, its values may come in any order.
    exact("topk", "input k dim largest sorted", ambiguity=Ambiguity((0, 1), "picks")),
    exact("cummax cummin", "input dim", ambiguity=Ambiguity((1,), "running picks"), unordered=GRADIENTS),
    exact("sort", "input dim", When(is_true("stable"), ambiguity=None), ambiguity=Ambiguity((1,), "picks")),
    exact("msort", ambiguity=Ambiguity((), "sorted gradient")),
    OpSpec("argsort", "input dim", When(is_true("stable"), ambiguity=None), ambiguity=Ambiguity((0,), "indices")),
    OpSpec("argmax argmin", "input dim", ambiguity=Ambiguity((0,), "flat indices")),
    OpSpec("quantile nanquantile", unordered=GRADIENTS, rounds_then_chooses=True),
]

ELEMENTWISE = [
    OpSpec(
        """
        abs|absolute acos|arccos acosh|arccosh asin|arcsin asinh|arcsinh atan|arctan atan2|arctan2 atanh|arctanh
        cos cosh sin sinh tan erf erfc exp log log1p hypot reciprocal rsqrt sqrt square
        """,
        rounding=Rounding.ONCE,
    ),
    OpSpec("clamp|clip clamp_max clamp_min", rounding=Rounding.ONCE, selects=True),
    # Their complex forms take several steps.
    OpSpec(
        "exp2 log2 log10 pow|ipow",
        when=When(conditions.takes_complex_numbers, rounding=Rounding.ELEMENTWISE),
        rounding=Rounding.ONCE,
    ),
    OpSpec(
        "add|iadd sub|subtract|isub rsub mul|multiply|imul div|divide|true_divide|truediv|idiv|itruediv",
        when=When(is_given("rounding_mode"), rounds_then_chooses=True),
        rounding=Rounding.ONCE,
        basic=True,
    ),
    OpSpec("expm1 sigmoid|expit tanh", rounding=Rounding.ONCE, saves_results=True),
    OpSpec("ldexp leaky_relu rpow", rounding=Rounding.ELEMENTWISE),
    OpSpec("radd rdiv|rtruediv rmul addcdiv addcmul", rounding=Rounding.ELEMENTWISE, basic=True),
    OpSpec("cross", basic=True),
    # These take whole turns off an angle that they have rounded.
    OpSpec("bessel_?? spherical_bessel_j0 sinc", rows=Rows.ELEMENTS, rounds_then_chooses=True),
    OpSpec("airy_ai", rounds_then_chooses=True),
    OpSpec("i0 modified_bessel_??", rows=Rows.ELEMENTS),
    OpSpec("*_polynomial_*", lost_steps=256),
    OpSpec("logspace", exponentiates=True),
    OpSpec("lerp", rows=Rows.ELEMENTS, basic=True),
    OpSpec(
        "_foreach_addcdiv _foreach_addcmul",
        "input tensor1 tensor2 scalars",
        rounding=Rounding.ELEMENTWISE,
        basic=True,
        host_parameter="scalars",
    ),
    OpSpec("elu celu selu i0e i1 i1e erfcx", rows=Rows.ELEMENTS, saves_results=True),
    OpSpec("tanhshrink log_ndtr", rows=Rows.ELEMENTS, saves_results=True),
    OpSpec("glu", gates=True),
    OpSpec("gelu mish", rows=Rows.ELEMENTS, cancels_input=True),
    OpSpec("silu softplus log_sigmoid|logsigmoid hardswish hardsigmoid hardtanh erfinv", rows=Rows.ELEMENTS),
    OpSpec("logit", "input eps", When(is_given("eps"), rounds_bounds=True), rows=Rows.ELEMENTS),
    OpSpec(
        "floor_divide|floordiv|ifloordiv rfloordiv fmod remainder|mod|imod rmod round digamma histogram",
        rounds_then_chooses=True,
    ),
    OpSpec("polygamma", rounds_then_chooses=True, reflects=True),
    OpSpec("polar", defines_gradient=True),  # for a magnitude that is not negative
    OpSpec("amp_foreach_non_finite_check_and_unscale", "input found_inf", writes="found_inf"),
    # The scale stops growing before float32 overflows.
    OpSpec("amp_update_scale", "input growth_tracker", writes="growth_tracker", follows_dtype=True),
    OpSpec("__rand__"),  # the reflected `&`, which is no sampler
    OpSpec("fused_ada* fused_sgd", writes="*", basic=True, defines_gradient=True),
]

_LAYER_NORM = "input normalized_shape weight bias eps"
_BY_SINGULAR_VALUES = When(conditions.needs_singular_values, eliminates=True)

SUMS = [
    OpSpec("sum nansum mean nanmean", "input dim", sums=Sum.REDUCED),
    OpSpec("prod", "input dim", rounding=Rounding.RELATIVE, sums=Sum.REDUCED),
    OpSpec("logsumexp", "input dim", sums=Sum.REDUCED, normalised=Normalised.LOGARITHMS, saves_results=True),
    OpSpec("norm", "input p dim", _BY_SINGULAR_VALUES, rounding=Rounding.RELATIVE),
    OpSpec("linalg_norm", "input ord dim", _BY_SINGULAR_VALUES, rounding=Rounding.RELATIVE),
    OpSpec("matrix_norm", "input ord dim", _BY_SINGULAR_VALUES),
    OpSpec("vector_norm", rounding=Rounding.RELATIVE),
    OpSpec("cumsum", when=When(conditions.has_one_long_dimension, unordered=RESULTS), sums=Sum.DIMENSION),
    OpSpec("cumulative_trapezoid", when=When(conditions.has_one_long_dimension, unordered=RESULTS)),
    OpSpec("cumprod", rounding=Rounding.RELATIVE, sums=Sum.DIMENSION),
    softmax("softmax safe_softmax softmin", rounding=Rounding.RELATIVE, normalised=Normalised.PROBABILITIES),
    softmax("log_softmax", normalised=Normalised.LOGARITHMS),
    row_norm("layer_norm", _LAYER_NORM, rows=Rows.NORMALIZED_SHAPE, centre=Centre.ROW),
    row_norm("native_layer_norm", _LAYER_NORM, centre=Centre.ROW),
    row_norm("rms_norm", "input normalized_shape weight eps", rows=Rows.NORMALIZED_SHAPE, eps_parameter="eps"),
    OpSpec("logcumsumexp *softmax*", sums=Sum.DIMENSION, saves_results=True),
    row_norm("*layer_norm* *rms_norm*"),
    OpSpec("normalize fft ifft rfft irfft hfft ihfft *fft2 *fftn", sums=Sum.DIMENSION),
    OpSpec("weight_norm weight_norm_interface", sums=Sum.SHARED, saves_results=True),
    OpSpec("stft", sums=Sum.DIMENSION, unordered=GRADIENTS),
    OpSpec("cosine_similarity triplet_margin_loss triplet_margin_with_distance_loss", saves_results=True),
]

_STATISTICS = "running_mean running_var"
_WHILE_TRAINING = When(is_true("training"), writes=_STATISTICS, centre=Centre.CHANNEL)

# An ambiguity with no check is what a kernel keeps for its own backward pass.
NORMALISATIONS = [
    normalisation("batch_norm", f"input weight bias {_STATISTICS} training", _WHILE_TRAINING),
    normalisation("functional.batch_norm", f"input {_STATISTICS} weight bias training", _WHILE_TRAINING),
    normalisation(
        "instance_norm",
        f"input weight bias {_STATISTICS} training",
        When(is_true("training"), writes=_STATISTICS, centre=Centre.GROUP),
    ),
    normalisation(
        "functional.instance_norm",
        f"input {_STATISTICS} weight bias training",
        When(is_true("training", default=True), writes=_STATISTICS, centre=Centre.GROUP),
    ),
    normalisation(
        "native_batch_norm native_batch_norm_legit",
        f"input weight bias {_STATISTICS} training",
        When(conditions.any_flag_is_on, ambiguity=None, writes=_STATISTICS, centre=Centre.CHANNEL),
        ambiguity=Ambiguity((1, 2)),
    ),
    normalisation("native_batch_norm_legit_no_training", ambiguity=Ambiguity((1, 2))),
    normalisation("batch_norm_no_update", ambiguity=Ambiguity((1, 2, 3))),
    normalisation(
        "batch_norm_with_update",
        f"input weight bias {_STATISTICS}",
        ambiguity=Ambiguity((3,)),
        writes=_STATISTICS,
        centre=Centre.CHANNEL,
    ),
    normalisation(
        "batch_norm_impl_index cudnn_batch_norm",
        f"input weight bias {_STATISTICS} training",
        _WHILE_TRAINING,
        ambiguity=Ambiguity((3,)),
    ),
    normalisation("group_norm", "input num_groups weight bias eps", centre=Centre.GROUP),
    normalisation("native_group_norm", "input weight bias N C HxW num_groups eps", centre=Centre.GROUP),
    normalisation("*batch_norm* *group_norm*"),
]

PRODUCTS = [
    OpSpec("matmul mm linear", product=Product.MATMUL, rows=Rows.TIMES_MATRIX),
    OpSpec(
        """
        rmatmul bmm addmm addbmm baddbmm mv addmv bilinear tensordot inner chain_matmul
        multi_dot cdist matrix_exp affine_grid transformer_encoder_layer_fwd
        """,
        product=Product.MATMUL,
    ),
    OpSpec("matrix_power", "input n", When(conditions.has_negative_exponent, eliminates=True), product=Product.MATMUL),
    OpSpec("einsum", product=Product.MATMUL, view=View.MAYBE),
    OpSpec("cov corrcoef lstm_cell gru_cell", product=Product.MATMUL, saves_results=True),
    OpSpec("rnn_tanh_cell rnn_relu_cell", product=Product.MATMUL, saves_results=True, unordered=GRADIENTS),
    OpSpec("conv1d conv2d conv3d convolution", product=Product.CONV, unordered=GRADIENTS, narrow_gradients=(1, 2)),
    OpSpec("conv_transpose*", product=Product.CONV, unordered=RESULTS, narrow_gradients=(1, 2)),
    OpSpec("*conv?d* *convolution* conv_* *_conv_*", product=Product.CONV),
    attention("scaled_dot_product_attention", "query key value attn_mask dropout_p", dropout=Dropout("dropout_p")),
    attention(
        "multi_head_attention_forward",
        "query key value embed_dim_to_check num_heads in_proj_weight in_proj_bias bias_k bias_v add_zero_attn "
        "dropout_p",
        dropout=Dropout("dropout_p"),
    ),
    attention(
        "npu_fusion_attention",
        "query key value head_num input_layout pse padding_mask atten_mask scale keep_prob",
        dropout=Dropout("keep_prob", off=1.0),
    ),
    attention("*attention*"),
    OpSpec(
        "lstm gru rnn_tanh rnn_relu",
        "input hx params has_biases num_layers dropout train",
        When(
            conditions.is_packed,
            parameters="data batch_sizes hx params has_biases num_layers dropout train",
            host_parameter="batch_sizes",
        ),
        product=Product.RNN,
        recurrent=True,
        saves_results=True,
        unordered=GRADIENTS,
        dropout=Dropout("dropout"),
    ),
    OpSpec("cudnn_rnn", product=Product.RNN, ambiguity=Ambiguity((3, 4))),
    OpSpec("mkldnn_rnn_layer", product=Product.RNN, ambiguity=Ambiguity((3,))),
    OpSpec("cudnn_rnn_* mkldnn_rnn_*", product=Product.RNN),
    OpSpec("thnn_fused_gru_cell", ambiguity=Ambiguity((1,))),
    OpSpec("thnn_fused_lstm_cell", ambiguity=Ambiguity((2,))),
]

RESAMPLING = [
    *(
        exact(
            f"max_pool{rank}d max_pool{rank}d_with_indices",
            "input kernel_size stride padding dilation",
            ambiguity=Ambiguity((1,), "windows"),
            pooled_dims=rank,
            unordered=GRADIENTS if rank == 3 else None,
            narrow_gradients=(0,),
        )
        for rank in (1, 2, 3)
    ),
    *(
        OpSpec(
            f"adaptive_max_pool{rank}d adaptive_max_pool{rank}d_with_indices",
            ambiguity=Ambiguity((1,), "adaptive windows"),
            pooled_dims=rank,
            unordered=GRADIENTS,
        )
        for rank in (1, 2, 3)
    ),
    OpSpec("fractional_*pool*", unordered=GRADIENTS, rounds_then_chooses=True),
    OpSpec("*_pool3d* adaptive_*pool* unsafe_masked_index", unordered=GRADIENTS),
    interpolation("interpolate", "input size scale_factor mode", When(is_one_of("mode", "bicubic"), cubic=True)),
    interpolation("upsample_bicubic*", cubic=True),
    interpolation("upsample*"),
    OpSpec("avg_pool1d avg_pool2d lp_pool1d lp_pool2d", narrow_gradients=(0,)),
    on_grid("grid_sample", "input grid mode", When(is_one_of("mode", "bicubic"), cubic=True)),
    on_grid(
        "grid_sampler grid_sampler_2d",
        "input grid interpolation_mode",
        When(is_one_of("interpolation_mode", 2), cubic=True),
    ),
    on_grid("grid_sample*"),
    OpSpec("max_unpool?d", defines_gradient=True),
    OpSpec("embedding_bag", ambiguity=Ambiguity((1, 2, 3)), unordered=GRADIENTS, defines_gradient=True),
    OpSpec("embedding_bag_forward_only", ambiguity=Ambiguity((1, 2, 3))),
    OpSpec("log_sigmoid_forward", ambiguity=Ambiguity((1,))),
]

_OVER_AN_IMAGE = When(conditions.has_spatial_dimensions, unordered=RESULTS)

LOSSES = [
    OpSpec(
        "cross_entropy cross_entropy_loss",
        when=_OVER_AN_IMAGE,
        normalised=Normalised.LOGARITHMS,
        saves_results=True,
        widens_last_step=True,
    ),
    OpSpec("linear_cross_entropy", product=Product.MATMUL, saves_results=True, saves_logarithms=True),
    OpSpec("*_cross_entropy", saves_results=True),
    OpSpec("nll_loss*", when=_OVER_AN_IMAGE),
    OpSpec("ctc_loss", saves_results=True, unordered=GRADIENTS, defines_gradient=True),
    OpSpec("_ctc_loss", saves_results=True, unordered=GRADIENTS, defines_gradient=True, ambiguity=Ambiguity((1,))),
    OpSpec("gaussian_nll_loss", defines_gradient=True),  # as if it had not clamped the variance
    OpSpec("multi_margin_loss multilabel_margin_loss", repeats_terms=True),
    OpSpec("*_loss", compares_targets=True),
]

FACTORISATIONS = [
    factorisation("linalg_svd", iterative=True, ambiguity=Ambiguity((0, 2), "svd", signed={0: -1, 2: -2})),
    factorisation("svd", iterative=True, ambiguity=Ambiguity((0, 2), "old svd", signed={0: -1, 2: -1})),
    factorisation("svdvals", iterative=True),
    factorisation("pinv pinverse", when=When(is_true("hermitian"), defines_gradient=True), iterative=True),
    # These read one triangle, and give the gradient for a symmetric matrix.
    factorisation("cholesky cholesky_ex cholesky_inverse cholesky_solve eigvalsh matrix_sqrth", defines_gradient=True),
    factorisation("linalg_eigh", "input UPLO", ambiguity=Ambiguity((1,), "eigh", signed={1: -1})),
    factorisation("linalg_eig", ambiguity=Ambiguity((0, 1), "eig")),
    factorisation("linalg_eigvals", ambiguity=Ambiguity((0,), "eigenvalues")),
    factorisation("qr", ambiguity=Ambiguity((0, 1), "qr", signed={0: -1, 1: -2})),
    factorisation("geqrf", ambiguity=Ambiguity((0, 1), "reflectors")),
    factorisation("linalg_lu", ambiguity=Ambiguity((0, 1, 2), "lu")),
    factorisation("lu lu_with_info lu_factor lu_factor_ex", ambiguity=Ambiguity((0, 1), "packed lu")),
    factorisation("_linalg_det _linalg_solve_ex", ambiguity=Ambiguity((1, 2))),
    factorisation("_linalg_slogdet", ambiguity=Ambiguity((2, 3))),
    factorisation(
        """
        det logdet slogdet inv inv_ex inverse tensorinv cond solve solve_ex tensorsolve solve_triangular
        triangular_solve lu_solve ldl_factor ldl_factor_ex ldl_solve lstsq householder_product|orgqr ormqr
        linalg_polar
        """
    ),
]

# Where two families take in one op, the earlier row holds.
ROWS = [
    *MOVING,
    *MEMORY,
    *INDEXING,
    *SELECTING,
    *ELEMENTWISE,
    *PRODUCTS,
    *SUMS,
    *NORMALISATIONS,
    *RESAMPLING,
    *LOSSES,
    *FACTORISATIONS,
    *RANDOM,
]

"""Calls of every function that takes a tensor.

`X` and `Y` are tensors `[pos, head=2, d=6]` of one shape in each row, `V` is a vector `[d=6]`, and `I` holds
indices `[pos]` from 0 to 5. All four change their encoding. `dense` is like `X` and `w` is `[d=6, out=9]`;
these two never do. `id` numbers the rows.
"""

UNARY = """
neg abs exp log sqrt relu sigmoid tanh sin cos tan asin acos atan radians degrees log1p expm1 gelu silu floor
ceil round sign not isnan isfinite shape dims rank dtype type size len spatial_dims values to_list cells
nonzero summary describe empty_like sparse dense median
"""
BINARY = "add sub mul div pow minimum maximum atan2 mod eq ne lt le gt ge"
MASKED = "sum mean min max std var std_pop var_pop norm count_nonzero logsumexp any all argmax argmin"
SKIPPING = "nansum nanmean nanmin nanmax nanstd"
ALONG = "softmax log_softmax cumsum normalize sort argsort flip diff unstack median size dim_index to_latents"
MASKED_AGGREGATES = "sum mean min max std var std_pop var_pop"

ODD = "tensor_sparse(tensor([false, true, false, true, false, true], ['d']))"
LOCATED = "tensor_label(X, 'd', [0, 10, 20, 30, 40, 50])"
LABELLED = "tensor_label(X, 'head', ['u', 'v'])"


def each(names, *arguments, suffix=""):
    return [f"tensor_{name}{suffix}({own})" for name in names.split() for own in arguments]


SCALARS = [
    *each(UNARY, "X"),
    *each(BINARY, "X, Y", "X, dense", "V, X", "X, 2", "0, X"),
    *each(MASKED, "X", "X, 'd'", "X, 'pos'", f"X, 'd', {ODD}"),
    *each("sum mean std norm any", "X, 'd', Y > 0"),
    *each("sum mean min max norm count_nonzero any all", "X, ['pos', 'd']"),
    *each(SKIPPING, "X", "X, 'pos'"),
    *each(ALONG, "X, 'd'", "X, 'pos'"),
    *each("and or", "X, Y", "X > 0, Y <= 0", "X > 0, dense > 0", "X < 0, V < 0", "X > 0, true"),
    *each("dot cosine", "X, Y", "X, w", "w, X", "X, dense, 'd'", "X, V", "V, w", "dense, X, ['pos', 'd']"),
    *each("equal allclose", "X, X", "X, Y", "X, tensor_dense(X)"),
    *each("top_k", "X, 'd', 1", "X, 'd', 4", "X, 'd', 6", "X, 'head', 2", "X, 'pos', 1"),
    *each("select", "X, 'd', 2", "X, 'pos', -1", "X, 'd', id % 6", "V, 'd', 3", f"{LABELLED}, 'head', 'v'"),
    *each("select", "X, 'd', nullif(id % 3, 0)"),
    *each("take", "X, 'd', [5, 0, 0, -2]", "X, 'pos', [0, -1]", "X, 'd', [id % 6, 1]", "dense, 'd', I"),
    *each("slice", "X, 'd', 1, 4", "X, 'd', -1, NULL, -2", "X, 'pos', 1", "X, 'd', id % 4, 6, 2"),
    *each("slice", "X, 'd', 3, 3", "X, 'head', NULL, NULL, -1"),
    *each("gather", "X, 'd', I", "dense, 'd', I"),
    *each("concat", "X, Y, 'pos'", "X, dense, 'd'"),
    *each("stack", "X, Y, 'member'", "dense, X, 'member', -1"),
    *each("where", "X > 0, Y, 0", "X > 0, 1, Y", "dense > 0, X, Y", "X < 0, dense, 0", "id % 2 = 0, X, Y"),
    *each("clip", "X, 0, 1", "X, 1, 2", "X, Y"),
    *each("fill_nan", "X, 0", "X, 2", "X, Y"),
    *each("isin", "X, [1, 2]", "X, [0, 3]", "dense, V"),
    *each("cast", "X, 'float64'", "X, 'int16'", "X, 'bool'", "X, 'float16'", "X, 'bfloat16'", "X, 'uint8'"),
    *each("pad", "X, {pos: 5}", "X, {d: 8}, 1, 'left'", "X, {pos: 2}"),
    *each("rearrange", "X, 'pos head d -> (d pos) head'", "X, 'pos head (a b) -> b pos (head a)', {a: 3}"),
    *each("flatten", "X, ['head', 'd'], 'flat'", "X, ['d', 'pos'], 'flat'"),
    *each("shift", "X, 'd', 2", "X, 'pos', -1, 1"),
    *each("coarsen", "X, {d: 2}", "X, {d: 3}, 'max'"),
    *each("rolling", "X, 'd', 2", "X, 'd', 3, 'min'"),
    *each("quantile", "X, 'd', [0.25, 1]", "X, ['pos', 'd'], 0.5"),
    *each("expand_like", "V, X", "V, dense", "tensor([1, 2], ['head']), X"),
    *each("sel", f"{LOCATED}, 'd', 20", f"{LOCATED}, 'd', [41, 2], 'nearest'"),
    *each("scatter", "X, 'pos', I, 'latent', 6", "X, 'd', tensor([9, 0, 4, 7, 1, 2], ['d']), 'latent', 10"),
    *each("bincount", "I, 6", "I, 6, tensor_sum(X, ['head', 'd'])"),
    *each("check matches mismatch", "X, '[pos=?, head=2, d=6]'", "X, '[pos=3, head=2, d=6]'"),
    *each("resize", "X, {d: 9}", "X, {d: 4}, 'nearest'"),
    "tensor(X, ['a', 'b', 'c'])",
    "tensor_round(X, 1)",
    "tensor_not(X > 0)",
    "tensor_nanmean(X, 'd', tensor_abs(Y))",
    "tensor_weighted_mean(X, 'd', tensor_abs(Y))",
    "tensor_cross_entropy(X, 'd', I)",
    "tensor_rename(X, 'd', 'e')",
    LABELLED,
    f"tensor_labels({LABELLED}, 'head')",
    f"tensor_nonzero({LABELLED})",
    f"tensor_describe({LABELLED}, 'head')",
    f"tensor_coord({LOCATED}, 'd')",
    f"tensor_between({LOCATED}, 'd', 5, 35)",
    f"tensor_interp({LOCATED}, 'd', 25)",
    "tensor_like(Y, X)",
    "tensor_like([1, 2, 3, 4, 5, 6], V)",
    "tensor_batch_like(tensor_unsqueeze(Y, 'batch', 0), X)",
    "tensor_full(tensor_shape(X), tensor_max(V), ['a', 'b', 'c'])",
    "tensor_arange(tensor_count_nonzero(X), 'step')",
    "tensor_fill_null(X, 1)",
    "tensor_pad_mask(X, 'pos', 5)",
    "tensor_roll(X, 'd', id)",
    "tensor_diagonal(tensor_slice(X, 'd', 1, 3), 'head', 'd', 'same')",
    "tensor_swap(X, 'pos', 'd')",
    "tensor_permute(X, ['head', 'd', 'pos'])",
    "tensor_unflatten(X, 'd', [2, -1], ['a', 'b'])",
    "tensor_unsqueeze(X, 'one', 1)",
    "tensor_squeeze(tensor_slice(X, 'head', 1, 2), 'head')",
    "dyn_dim(X, 1)",
    "tensor_layout({x: X, y: Y}, '{x: [2, 6], y: [2, 6]}')",
    "tensor_from_latents(tensor_to_latents(X, 'head'), 'latent', 3)",
    "tensor_from_latents({latents: [4, 0, 9, 2, 7, 5], per_latent: V}, 'latent', 10)",
    "tensor_from_latents({latents: [4, 1], per_latent: tensor_swap(X, 'head', 0)}, 'latent', 5)",
    "per_latent({latents: [7, 3], per_latent: tensor_swap(X, 'head', 0)})",
    "per_latent_rows({mlp: {latents: [7, 3], per_latent: tensor_swap(X, 'head', 0)}})",
    "field_rows({x: X, y: Y})",
    "field_at({acts: {mlp: X}}, 'acts.mlp')",
]

AGGREGATES = [
    *each(MASKED_AGGREGATES, "X", "V", "X, 'pos'", "X, ['pos', 'd']", f"X, 'd', {ODD}", suffix="_agg"),
    *each(SKIPPING, "X", "X, 'pos'", suffix="_agg"),
    *each("sum_agg mean_agg max_agg", "X > 0, 'pos'", "X * Y, 'pos'", "V * w", "X, ['pos', 'head', 'd']"),
    *each("top_k_agg", "X, 2, id", "X, 3, id, 'pos'", "X, 9, 50 - id, ['d', 'pos']", "V, 30, id"),
    *each("histogram_agg", "X, [-2, 0, 1, 3]", "X, [0.25, 1, 2], 'pos'", "X, [-3, -1, 0], ['pos', 'd']"),
    *each("cov_agg", "V, 'd'", "X, 'd', 'pos'", "X, 'head', ['pos', 'd']"),
    *each("collate", "X ORDER BY id", "X, 'pos', 1, 'left' ORDER BY id"),
    *each("sum_agg mean_agg var_agg", "X, 'pos', Y > 0"),
    "tensor_sum_agg(X, 'pos') FILTER (WHERE id % 3 <> 1)",
    "tensor_weighted_mean_agg(X, 'pos', id + 1)",
    "tensor_weighted_mean_agg(X, 'pos', tensor_abs(Y))",
    "tensor_stack_agg(X, 'member' ORDER BY id)",
    "tensor_concat_agg(X, 'pos' ORDER BY id DESC)",
    "tensor_padding_lengths(X)",
    "tensor_collate_mask(X, 'pos' ORDER BY id)",
]

# Several calls that run as one, and SQL's own ways of passing a tensor on.
CHAINS = [
    "X * 2 + Y",
    "(X - Y) * (X + Y)",
    "(X + 1) * Y",
    "X * id",
    "X / (id % 3)",
    "X * nullif(id % 3, 0)",
    "X * tensor([1, 0], ['head'])",
    "X * tensor_sum(Y, 'd')",
    "X - tensor_mean(X, 'd')",
    "X * w",
    "X * tensor_sparse(tensor([1, 0, 0, 2, 0, 3], ['d']))",
    "V + tensor_sparse(tensor([1, 0, 0, 2, 0, 3], ['d']))",
    "tensor_select(tensor_sparse(tensor([1, 0, 0, 2, 0, 3], ['d'])), 'd', id % 6) * V",
    "tensor_dot(tensor_sparse(tensor([1.0, 0, 0, 2, 0, 3], ['d'])), dense)",
    "tensor_dot(X, tensor([1, -2, 0, 4, 5, 0.5], ['d']))",
    "tensor_dot(X, tensor_log(tensor([1, 0, 1, 1, -1, 1], ['d'])))",
    "tensor_relu(tensor_dot(tensor_relu(X), w) - 1)",
    "tensor_sum(tensor_abs(X - Y), ['head', 'd'])",
    "tensor_sum(X * dense, 'd')",
    "tensor_sum(X * w, 'd')",
    "tensor_mean(X > 0, 'd')",
    "tensor_count_nonzero(X - X, 'd')",
    "tensor_nonzero(tensor_relu(X))",
    "tensor_all(tensor_floor(tensor_abs(X)), 'head')",
    "tensor_max(tensor_relu(-X), 'head')",
    "tensor_argmax(tensor_minimum(X, 0), 'd')",
    "tensor_top_k(tensor_relu(X) * Y, 'd', 3)",
    "tensor_top_k(tensor_flatten(X, ['head', 'd'], 'flat'), 'flat', 5)",
    "tensor_to_latents(tensor_relu(X), 'd')",
    "tensor_exp(tensor_slice(X, 'd', 0, 6, 2))",
    "tensor_select(tensor_take(tensor_swap(X, 'head', 'd'), 'd', [4, 1, 4]), 'head', 1)",
    "tensor_sum(tensor_unflatten(tensor_swap(X, 'head', 'd'), 'd', [3, 2], ['a', 'b']), 'a')",
    "tensor_slice(tensor_slice(X, 'd', NULL, NULL, -1), 'd', 1, 5, 3) * 2",
    "tensor_scatter(tensor_top_k(X, 'd', 2)['values'], 'top', tensor_top_k(X, 'd', 2)['indices'], 'd', 6)",
    "CASE WHEN id % 2 = 0 THEN X ELSE Y END",
    "CASE WHEN id % 2 = 0 THEN X ELSE dense END",
    "CASE WHEN id % 3 = 0 THEN X END",
    "coalesce(X, Y)",
    "X IS NULL",
    "[X, Y]",
    "[X, Y][2] * 2",
    "{x: X}['x']",
    "lag(X) OVER (ORDER BY id)",
    "tensor_sum_agg(V) OVER (ORDER BY id ROWS 2 PRECEDING)",
]

# Each keeps the names and sizes of `_`, so they nest in any order. None tells -0 from 0.
LINKS = [
    *each("neg abs relu sign floor sparse dense", "_"),
    *each("add sub mul maximum minimum", "_, Y", "V, _", "_, dense", "_, 0", "_, id - 3"),
    *each("flip", "_, 'd'", "_, 'pos'"),
    *each("swap", "_, 'pos', 'd'", "_, 'head', 'd'"),
    *each("where", "Y > 0, _, 0", "dense > 0, Y, _"),
    *each("cast", "_, 'float64'", "_, 'bfloat16'"),
    "tensor_cast(tensor_cast(_, 'bool'), 'int8')",
    "tensor_take(_, 'd', [3, 3, 0, 5, -2, 1])",
    "tensor_roll(_, 'd', id)",
    "tensor_clip(_, -1, 2)",
    "tensor_fill_nan(_, 0)",
    "tensor_unflatten(tensor_flatten(tensor_permute(_, ['pos', 'd', 'head']), [1, 2], 'flat'), "
    "'flat', [2, 6], ['head', 'd'])",
    "tensor_scatter(_, 'd', tensor([2, 4, 1, 0, 5, 3], ['d']), 'd', 6)",
]
ENDS = [
    "_",
    *each("sum max min count_nonzero mean", "_, 'd'", "_, ['pos', 'head']"),
    *each("argmax to_latents", "_, 'd'", "_, 'head'"),
    *each("dot", "_, w", "_, dense, 'head'"),
    "tensor_top_k(_, 'd', 4)",
    "tensor_nonzero(_)",
    "tensor_select(_, 'd', id % 6)",
]

WITHOUT_TENSORS = {"decode_image", "random_from", "epoch"}

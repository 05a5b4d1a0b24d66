"""The sweep's jobs. Each gives tensql's form and its peers' ordinary forms, or None if it has no meaning.

Where the rows have one shape, the first of the peers' forms is torch's, and any other NumPy's.
"""

from collections.abc import Callable

import numpy as np
import torch
from sweep_layouts import Input, tensor
from timing import Job
from torch.nn import functional

Forms = tuple[Job, list[Job]] | None
JOBS: dict[str, Callable[[Input], Forms]] = {}

VECTOR = "tensor($v, ['d'])"


def job(build: Callable[[Input], Forms]) -> Callable[[Input], Forms]:
    JOBS[build.__name__.rstrip("_")] = build
    return build


def reals(data: Input) -> tuple[Callable[[], np.ndarray], Callable[[], torch.Tensor]]:
    """The input as floats, in NumPy and in torch. Integers are converted within the timing."""
    dtype = tensor(data.vector).dtype
    return lambda: data.x.astype(data.real, copy=False), lambda: tensor(data.x).to(dtype)


def each_row(data: Input, compute: Callable[[np.ndarray], np.ndarray], join: Callable) -> list[Job]:
    """A loop in Python, which is an ordinary form only for long rows."""
    if data.rows * 1000 > data.x.size:
        return []
    rows = np.split(data.x, data.starts[1:])
    return [lambda: join([compute(row) for row in rows])]


# Maps


@job
def scale(data: Input) -> Forms:
    def with_numpy() -> np.ndarray:
        doubled = data.x * 2
        return np.add(doubled, 1, out=doubled)

    return data.select("x * 2 + 1"), [lambda: (tensor(data.x) * 2).add_(1), with_numpy]


@job
def standardise(data: Input) -> Forms:
    def with_numpy() -> np.ndarray:
        centred = data.x - data.vector
        return np.divide(centred, data.scales, out=centred)

    ours = data.select(f"(x - {VECTOR}) / tensor($s, ['d'])", v=data.vector, s=data.scales)
    return ours, [lambda: (tensor(data.x) - tensor(data.vector)).div_(tensor(data.scales)), with_numpy]


@job
def exp(data: Input) -> Forms:
    x, t = reals(data)
    if data.x.dtype == np.uint8:
        return data.select("tensor_exp(x / 4)"), [lambda: t().div_(4).exp_(), lambda: np.exp(x() / 4)]
    return data.select("tensor_exp(x)"), [lambda: t().exp(), lambda: np.exp(x())]


@job
def where(data: Input) -> Forms:
    x, t, bound = data.x, tensor(data.x), 0 if data.is_float else 50
    peers = [lambda: torch.where(t > bound, t, 0), lambda: np.where(x > bound, x, 0)]
    return data.select(f"tensor_where(x > {bound}, x, 0)"), peers


@job
def cast(data: Input) -> Forms:
    name = "float16" if data.x.dtype == np.float32 else "float32"
    peers = [lambda: tensor(data.x).to(getattr(torch, name)), lambda: data.x.astype(name)]
    return data.select(f"tensor_cast(x, '{name}')"), peers


# Along d


@job
def sum_d(data: Input) -> Forms:
    return data.select("tensor_sum(x, 'd')"), [lambda: tensor(data.x).sum(-1), lambda: data.x.sum(-1)]


@job
def max_d(data: Input) -> Forms:
    return data.select("tensor_max(x, 'd')"), [lambda: tensor(data.x).amax(-1), lambda: data.x.max(-1)]


@job
def argmax(data: Input) -> Forms:
    return data.select("tensor_argmax(x, 'd')"), [
        lambda: tensor(data.x).argmax(-1),
        lambda: data.x.argmax(-1),
    ]


@job
def std(data: Input) -> Forms:
    x, t = reals(data)
    return data.select("tensor_std(x, 'd')"), [lambda: t().std(-1), lambda: x().std(-1, ddof=1)]


@job
def norm(data: Input) -> Forms:
    x, t = reals(data)
    peers = [lambda: torch.linalg.vector_norm(t(), dim=-1), lambda: np.linalg.norm(x(), axis=-1)]
    return data.select("tensor_norm(x, 'd')"), peers


@job
def softmax(data: Input) -> Forms:
    x, t = reals(data)

    def with_numpy() -> np.ndarray:
        logits = x()
        terms = logits - logits.max(-1, keepdims=True)
        return np.divide(np.exp(terms, out=terms), terms.sum(-1, keepdims=True), out=terms)

    return data.select("tensor_softmax(x, 'd')"), [lambda: t().softmax(-1), with_numpy]


@job
def normalize(data: Input) -> Forms:
    x, t = reals(data)
    peers = [
        lambda: functional.normalize(t(), dim=-1),
        lambda: (y := x()) / np.linalg.norm(y, axis=-1)[..., None],
    ]
    return data.select("tensor_normalize(x, 'd')"), peers


@job
def layer_norm(data: Input) -> Forms:
    x, t = reals(data)

    def with_numpy() -> np.ndarray:
        centred = (y := x()) - y.mean(-1, keepdims=True)
        return np.divide(centred, np.sqrt(y.var(-1, keepdims=True) + 1e-5), out=centred)

    # torch divides by the population's deviation.
    deviation = f"tensor_sqrt(tensor_var(x, 'd') * {(data.d - 1) / data.d} + 1e-5)"
    ours = data.select(f"(x - tensor_mean(x, 'd')) / {deviation}")
    return ours, [lambda: functional.layer_norm(t(), [data.d]), with_numpy]


@job
def dot(data: Input) -> Forms:
    x, t = reals(data)
    peers = [lambda: t() @ tensor(data.vector), lambda: x().reshape(-1, data.d) @ data.vector]
    return data.select(f"tensor_dot(x, {VECTOR})", v=data.vector), peers


@job
def cosine(data: Input) -> Forms:
    x, t = reals(data)
    unit = (data.vector / np.linalg.norm(data.vector.astype(float))).astype(data.real)
    peers = [
        lambda: ((y := t()) @ tensor(unit)).div_(torch.linalg.vector_norm(y, dim=-1)),
        lambda: (y := x().reshape(-1, data.d)) @ unit / np.sqrt(np.einsum("nd,nd->n", y, y)),
    ]
    return data.select(f"tensor_cosine(x, {VECTOR})", v=data.vector), peers


@job
def top_3(data: Input) -> Forms:
    return data.select("tensor_top_k(x, 'd', 3)['values']"), [lambda: tensor(data.x).topk(3).values]


# Along pos


def sums_of_rows(data: Input, terms: torch.Tensor) -> torch.Tensor:
    return terms.new_zeros(data.rows, data.d).index_add_(0, tensor(data.row_of), terms)


def bags(data: Input, mode: str, kept: Callable[[], torch.Tensor] | None = None) -> list[Job]:
    """torch's pooling of embeddings, which takes only floats."""
    t, starts, every = tensor(data.x), tensor(data.starts), torch.arange(len(data.x))

    def pool() -> torch.Tensor:
        if kept is None:
            return functional.embedding_bag(every, t, starts, mode=mode)
        return functional.embedding_bag(at := kept(), t, torch.searchsorted(at, starts), mode=mode)

    return [pool] if data.is_float else []


@job
def sum_pos(data: Input) -> Forms:
    x, t, ours = data.x, tensor(data.x), data.select("tensor_sum(x, 'pos')")
    if not data.is_ragged:
        return ours, [lambda: t.sum(1), lambda: x.sum(1)]
    return ours, [*bags(data, "sum"), lambda: sums_of_rows(data, t), lambda: np.add.reduceat(x, data.starts)]


@job
def max_pos(data: Input) -> Forms:
    x, t, ours = data.x, tensor(data.x), data.select("tensor_max(x, 'pos')")
    if not data.is_ragged:
        return ours, [lambda: t.amax(1), lambda: x.max(1)]
    loop = each_row(data, lambda row: row.max(0), np.stack)
    return ours, [*loop, *bags(data, "max"), lambda: np.maximum.reduceat(x, data.starts)]


@job
def masked_mean(data: Input) -> Forms:
    (x, t), mask, ours = reals(data), data.mask, data.select("tensor_mean(x, 'pos', mask)")
    if data.is_ragged:

        def with_torch() -> torch.Tensor:
            counts = np.add.reduceat(mask, data.starts, dtype=data.real)
            return sums_of_rows(data, t() * tensor(mask)[:, None]).div_(tensor(counts)[:, None])

        return ours, [*bags(data, "mean", lambda: tensor(mask).nonzero()[:, 0]), with_torch]
    weights = lambda: mask.astype(data.real)[:, None]  # noqa: E731
    peers = [
        lambda: ((w := tensor(weights())) @ t()).div_(w.sum(-1, keepdim=True)),
        lambda: (w := weights()) @ x() / w.sum(-1, keepdims=True),
    ]
    return ours, peers


@job
def centre(data: Input) -> Forms:
    (x, t), ours = reals(data), data.select("x - tensor_mean(x, 'pos')")
    if not data.is_ragged:
        return ours, [lambda: (y := t()) - y.mean(1, True), lambda: (y := x()) - y.mean(1, keepdims=True)]

    def with_torch() -> torch.Tensor:
        means = torch.segment_reduce(y := t(), "mean", lengths=tensor(data.lengths))[tensor(data.row_of)]
        return torch.sub(y, means, out=means)

    def with_numpy() -> np.ndarray:
        means = np.add.reduceat(y := x(), data.starts) / data.lengths[:, None].astype(data.real)
        return np.subtract(y, spread := means.repeat(data.lengths, 0), out=spread)

    return ours, [with_torch, with_numpy, *each_row(data, lambda row: row - row.mean(0), np.concatenate)]


@job
def cumsum(data: Input) -> Forms:
    x, t, ours = data.x, tensor(data.x), data.select("tensor_cumsum(x, 'pos')")
    if not data.is_ragged:
        return ours, [lambda: t.cumsum(1), lambda: x.cumsum(1)]

    def with_torch() -> torch.Tensor:
        # One running sum passes through all the rows, so `float32` would lose its digits.
        sums = t.cumsum(0, dtype=torch.float64 if data.is_float else None)
        before = sums[tensor(data.starts)] - t[tensor(data.starts)]
        return sums.sub_(before[tensor(data.row_of)]).to(t.dtype)

    return ours, each_row(data, lambda row: row.cumsum(0), np.concatenate) or [with_torch]


@job
def last(data: Input) -> Forms:
    x, t, ours = data.x, tensor(data.x), data.select("tensor_select(x, 'pos', -1)")
    if not data.is_ragged:
        return ours, [lambda: t[:, -1].clone(memory_format=torch.contiguous_format), lambda: x[:, -1].copy()]
    ends = data.starts + data.lengths - 1
    return ours, [lambda: t.index_select(0, tensor(ends)), lambda: x.take(ends, 0)]


# Moves


@job
def take(data: Input) -> Forms:
    at = np.random.default_rng(5).permutation(data.d)[: (data.d + 1) // 2]
    peers = [lambda: tensor(data.x)[..., tensor(at)], lambda: data.x.take(at, -1)]
    return data.select("tensor_take(x, 'd', $at)", at=at), peers


@job
def slice_(data: Input) -> Forms:
    stop = (data.d + 1) // 2
    peers = [lambda: tensor(data.x)[..., :stop].contiguous(), lambda: data.x[..., :stop].copy()]
    return data.select(f"tensor_slice(x, 'd', 0, {stop})"), peers


@job
def concat(data: Input) -> Forms:
    x, t = data.x, tensor(data.x)
    peers = [lambda: torch.cat([t, t], -1), lambda: np.concatenate([x, x], -1)]
    return data.select("tensor_concat(x, x, 'd')"), peers


@job
def swap(data: Input) -> Forms:
    x, t, ours = data.x, tensor(data.x), data.select("tensor_swap(x, 'pos', 'd')")
    if not data.is_ragged:
        return ours, [lambda: t.transpose(1, 2).contiguous(), lambda: x.swapaxes(1, 2).copy()]

    def with_torch() -> torch.Tensor:
        row, lengths = tensor(data.row_of), tensor(data.lengths)
        firsts = (tensor(data.starts) * data.d)[row] + tensor(data.place)
        places = torch.addcmul(firsts[:, None], lengths[row][:, None], torch.arange(data.d))
        return t.new_empty(t.numel()).scatter_(0, places.view(-1), t.view(-1))

    return ours, each_row(data, lambda row: row.T.ravel(), np.concatenate) or [with_torch]


@job
def pad(data: Input) -> Forms:
    x, t, length = data.x, tensor(data.x), data.longest + 1
    ours = data.select(f"tensor_pad(x, {{pos: {length}}})")
    if not data.is_ragged:
        return ours, [lambda: functional.pad(t, [0, 0, 0, 1]), lambda: np.pad(x, [(0, 0), (0, 1), (0, 0)])]

    def with_torch() -> torch.Tensor:
        places = tensor(data.row_of) * length + tensor(data.place)
        return t.new_zeros(data.rows * length, data.d).index_copy_(0, places, t)

    def with_numpy() -> np.ndarray:
        padded = np.zeros((data.rows, length, data.d), x.dtype)
        padded[data.row_of, data.place] = x
        return padded

    return ours, [with_torch, with_numpy]


# Over rows. NumPy adds such lines one by one, which only `float64` survives.


@job
def mean_agg(data: Input) -> Forms:
    x, t = data.x.reshape(-1, data.d), reals(data)[1]
    peers = [lambda: t().view(-1, data.d).mean(0), lambda: x.mean(0, np.float64)]
    return data.select("tensor_mean_agg(x, 'pos')"), peers


@job
def std_agg(data: Input) -> Forms:
    x, t = data.x.reshape(-1, data.d), reals(data)[1]
    peers = [lambda: t().view(-1, data.d).std(0), lambda: x.std(0, np.float64, ddof=1)]
    return data.select("tensor_std_agg(x, 'pos')"), peers


@job
def max_agg(data: Input) -> Forms:
    x = data.x.reshape(-1, data.d)
    return data.select("tensor_max_agg(x, 'pos')"), [lambda: tensor(x).amax(0), lambda: x.max(0)]


@job
def group_mean(data: Input) -> Forms:
    if data.rows == 1:
        return None
    t, keys, count = reals(data)[1], tensor(data.keys), int(data.keys.max()) + 1

    def means(at: torch.Tensor, terms: torch.Tensor) -> torch.Tensor:
        sums = terms.new_zeros(count, data.d).index_add_(0, at, terms)
        return sums.div_(torch.bincount(keys, tensor(data.lengths).double())[:, None])

    if data.is_ragged:
        peers = [lambda pool=pool: means(keys, pool()) for pool in bags(data, "sum")]
        peers.append(lambda: means(keys[tensor(data.row_of)], t()))
    else:
        peers = [lambda: means(keys, t().sum(1))]
    ordered = "SELECT m FROM (SELECT k, tensor_mean_agg(x, 'pos') AS m FROM t GROUP BY k) ORDER BY k"
    return data.query(ordered), peers

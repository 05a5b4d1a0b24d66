"""Reductions, aggregates, and the other functions that work along dimensions."""

import math
from dataclasses import replace

import numpy as np
from dtypes import result_dtype

from model.bounds import (
    LARGEST,
    ULPS,
    aligned,
    blurred,
    centred,
    clear_of_zero,
    corners,
    epsilon,
    exactly,
    is_exact,
    magnitude,
    mapped,
    need,
    nonzero,
    relabelled,
    settled,
    viewed,
    widened,
)
from model.elements import common, converted, floating, unary


def lanes(bounds, axes):
    """These axes as one, which is last, and contiguous so that NumPy sums it pairwise."""
    axes = sorted(axis + 1 for axis in axes)
    kept = [axis for axis in range(bounds.ndim) if axis not in axes]
    shape = [*(bounds.shape[axis] for axis in kept), math.prod(bounds.shape[axis] for axis in axes)]
    return np.ascontiguousarray(bounds.transpose(kept + axes)).reshape(shape)


def pairwise(count, dtype):
    """The relative error of a pairwise sum of terms of one sign."""
    return (2 * ULPS + math.log2(count + 1)) * epsilon(dtype)


def in_sixteenths(bounds, scale=16):
    return is_exact(bounds) and bool(np.all((bounds * scale == np.rint(bounds * scale)) | np.isnan(bounds)))


def summed(totals, sizes, error, dyadic, dtype):
    """`sizes` are the sums of magnitudes. Sixteenths add exactly in any order until they fill the digits."""
    return widened(totals, np.where(dyadic & (sizes * 16 * epsilon(dtype) < 1), 0, error * sizes))


def length(bounds, dtype):
    """The L2 norm of each lane."""
    need(~((bounds != 0) & (abs(bounds) < 1 / LARGEST)) | (abs(bounds).max(-1, initial=0) > 1e-3)[..., None])
    norms = np.sqrt(np.square(magnitude(bounds)).sum(-1))
    return widened(norms, pairwise(bounds.shape[-1], dtype) * norms)


def logsumexp(x):
    top = np.nan_to_num(x.max(-1, initial=-np.inf), nan=0, posinf=0, neginf=0)
    return np.log(np.exp(x - top[..., None]).sum(-1)) + top


def deviation(bounds, keep, dtype):
    """The sample deviation moves no further than the elements do, and a mean may be off by a rounding."""
    (middle, radius), count = centred(bounds), keep.sum(-1)
    spare = np.where(count > 1, count - 1, np.nan)
    value = np.sqrt((np.square(middle - (middle.sum(-1) / count)[..., None]) * keep).sum(-1) / spare)
    slack = np.sqrt(np.square(radius).sum(-1) / spare) + pairwise(keep.shape[-1], dtype) * value
    slack += ULPS * epsilon(dtype) * np.maximum(abs(middle).max(-1, initial=0), 1 / LARGEST)
    return np.maximum(widened(exactly(value), slack), 0)


def extreme(name, bounds, keep):
    need(keep.shape[-1] > 0 and keep.any(-1))
    pick, worst = (np.max, -np.inf) if name.endswith("max") else (np.min, np.inf)
    best = pick(bounds, -1, where=keep, initial=worst)
    if not name.startswith("arg"):
        return best
    need(is_exact(bounds))
    return np.argmax(keep & ((bounds == best[..., None]) | np.isnan(bounds)), -1)


def reduce_lanes(name, bounds, keep, dtype):
    bounds, error = (
        np.where(keep, bounds, -np.inf if name == "logsumexp" else 0),
        pairwise(keep.shape[-1], dtype),
    )
    match name:
        case "sum":
            return summed(bounds.sum(-1), abs(bounds).sum(-1), error, in_sixteenths(bounds), dtype)
        case "mean":
            return widened(bounds.sum(-1), error * abs(bounds).sum(-1)) / keep.sum(-1)
        case "std" | "var":
            return deviation(bounds, keep, dtype) ** (2 if name == "var" else 1)
        case "norm":
            return length(bounds, dtype)
        case "logsumexp":
            return widened(logsumexp(bounds), error + ULPS * epsilon(dtype) * abs(logsumexp(bounds)))
        case "count_nonzero" | "any" | "all":
            count = nonzero(bounds).sum(-1)
            return count > 0 if name == "any" else count == keep.sum(-1) if name == "all" else count
    return extreme(name, bounds, keep)


AGGREGATES = ["sum", "mean", "min", "max", "std", "var"]
COUNTING = {"count_nonzero": "int64", "argmax": "int64", "argmin": "int64", "any": "bool", "all": "bool"}
REDUCTIONS = [*AGGREGATES, "norm", "logsumexp", *COUNTING]


def reduced_dtype(name, dtype):
    return dtype if name in ("min", "max") else COUNTING.get(name) or result_dtype(dtype, name != "sum")


def reduction(name, x, axes, mask=None):
    dtype, operands = reduced_dtype(name, x.dtype), [x] if mask is None else aligned(x, mask)
    need(operands[0].names == x.names and operands[0].labels == x.labels)

    def row(bounds, keep=1):
        need(np.broadcast_shapes(bounds.shape, np.shape(keep)) == bounds.shape)
        keep = lanes(np.broadcast_to(keep, bounds.shape), axes)[0] != 0
        return reduce_lanes(name, lanes(bounds, axes), keep, dtype)

    return mapped(row, operands, dtype, x.without(axes))


def aggregate(name, x, axes, groups):
    """One row for each group, which is a list of row numbers."""
    dtype, pooled = reduced_dtype(name, x.dtype), viewed(x, lambda row, _: lanes(row, axes), x.without(axes))

    def row(group):
        if parts := [pooled.rows[number] for number in group if x.rows[number] is not None]:
            bounds = np.concatenate(parts, -1)
            return settled(reduce_lanes(name, bounds, np.ones(bounds.shape[1:], bool), dtype), dtype)

    return replace(pooled, rows=list(map(row, groups)), dtype=dtype)


def log_softmax(bounds, dtype):
    middle, radius = centred(bounds)
    shifted = middle - middle.max(-1, initial=-np.inf, keepdims=True)
    value = shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))
    slack = 2 * radius.max(-1, initial=0, keepdims=True) + pairwise(bounds.shape[-1], dtype)
    return widened(exactly(value), slack + ULPS * epsilon(dtype) * abs(value))


def quotient(top, bottom, dtype):
    need(clear_of_zero(bottom) | (bottom[1] == 0))
    return blurred(corners(np.divide, top, bottom), dtype)


LANE_WISE = ["softmax", "log_softmax", "cumsum", "normalize"]


def lane_wise(name, x, axis, dtype=None):
    dtype = dtype or (result_dtype(x.dtype, mean=False) if name == "cumsum" else floating(x.dtype))

    def row(bounds):
        if name == "cumsum":
            error = np.arange(1, bounds.shape[-1] + 1) * epsilon(dtype)
            return summed(bounds.cumsum(-1), abs(bounds).cumsum(-1), error, in_sixteenths(bounds), dtype)
        if name == "normalize":
            return quotient(bounds, length(bounds, dtype)[..., None], dtype)
        logs = log_softmax(bounds, dtype)
        return blurred(np.exp(logs), dtype) if name == "softmax" else logs

    return mapped(lambda bounds: np.moveaxis(row(lanes(bounds, [axis])), -1, axis + 1), [x], dtype, x.names)


def gather(x, axis, index, ignore=None):
    """`index` has some of the other dimensions of `x`, and at most one of its own. `ignore` picks 0."""
    added = [name for name in index.names if name not in x.names]

    def row(bounds, at):
        at = at.astype(int)
        picked = np.take_along_axis(bounds, np.where(at == ignore, 0, at), axis + 1)
        picked = np.where(at == ignore, 0, picked).squeeze(axis + 1)
        return np.moveaxis(picked, -1, axis + 1) if added else picked

    return mapped(row, aligned(x, index), x.dtype, [*x.names[:axis], *added, *x.names[axis + 1 :]])


def cross_entropy(x, axis, targets, ignore):
    logs = lane_wise("log_softmax", x, axis, result_dtype(x.dtype, mean=True))
    return gather(unary("neg", logs), axis, targets, ignore)


def top_k(x, axis, k, part):
    def row(bounds):
        need(is_exact(bounds))
        order = np.lexsort([-np.nan_to_num(bounds), ~np.isnan(bounds)], axis + 1).take(range(k), axis + 1)
        return order if part == "indices" else np.take_along_axis(bounds, order, axis + 1)

    names = [*x.names[:axis], "top", *x.names[axis + 1 :]]
    return mapped(row, [x], "int64" if part == "indices" else x.dtype, names, x.labels | {"top": None})


def contraction(name, a, b, dims=None):
    """Over the names `dims`, or as `matmul` where there are no names."""
    operands = common(a, b)
    dtype = result_dtype(operands, mean=name == "cosine")
    a, b = converted(a, operands), relabelled(converted(b, operands), a.labels)
    if dims:
        left, right = a.names, b.names
        names = kept = [key for key in dict.fromkeys(left + right) if key not in dims]
    else:
        left, right = (
            [*range(2 - a.rank, 0), *["m", "k"][-a.rank :]],
            [*range(2 - b.rank, 0), *"kn"[: b.rank]],
        )
        kept = [*range(2 - max(a.rank, b.rank), 0), *(key for key in "mn" if key in left + right)]
        names, dims = [None] * len(kept), ["k"]
    keys = list(dict.fromkeys(left + right))

    def product(x, y):
        positions = [[keys.index(key) for key in each] for each in (left, right, kept)]
        return np.einsum(x, positions[0], y, positions[1], positions[2])

    def lengths(bounds, own):
        norms = length(lanes(bounds, [own.index(key) for key in dims]), dtype)
        return np.expand_dims(norms, [own.index(key) + 1 for key in own if key in dims])

    def row(x, y):
        (p, dp), (q, dq) = centred(x), centred(y)
        count = math.prod(p.shape[left.index(key)] for key in dims)
        dyadic, error = in_sixteenths(x, 4) and in_sixteenths(y, 4), (count + 1) * epsilon(dtype)
        dots = summed(exactly(product(p, q)), product(abs(p), abs(q)), error, dyadic, dtype)
        if not (is_exact(x) and is_exact(y)):
            dots = widened(dots, product(abs(p) + dp, dq) + product(dp, abs(q)))
        if name == "dot":
            return dots
        # Either side may be normalised before the products are added.
        scale = np.array(list(map(product, lengths(x, left), lengths(y, right))))
        return widened(quotient(dots, scale, dtype), error + pairwise(count, dtype))

    return mapped(row, [a, b], dtype, names, b.labels | a.labels)

"""The element-wise functions, and the dtypes that they give."""

import numpy as np
from dtypes import promoted, result_dtype
from support import FLOATS

from model.bounds import (
    aligned,
    blurred,
    clear_of_zero,
    corners,
    hull,
    is_exact,
    magnitude,
    mapped,
    need,
    nonzero,
    viewed,
)


def floating(dtype):
    return dtype if dtype in FLOATS else result_dtype(dtype, mean=True)


def common(a, b):
    """The dtype in which two operands meet."""
    if bool(a.rank) == bool(b.rank):
        need(promoted(a.dtype, b.dtype) is not None)
        return promoted(a.dtype, b.dtype)
    tensor, number = (a.dtype, b.dtype) if a.rank else (b.dtype, a.dtype)
    if number in FLOATS:
        return floating(tensor)
    return "int64" if tensor == "bool" != number else tensor


def cast(x, dtype):
    if dtype == "bool":
        return mapped(nonzero, [x], dtype, x.names)
    if dtype in FLOATS:
        need(~np.isfinite(x.values) | (abs(x.values) <= float(np.finfo(dtype).max)))
    need(dtype[0] != "u" or x.values >= 0)
    return mapped(np.copy if dtype in FLOATS else np.trunc, [x], dtype, x.names)


def converted(x, dtype):
    """An operand that `dtype` must hold. It may or may not be rounded to a float dtype before it is used."""
    if x.dtype == dtype:
        return x
    rounded = cast(x, dtype).rows
    return viewed(x, lambda row, number: hull([*row, *rounded[number]]))


def sigmoid(x):
    return np.exp(np.minimum(x, 0)) / (1 + np.exp(-abs(x)))


def relu(x):
    return np.maximum(x, 0)


APPROXIMATE = {"exp": np.exp, "log": np.log, "tanh": np.tanh, "sigmoid": sigmoid}
UNARY = {"neg": np.negative, "relu": relu, "sqrt": np.sqrt, "isnan": np.isnan, "not": np.logical_not}
UNARY |= {"abs": np.abs, **APPROXIMATE}
ARITHMETIC = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide, "pow": np.power}
ARITHMETIC |= {"minimum": np.minimum, "maximum": np.maximum}
COMPARISONS = {"lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal}
COMPARISONS |= {"eq": np.equal, "ne": np.not_equal}
LOGIC = {"and": np.logical_and, "or": np.logical_or}


def unary(name, x):
    need(x.dtype == "bool" if name == "not" else x.dtype != "bool" or name not in ("neg", "abs", "relu"))
    dtype = floating(x.dtype) if name in (*APPROXIMATE, "sqrt") else "bool" if name == "isnan" else x.dtype

    def row(bounds):
        bounds = magnitude(bounds) if name == "abs" else corners(UNARY[name], bounds)
        return blurred(bounds, dtype) if name in APPROXIMATE else bounds

    return mapped(row, [x], dtype, x.names)


def arithmetic(name, a, b):
    dtype, unsigned_zeros = common(a, b), not b.parts or b.dtype not in FLOATS
    need(dtype != "bool" or name not in ("add", "sub", "pow"))
    if name == "div":
        dtype = floating(dtype)
    a, b = aligned(converted(a, dtype), converted(b, dtype))

    def row(left, right):
        if name == "div":
            # The sign of a computed zero is open, and so is that of the infinity that it would give.
            need(clear_of_zero(right) | (unsigned_zeros and is_exact(right)))
        if name != "pow":
            return corners(ARITHMETIC[name], left, right)
        need(is_exact(right) and np.isfinite(left) & (clear_of_zero(left) | (is_exact(left) & (right >= 0))))
        bounds = corners(np.power, left, right)
        return blurred(bounds, dtype) if dtype in FLOATS else np.rint(bounds)

    if name == "pow":
        need(dtype in FLOATS or b.values >= 0)
    return mapped(row, [a, b], dtype, a.names)


def comparison(name, a, b):
    dtype = common(a, b)
    if bool(a.rank) != bool(b.rank) and (a if a.rank else b).dtype in FLOATS:
        a, b = cast(a, dtype), cast(b, dtype)
    a, b = aligned(a, b)

    def row(left, right):
        if name in ("eq", "ne"):
            need(corners(np.less, left, right).std(0) + corners(np.greater, left, right).std(0) == 0)
        return corners(COMPARISONS[name], left, right)

    return mapped(row, [a, b], "bool", a.names)


def logic(name, a, b):
    need(a.dtype == b.dtype == "bool")
    a, b = aligned(a, b)
    return mapped(LOGIC[name], [a, b], "bool", a.names)


def where(mask, a, b):
    dtype = common(a, b)
    mask, a, b = aligned(mask, converted(a, dtype), converted(b, dtype))
    return mapped(np.where, [mask, a, b], dtype, a.names)

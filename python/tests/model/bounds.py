"""Tensors in NumPy, with bounds on rounding errors in place of a tolerance.

A row is a float64 array whose first axis holds the lowest and the highest value that a right answer may have.
The two are equal wherever IEEE arithmetic leaves no choice: in integers, in `+ - * /` and `sqrt` of exact
operands, and in sums of small dyadic values. A call that is an error, or whose answer hangs on a rounding
error, raises Unfit.
"""

import itertools
import math
from dataclasses import dataclass, field, replace

import numpy as np
from support import FLOATS

# The relative error allowed to a function that is not correctly rounded, in units of the dtype's epsilon.
ULPS = 4

# Up to here float64 holds every integer, and float32 every sum of squares.
LARGEST = 2.0**40

# Broadcasting multiplies sizes, and the model is slow.
MOST_ELEMENTS = 400_000


class Unfit(Exception):
    pass


def need(condition):
    if not np.all(condition):
        raise Unfit


@dataclass(frozen=True, eq=False)
class Tensor:
    """Rows (None for null, but never the first), and the SQL for them: `call`, with `$0` for `parts[0]`."""

    rows: list
    dtype: str
    names: list
    labels: dict = field(default_factory=dict)
    call: str = ""
    parts: tuple = ()

    @property
    def rank(self):
        return len(self.names)

    @property
    def shapes(self):
        """The shape of each row, with that of the first for null ones."""
        return [(self.rows[0] if row is None else row).shape[1:] for row in self.rows]

    @property
    def values(self):
        """Both bounds of every element of every row."""
        return np.concatenate([row.reshape(2, -1) for row in self.rows if row is not None], 1)

    def without(self, axes):
        return [name for axis, name in enumerate(self.names) if axis not in axes]

    def sql(self, call, *parts):
        return replace(self, call=call, parts=parts)


def exactly(values):
    return np.array([values, values], "float64")


def is_exact(bounds):
    return np.array_equal(*bounds, equal_nan=True)


def epsilon(dtype):
    """That of the precision in which this dtype is computed."""
    return float(np.finfo("float64" if dtype == "float64" else "float32").eps) * (dtype in FLOATS)


def widened(bounds, slack):
    slack = np.where(np.isfinite(bounds), slack, 0)
    return np.array([bounds[0] - slack[0], bounds[1] + slack[1]])


def centred(bounds):
    """The middle of each interval, and its radius."""
    low, high = bounds
    return (low + high) / 2, np.where(np.isfinite(low), (high - low) / 2, 0)


def settled(bounds, dtype):
    """Rounds the bounds to the dtype, which keeps their order, and refuses those too wide to test much."""
    if dtype in FLOATS:
        low, high = bounds = bounds.astype(dtype).astype("float64")
        tight = (high - low <= 0.01 * abs(high) + 0.001) & (abs(high) < LARGEST)
        need(tight | (np.isinf(low) & (low == high)) | np.isnan(bounds).all(0))
        return bounds
    least, most = (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    need(is_exact(bounds) and (bounds >= max(least, -LARGEST)) & (bounds <= min(most, LARGEST)))
    return bounds.astype("float64") + 0.0


def mapped(function, tensors, dtype, names, labels=None):
    """`function` of one row of each tensor. Nulls spread."""
    rows = [
        None if any(row is None for row in rows) else settled(function(*rows), dtype)
        for rows in zip(*(x.rows for x in tensors), strict=True)
    ]
    labels = tensors[0].labels if labels is None else labels
    return Tensor(rows, dtype, names, {name: labels[name] for name in names if labels.get(name)})


def viewed(x, function, names=None, labels=None):
    """`function` takes a row and its number, and only moves elements."""
    rows = [None if row is None else function(row, number) for number, row in enumerate(x.rows)]
    names, labels = x.names if names is None else names, x.labels | (labels or {})
    return Tensor(rows, x.dtype, names, {name: labels[name] for name in names if labels.get(name)})


def relabelled(x, labels):
    """`x` with its labels in the order of `labels`."""
    for name in x.labels.keys() & labels.keys():
        need(sorted(x.labels[name]) == sorted(labels[name]))
        order, axis = [x.labels[name].index(label) for label in labels[name]], x.names.index(name) + 1
        x = viewed(x, lambda row, _, o=order, a=axis: row.take(o, a), labels={name: labels[name]})
    return x


def aligned(*tensors):
    """The tensors with the same names and labels, and size 1 in the dimensions that they lack."""
    names = list(dict.fromkeys(name for x in tensors for name in x.names if name))
    labels = {name: own for x in reversed(tensors) for name, own in x.labels.items()}
    keys = names or list(range(-max(x.rank for x in tensors), 0))
    need(not names or all(any(x.names) or x.rank in (0, len(names)) for x in tensors))
    owns = [x.names if any(x.names) else keys[len(keys) - x.rank :] for x in tensors]

    for rows in zip(*(x.rows for x in tensors), strict=True):
        sizes = {}
        for row, own in zip(rows, owns, strict=True):
            for key, size in [] if row is None else zip(own, row.shape[1:], strict=True):
                need((size == 1 and not names) or sizes.setdefault(key, size) == size)
        need(math.prod(sizes.values()) <= MOST_ELEMENTS)

    def spread(x, own):
        order = [0, *(own.index(key) + 1 for key in keys if key in own)]
        missing = [axis + 1 for axis, key in enumerate(keys) if key not in own]
        return viewed(
            relabelled(x, labels),
            lambda row, _: np.expand_dims(row.transpose(order), missing),
            names or [None] * len(keys),
            labels,
        )

    return list(map(spread, tensors, owns))


def hull(points):
    need(np.isnan(points).all(0) == np.isnan(points).any(0))
    return np.array([np.min(points, 0), np.max(points, 0)], "float64")


def corners(function, *bounds):
    """The bounds of a function that is monotonic in each argument."""
    ends = [each[:1] if is_exact(each) else each for each in bounds]
    return hull([function(*point) for point in itertools.product(*ends)])


def blurred(bounds, dtype):
    """With the error of a function that is not correctly rounded, which is absolute among subnormals."""
    tiny = float(np.finfo("float64" if dtype == "float64" else "float32").tiny)
    return widened(bounds, ULPS * epsilon(dtype) * np.maximum(abs(bounds), tiny) * (bounds != 0))


def clear_of_zero(bounds):
    return (bounds[0] > 0) | (bounds[1] < 0) | np.isnan(bounds[0])


def nonzero(bounds):
    need(clear_of_zero(bounds) | (bounds[0] == bounds[1]))
    return exactly(bounds[0] != 0)


def magnitude(bounds):
    return hull([*abs(bounds), abs(np.clip(0, *bounds))])

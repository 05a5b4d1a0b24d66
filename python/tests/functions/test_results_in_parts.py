"""A reduction that feeds a map is computed a few rows at a time, and gives what NumPy does."""

import itertools

import numpy as np
import pyarrow as pa
import pytest
from support import FLOATS, column, fixed_column, to_rows, variable_column

TABLE_BYTES = 1 << 20
WIDTH = 67


def softmax(x, axis):
    terms = np.exp(x - x.max(axis, keepdims=True, initial=-np.inf))
    return terms / terms.sum(axis, keepdims=True)


def centred(x, axis):
    return x - x.sum(axis, keepdims=True) / max(x.shape[axis], 1)


JOBS = {
    "x - tensor_mean(x, 'd')": lambda x: centred(x, 1),
    "x - tensor_mean(x, 'pos')": lambda x: centred(x, 0),
    "x - tensor_max(x, 'd') + tensor_mean(x)": lambda x: x - x.max(1)[:, None] + x.sum() / max(x.size, 1),
    "(x - tensor_mean(x, 'd')) / tensor_sqrt(tensor_var(x, 'd') + 0.25)": (
        lambda x: centred(x, 1) / np.sqrt(x.var(1, ddof=1, keepdims=True) + 0.25)
    ),
    "tensor_softmax(x, 'd')": lambda x: softmax(x, 1),
    "tensor_softmax(x, 'pos')": lambda x: softmax(x, 0),
}


def register(session, rng, layout, dtype):
    """The rows of the table `t` in float64. Each has a mean of its own, and so has each of its positions."""
    positions = TABLE_BYTES // np.dtype(dtype).itemsize // WIDTH
    if layout == "one_row":
        lengths = [positions]
    elif layout == "ragged":
        lengths = rng.integers(2, 60, positions // 25)
        lengths[5::17] = 0
    else:
        lengths = [23] * (positions // 23)
    rows = [
        (rng.normal(size=(length, WIDTH)) + rng.normal(size=(length, 1)) + rng.normal()).astype(dtype)
        for length in lengths
    ]
    if layout in ("nulls", "ragged"):
        rows = [None, *(None if id % 13 == 7 else row for id, row in enumerate(rows)), None]
    if layout == "ragged":
        x = variable_column(rows, dtype, [None, WIDTH], ["pos", "d"])
    else:
        x = fixed_column(rows, dtype, (lengths[0], WIDTH), ["pos", "d"])
    session.register("t", pa.table({"x": x}))
    return [None if row is None else row.astype("float64") for row in rows]


def check(session, query, oracle, rows, rtol, atol):
    found = to_rows(column(session, query))
    expected = [None if row is None else oracle(row) for row in rows]
    assert [getattr(row, "shape", None) for row in found] == [getattr(row, "shape", None) for row in expected]
    found, expected = (np.concatenate([row for row in side if row is not None]) for side in (found, expected))
    excess = abs(found - expected) - rtol * abs(expected)
    assert excess.max() <= atol, query


@pytest.mark.parametrize(
    ("layout", "dtype"),
    [*itertools.product(["nulls", "ragged"], FLOATS), ("dense", "float32"), ("one_row", "float32")],
)
def test_a_reduction_feeds_a_map(session, rng, layout, dtype):
    rows, info = register(session, rng, layout, dtype), np.finfo(dtype)
    for sql, oracle in JOBS.items():
        rtol = (4 if dtype == "float16" else 64) * float(info.eps)
        atol = info.smallest_subnormal if "softmax" in sql else 16 * info.eps
        check(session, f"SELECT {sql} FROM t", oracle, rows, rtol, atol)


@pytest.mark.parametrize(
    ("layout", "dtype"),
    [("dense", "float32"), ("nulls", "float64"), ("ragged", "float32"), ("one_row", "float64")],
)
def test_reductions_nine_deep(session, rng, layout, dtype):
    """Each waits for the one inside it."""
    rows, sql = register(session, rng, layout, dtype), "x"
    axes = [1, 1, 1, 1, 1, 1, 1, 0, 1]
    for axis in axes:
        sql = f"tensor_normalize({sql} + 0.125, {axis})"

    def oracle(x):
        for axis in axes:
            x = (x + 0.125) / np.linalg.norm(x + 0.125, axis=axis, keepdims=True)
        return x

    check(session, f"SELECT {sql} FROM t", oracle, rows, 0, 256 * np.finfo(dtype).eps)


@pytest.mark.parametrize("layout", ["nulls", "ragged"])
@pytest.mark.parametrize("divisors", [np.arange(2, 10), np.full(8, 4)], ids=["different", "equal"])
def test_eight_subqueries_each_take_off_another_part_of_the_mean(session, rng, layout, divisors):
    rows, query = register(session, rng, layout, "float32"), "SELECT x FROM t"
    for divisor in divisors:
        query = f"SELECT x - tensor_mean(x, 'd') / {divisor} AS x FROM ({query})"
    taken = 1 - np.prod(1 - 1 / divisors)
    check(session, query, lambda x: x - x.mean(1, keepdims=True) * taken, rows, 0, 1e-5)

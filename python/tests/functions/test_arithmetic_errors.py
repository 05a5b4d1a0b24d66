"""Integer overflow is found at its exact boundary, and a size that does not match in whichever row it is."""

import math

import numpy as np
import pyarrow as pa
import pytest
from arrays import evaluate, rows_of, split
from support import INTEGERS, assert_rows, assert_same, column, refused, variable_column


def boundaries(dtype):
    """A call, its operands, its exact result, and the nearest operands for which it overflows."""
    least, most = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    root, power = math.isqrt(most), most.bit_length() - 1
    yield "x + y", (most - 1, 1), most, (most - 1, 2)
    yield "x + 1", (most - 1, 0), most, (most, 0)
    yield "x - y", (least + 1, 1), least, (least + 1, 2)
    yield "x * y", (most // 3, 3), most // 3 * 3, (most // 3 + 1, 3)
    yield "x * x", (root, 0), root**2, (root + 1, 0)
    yield "tensor_pow(x, 2)", (root, 0), root**2, (root + 1, 0)
    yield "tensor_pow(x, y)", (2, power), 2**power, (2, power + 1)
    yield "x + y - y", (most - 1, 1), most - 1, (most, 1)
    if least:
        yield "x + y", (least + 1, -1), least, (least, -1)
        yield "x - y", (-1, least), most, (0, least)
        yield "x * y", (least // 2, 2), least, (least // 2 - 1, 2)
        yield "x * y", (-most, -1), most, (least, -1)
        yield "tensor_pow(x, y)", (-2, power + 1), least, (-2, power + 2)
        yield "-x", (-most, 0), most, (least, 0)
        yield "tensor_abs(x)", (-most, 0), most, (least, 0)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_element_wise_overflow(session, rng, dtype):
    """One element of many is at the boundary: in a whole vector, past the first tile or in the tail."""
    for call, fitting, result, overflowing in boundaries(dtype):
        at = rng.choice([0, 77, 4096, 4200])
        x, y = operands = np.ones((2, 4201), dtype)
        operands[:, at] = fitting
        found = evaluate(session, call, x=x, y=y)
        assert (found.dtype, int(found[at])) == (dtype, result), call
        operands[:, at] = overflowing
        with refused("overflows"):
            evaluate(session, call, x=x, y=y)


@pytest.mark.parametrize("dtype", INTEGERS[:3] + INTEGERS[4:])
def test_a_number_must_fit_the_dtype_except_in_comparisons_and_division(session, dtype):
    least, most = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    x = np.array([0], dtype)
    assert_same(evaluate(session, f"x + {most}", x=x), np.array([most], dtype))
    for outside in [least - 1] + [most + 1] * (dtype != "uint64"):
        with refused(dtype):
            evaluate(session, f"x + ({outside})", x=x)
        ends = np.array([least, most], dtype)
        below, equal, ratio = evaluate(
            session, f"x < {outside}", f"tensor_eq(x, {outside})", f"x / ({outside})", x=ends
        )
        assert (below.tolist(), equal.tolist()) == ([outside > most] * 2, [False] * 2)
        np.testing.assert_allclose(ratio, [least / outside, most / outside], 1e-7)


@pytest.mark.parametrize("number", INTEGERS)
def test_a_column_of_any_integer_dtype_is_a_number(session, number):
    info = np.iinfo(number)
    values = [int(info.min), 1, int(info.max)]
    for dtype in ("bool", "int8", "int64", "uint64"):
        session.register("t", pa.table({"x": rows_of(np.ones((3, 1), dtype)), "n": np.array(values, number)}))
        assert_rows(column(session, "SELECT x <= n FROM t"), [np.array([n >= 1]) for n in values], note=dtype)
        total = np.array([2], "int64" if dtype == "bool" else dtype)
        assert_rows(column(session, "SELECT x + n FROM t WHERE n = 1"), [total], note=dtype)


@pytest.mark.parametrize(
    ("dtype", "limit"), [("int64", 2**63 - 1), ("int64", -(2**63)), ("uint64", 2**64 - 1)]
)
@pytest.mark.parametrize("size", [2, 4099])
def test_sums_overflow_in_the_total(session, dtype, limit, size):
    """No element is near the limit, and neither is any partial sum but the last."""
    sign = 1 if limit > 0 else -1
    share, rest = divmod(abs(limit), size)
    queries = [
        "tensor_sum(x) FROM lane",
        "tensor_select(tensor_cumsum(x, 0), 0, -1) FROM lane",
        f"tensor_dot(x, tensor_cast(tensor_full([{size}], 1), '{dtype}')) FROM lane",
        "tensor_sum_agg(x, 0) FROM lane",
        "tensor_select(tensor_sum_agg(x), 0, 0) FROM rows",
        f"tensor_sum_agg(x, 0) FROM {split('rows', 1)}",
    ]
    for excess in (0, 1):
        x = np.array([sign * share] * (size - 1) + [sign * (share + rest + excess)], dtype)
        session.register("lane", pa.table({"x": rows_of(x[None])}))
        session.register("rows", pa.table({"id": range(size), "x": rows_of(x[:, None])}))
        for query in queries:
            if excess:
                with refused("overflows"):
                    column(session, f"SELECT {query}")
            else:
                assert column(session, f"SELECT {query}").to_pylist() == [limit], query


@pytest.mark.parametrize("dtype", [dtype for dtype in INTEGERS if "64" not in dtype])
def test_narrow_integers_are_summed_in_64_bits(session, dtype):
    size, value = 70_001, int(np.iinfo(dtype).min or np.iinfo(dtype).max)
    calls = [
        "tensor_sum(x)",
        "tensor_select(tensor_cumsum(x, 0), 0, -1)",
        "tensor_dot(x, y)",
        "tensor_sum_agg(x, 0)",
    ]
    for call, factor in zip(calls, [1, 1, 127, 1], strict=True):
        found = evaluate(session, call, x=np.full(size, value, dtype), y=np.full(size, 127, dtype))
        assert int(found) == size * value * factor, call


def test_the_storage_of_a_null_row_cannot_overflow(session):
    values = rows_of(np.array([[1, 2], [127, -128], [3, 4]], "int8"))
    valid = pa.array([True, False, True]).buffers()[1]
    storage = pa.Array.from_buffers(values.storage.type, 3, [valid], children=[values.storage.values])
    session.register(
        "t", pa.table({"x": pa.ExtensionArray.from_storage(values.type, storage), "n": [1, 999, 1]})
    )
    assert_rows(column(session, "SELECT -(x + x) * n FROM t"), [np.int8([-2, -4]), None, np.int8([-6, -8])])
    assert_rows(column(session, "SELECT tensor_sum_agg(x * x) FROM t"), [np.int64([10, 20])])


MATCHED = [
    "x + y",
    "tensor_sum(tensor_exp(x) * y)",
    "tensor_where(y > 0, x, 0)",
    "tensor_clip(x, 0, y)",
    "tensor_mean(x, 'pos', y > 0)",
    "tensor_dot(x, y)",
    "tensor_cosine(x, y)",
    "tensor_cross_entropy(x, 'c', tensor_cast(y, 'int64'))",
    "tensor_sum_agg(x - y, 'pos')",
]


@pytest.mark.parametrize("fuse", ["true", "false"])
@pytest.mark.parametrize("call", MATCHED)
def test_sizes_that_differ_in_one_row_only(session, rng, call, fuse):
    """Size 1 is among them, because a named dimension never stretches."""
    session.sql(f"SET tensql.fuse = {fuse}")
    odd, size = rng.choice([0, 150, 299]), rng.choice([0, 1, 16, 18])
    x = variable_column([np.ones((17, 2))] * 300, "float32", [None, 2], ["pos", "c"])
    y = variable_column([np.ones(size if id == odd else 17) for id in range(300)], "float32", [None], ["pos"])
    session.register("t", pa.table({"id": range(300), "x": x, "y": y}))
    assert column(session, f"SELECT {call} FROM t WHERE id <> {odd}").null_count == 0
    with refused("pos", 17, size):
        column(session, f"SELECT {call} FROM t")


@pytest.mark.parametrize("name", ["sum", "mean", "min", "max", "std", "var"])
def test_an_aggregate_needs_one_shape_in_each_group(session, name):
    """The odd row has as many elements as the others."""
    rows = [np.ones((2, 3))] * 4 + [np.ones((3, 2))]
    session.register("t", pa.table({"id": range(5), "x": variable_column(rows, "float32", [None, None])}))
    parts = split("t", 4)
    for source in ("t", parts):
        with refused(f"tensor_{name}_agg"):
            column(session, f"SELECT tensor_{name}_agg(x) FROM {source}")
    query = f"SELECT tensor_shape(tensor_{name}_agg(x)) FROM {parts} GROUP BY id / 4 ORDER BY id / 4"
    assert column(session, query).to_pylist() == [[2, 3], [3, 2]]


def test_sizes_without_names_stretch_row_by_row(session):
    x = [np.array([1.0, 2, 3]), np.array([4.0]), np.ones(0), np.ones(2)]
    y = [np.array([10.0]), np.array([10.0, 20]), np.ones(1), np.ones(3)]
    columns = {name: variable_column(rows, "float64", [None]) for name, rows in {"x": x, "y": y}.items()}
    session.register("t", pa.table({"id": range(4), **columns}))
    assert_rows(column(session, "SELECT x + y FROM t WHERE id < 3"), list(map(np.add, x[:3], y)))
    with refused(2, 3):
        column(session, "SELECT x + y FROM t")


@pytest.mark.parametrize("dtype", ["int64", "uint64"])
def test_products_around_32_bits(session, dtype):
    bounds = np.iinfo(dtype)
    edges = [sign * (2**bits + step) for sign in (1, -1) for bits in (1, 31, 32) for step in (-1, 0, 1)]
    edges = [edge for edge in edges if edge >= bounds.min]
    query = "SELECT $a * $b AS y"
    for a in edges:
        for b in edges:
            factors = {"a": np.array([3] * 70 + [a], dtype), "b": np.array([5] * 70 + [b], dtype)}
            if bounds.min <= a * b <= bounds.max:
                assert session.sql(query, factors).to_numpy("y")[0].tolist() == [15] * 70 + [a * b]
            else:
                with refused("overflow"):
                    session.sql(query, factors).to_arrow()

"""Calls that give plain numbers fuse like any others, and so do very long expressions."""

import re

import numpy as np
import pyarrow as pa
import pytest
from support import assert_rows, column, fixed_column, random_array

NUMBERS = {
    "tensor_add(tensor_sqrt(tensor_sum(x * x)), 1)": lambda x: np.sqrt((x * x).sum()) + 1,
    "tensor_sqrt(tensor_sum(x * x)) + 1": lambda x: np.sqrt((x * x).sum()) + 1,
    "tensor_div(tensor_sum(x), tensor_norm(x))": lambda x: x.sum() / np.linalg.norm(x),
    "tensor_sub(tensor_max(x), tensor_min(x))": np.ptp,
    "tensor_tanh(tensor_div(tensor_mean(x), 8))": lambda x: np.tanh(x.mean() / 8),
    "x / tensor_sqrt(tensor_mean(x * x))": lambda x: x / np.sqrt((x * x).mean()),
}

fused_or_not = pytest.mark.parametrize("fuse", ["true", "false"])


def register(session, rng, dtype):
    rows = [None if id == 3 else random_array(rng, dtype, (3, 5)) for id in range(7)]
    session.register("t", pa.table({"x": fixed_column(rows, dtype, (3, 5))}))
    return rows


def each(oracle, rows):
    return [None if row is None else np.asarray(oracle(row.astype("float64")), row.dtype) for row in rows]


@pytest.mark.parametrize("sql", NUMBERS)
def test_calls_on_numbers_run_as_one(session, rng, sql):
    register(session, rng, "float64")
    plan = session.sql(f"EXPLAIN SELECT {sql} AS r FROM t").to_arrow()["plan"][-1].as_py()
    assert len(re.findall(r"tensor_[\w+]+\(", plan)) == 1, plan


@fused_or_not
@pytest.mark.parametrize(("dtype", "rtol"), [("float32", 1e-6), ("float64", 1e-14)])
def test_calls_on_numbers(session, rng, dtype, rtol, fuse):
    rows = register(session, rng, dtype)
    session.sql(f"SET tensql.fuse = {fuse}")
    for sql, oracle in NUMBERS.items():
        assert_rows(column(session, f"SELECT {sql} FROM t"), each(oracle, rows), rtol, sql)


def test_two_hundred_terms(session, rng):
    rows = register(session, rng, "float64")
    sql = "x" + "".join(f" {'+-'[k % 3 == 0]} x * {k}" for k in range(2, 201))
    factor = sum(-k if k % 3 == 0 else k for k in range(1, 201))
    assert_rows(column(session, f"SELECT {sql} FROM t"), each(lambda x: x * factor, rows))


def test_a_long_sum_is_named_as_its_calls_are_and_found_among_the_groups(session):
    x = np.arange(12).reshape(4, 3) % 6
    session.register("t", {"x": x})
    sql, name = "x", "t.x"
    for k in range(150):
        sql, name = f"{sql} + {k}", f"tensor_add({name},Int64({k}))"
    query = f"SELECT {sql}, count(*) FROM t WHERE tensor_all({sql} > 0) GROUP BY {sql} ORDER BY"
    found = session.sql(f"{query} max(tensor_sum(x))").to_arrow()
    assert found.column_names[0] == name
    assert_rows(found[0], x[:2] + sum(range(150)))


@pytest.mark.parametrize(
    ("columns", "count"),
    [
        ("tensor_exp(x) * 2 AS a, tensor_exp(x) + 1 AS b", 1),
        ("tensor_sum(tensor_exp(x) * 2) + 1 AS a, tensor_sum(tensor_exp(x) * 2) + 2 AS b", 1),
        ("tensor_exp(x) / tensor_sum(tensor_exp(x)) AS a", 1),
        ("tensor_exp(x + 1) * 2 AS a, tensor_exp(x + 2) * 2 AS b", 2),
    ],
)
def test_a_repeated_call_is_computed_once(session, rng, columns, count):
    register(session, rng, "float64")
    plan = session.sql(f"EXPLAIN SELECT {columns} FROM t")
    assert plan.to_arrow()["plan"][-1].as_py().count("tensor_exp") == count


@pytest.mark.parametrize("terms", [7, 8, 9, 16, 17])
@pytest.mark.parametrize("alias", ["x", "y"])
def test_part_of_a_long_sum_is_found_among_the_groups(session, terms, alias):
    session.register("t", {"x": np.ones((4, 3), "int64")})
    key = "x" + " + 1" * terms
    assert_rows(
        column(session, f"SELECT {key} + 5 AS {alias} FROM t GROUP BY {key}"), [np.full(3, terms + 6)]
    )

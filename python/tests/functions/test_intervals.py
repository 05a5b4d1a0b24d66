"""An interval or a duration times an integer, against DuckDB."""

from datetime import datetime, timedelta

import duckdb
import pyarrow as pa
import pytest
from support import INTEGERS, column, refused

SPANS = ["6 hours", "1 month", "1 year 2 months 3 days 4 seconds", "-90 minutes", "0 days"]


def assert_as_duckdb(session, table, expressions):
    query = f"SELECT {', '.join(f'{sql} AS r{at}' for at, sql in enumerate(expressions))} FROM t ORDER BY id"
    session.register("t", table)
    with duckdb.connect() as oracle:
        expected = oracle.register("t", table).sql(query).fetchall()
    assert [tuple(row.values()) for row in session.sql(query).to_arrow().to_pylist()] == expected


def counts(rng, dtype):
    values = [*rng.integers(0 if dtype.startswith("u") else -60, 60, 12).tolist(), 0, None]
    steps = [None, *(timedelta(seconds=int(step)) for step in rng.integers(-(10**6), 10**6, 13))]
    starts = [datetime(2020, 1, 31) + timedelta(days=29 * id) for id in range(14)]
    return pa.table({"id": range(14), "n": pa.array(values, dtype), "step": steps, "start": starts})


@pytest.mark.parametrize("dtype", INTEGERS[:-1])
def test_an_interval_times_a_column(session, rng, dtype):
    products = [f"start + n * INTERVAL '{span}'" for span in SPANS]
    assert_as_duckdb(session, counts(rng, dtype), [*products, "start - INTERVAL '1 month' * n"])


@pytest.mark.parametrize(
    "sql",
    [
        "start + INTERVAL '1 day' * 3",
        "start + 2 * INTERVAL '1 day' * n",
        "start + (n + 1) * INTERVAL '1' HOUR",
        "start + -n * INTERVAL '1 month'",
        "start + step * n",
        "start + 3 * step",
        "start + (start - TIMESTAMP '2020-01-01') * 2",
        "start + row_number() OVER (ORDER BY id) * INTERVAL '6 hours'",
        "start + (SELECT max(n) FROM t) * INTERVAL '1 day'",
        "start + CASE WHEN n > 0 THEN INTERVAL '1 day' END * n",
        "start + INTERVAL '1 day' * NULL::INT",
        "start + n * INTERVAL '1 day' > TIMESTAMP '2020-06-01'",
    ],
)
def test_in_an_expression(session, rng, sql):
    assert_as_duckdb(session, counts(rng, "int64"), [sql])


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
def test_a_duration_keeps_its_unit(session, unit):
    session.register("t", pa.table({"step": pa.array([7, None, -2], pa.duration(unit))}))
    assert column(session, "SELECT step * 3 FROM t") == pa.chunked_array([[21, None, -6]], pa.duration(unit))


@pytest.mark.parametrize(
    "product",
    [
        "INTERVAL '1 month' * 2147483648",
        "INTERVAL '2 days' * 1073741824",
        "INTERVAL '1 hour' * 9223372036854775807",
        "(TIMESTAMP '2021-01-01' - TIMESTAMP '2020-01-01') * 9223372036854775807",
    ],
)
def test_an_overflow_is_refused(session, product):
    with refused("too long"):
        column(session, f"SELECT {product}")

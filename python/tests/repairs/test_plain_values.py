"""Plain numbers in a session: integers never wrap, and a Parquet file's statistics hide no NaN."""

import math
import operator

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import assert_mentions, refused, run

OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul}
INTEGERS = [np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint32, np.uint64]
LARGEST = 2**63 - 1


def column(session, query):
    return session.sql(query).to_arrow().column(0).to_pylist()


@pytest.mark.parametrize("dtype", INTEGERS)
@pytest.mark.parametrize("sign", OPERATORS)
def test_an_integer_is_right_or_an_error(session, dtype, sign):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    for a, b in [(high, 1), (high, 0), (high - 1, 1), (low, 1), (low, high), (high // 2 + 1, 2), (3, 2)]:
        session.register("t", pa.table({"a": np.array([a], dtype), "b": np.array([b], dtype)}))
        query, right = f"SELECT a {sign} b FROM t", OPERATORS[sign](a, b)
        if low <= right <= high:
            assert column(session, query) == [right]
        else:
            with refused("overflows"):
                column(session, query)


@pytest.mark.parametrize(
    "query",
    [
        f"SELECT {LARGEST} + 1",
        f"VALUES ({LARGEST} + 1)",
        "SELECT -(-k - 1) FROM t",
        "SELECT k FROM t WHERE k + 1 < 0",
        "SELECT 1 FROM t a JOIN t b ON a.k * 2 = b.k",
        "SELECT count(*) FROM t GROUP BY k + k",
        "SELECT k FROM t ORDER BY k * 3",
        "SELECT (SELECT max(k) + 1 FROM t)",
        "SELECT sum(k) FROM t",
        "SELECT sum(DISTINCT k) FROM t",
        "SELECT sum(k) FROM t GROUP BY k > 0",
        "SELECT sum(k) OVER () FROM t",
        "SELECT sum(k) OVER (ORDER BY k ROWS 1 PRECEDING) FROM t",
        f"SELECT tensor([1, 2]) + ({LARGEST} + 1)",
    ],
)
def test_overflow_is_an_error_in_every_clause(session, query):
    session.register("t", pa.table({"k": [LARGEST, 1]}))
    with refused("overflows"):
        column(session, query)


def test_only_the_total_of_a_sum_must_fit(session):
    session.register("t", pa.table({"k": [LARGEST, LARGEST, -LARGEST, -5]}))
    assert column(session, "SELECT sum(k) FROM t") == [LARGEST - 5]


def test_a_row_that_is_left_out_cannot_overflow(session):
    session.register("t", pa.table({"k": [LARGEST, 1, None], "j": [0, 0, 0]}))
    assert column(session, "SELECT k + j + 1 FROM t WHERE k < 5") == [2]
    assert column(session, "SELECT CASE WHEN k < 5 THEN k + 1 END FROM t") == [None, 2, None]


def test_overflow_fails_the_command():
    done = run("-c", f"SELECT {LARGEST} + 1")
    assert done.returncode == 1
    assert_mentions(done.stderr, ["overflows"])


def as_ordered(value):
    """SQL puts NaN above every number."""
    return math.inf if math.isnan(value) else value


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("layout", ["groups", "pages", "files"])
@pytest.mark.parametrize(
    ("query", "right"),
    [
        ("SELECT v FROM t WHERE v <> 0.5 ORDER BY v", [9, math.inf]),
        ("SELECT v FROM t WHERE v > 10", [math.inf]),
        ("SELECT v FROM t WHERE v NOT IN (0.5, 9)", [math.inf]),
        ("SELECT v FROM t WHERE v = 'NaN'::DOUBLE", [math.inf]),
        ("SELECT count(*) FROM t WHERE v = 0.5", [2]),
        ("SELECT max(v) FROM t", [math.inf]),
        ("SELECT v FROM t ORDER BY v DESC LIMIT 1", [math.inf]),
        ("SELECT v FROM t ORDER BY v", [0.5, 0.5, 9, math.inf]),
        ("SELECT a.v FROM t a JOIN (SELECT max(v) AS v FROM t) b USING (v)", [math.inf]),
    ],
)
def test_statistics_hide_no_nan(session, tmp_path, dtype, layout, query, right):
    table = pa.table({"v": np.array([0.5, np.nan, 0.5, 9], dtype)})
    pages = {"write_page_index": True, "write_batch_size": 2, "data_page_size": 1, "use_dictionary": False}
    options = {"groups": {"row_group_size": 2}, "pages": pages, "files": {}}[layout]
    for number, part in enumerate([table[:2], table[2:]] if layout == "files" else [table]):
        pq.write_table(part, tmp_path / f"{number}.parquet", **options)
    session.sql(f"CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION '{tmp_path}/'")
    assert list(map(as_ordered, column(session, query))) == right

"""The thread that reads a query of a table in memory computes some of its batches too."""

import time

import numpy as np
import pyarrow as pa
import pytest
from arrays import rows_of
from support import assert_rows, assert_same, column, refused, session_of

ROWS = 3000


@pytest.fixture(scope="module")
def x():
    """Twelve morsels, of whole numbers."""
    return np.random.default_rng(0).integers(-9, 10, (ROWS, 4096)).astype("float32")


def with_ids(x, threads, **columns):
    return session_of(pa.table({"id": np.arange(ROWS), "x": rows_of(x), **columns}), threads)


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_rows_keep_their_order(x, threads):
    session = with_ids(x, threads)
    for _ in range(5):
        assert_same(column(session, "SELECT tensor_sum(x) FROM t").to_numpy(), x.sum(1))
        assert_rows(column(session, "SELECT tensor_sum_agg(x * 2) FROM t"), [x.sum(0) * 2])


@pytest.mark.parametrize("threads", [2, 5])
def test_a_slow_reader_and_one_that_leaves(x, threads):
    frame = with_ids(x, threads).sql("SELECT id, x + 1 AS y FROM t")
    left = pa.RecordBatchReader.from_stream(frame)
    assert left.read_next_batch()["id"][0].as_py() == 0
    ids = []
    for batch in pa.RecordBatchReader.from_stream(frame):
        time.sleep(0.005)
        ids.extend(batch["id"].to_pylist())
        assert_same(batch["y"].to_numpy_ndarray(), x[batch["id"].to_numpy()] + 1)
    assert ids == list(range(ROWS))


@pytest.mark.parametrize("threads", [2, 5])
@pytest.mark.parametrize("row", [0, 300, ROWS - 1])
def test_the_first_bad_row_is_reported(x, threads, row):
    at = np.where(np.arange(ROWS) < row, 0, 5000 + np.arange(ROWS))
    session = with_ids(x, threads, at=at)
    with refused(f"index {5000 + row} "):
        column(session, "SELECT tensor_select(x, 0, at) FROM t")
    with refused(f"index {5000 + row} " if row == ROWS - 1 else "out of range"):
        column(session, "SELECT tensor_sum_agg(tensor_slice(x, 0, 0, 2) * tensor_select(x, 0, at)) FROM t")


@pytest.mark.parametrize("keys", [[3, None, -1], ["b", None, "a"], [1.5, None, -1.5]])
@pytest.mark.parametrize("groups", ["k", "k, k"])
def test_sorted_groups(x, keys, groups):
    session = with_ids(x, 2, k=keys * (ROWS // 3))
    query = f"SELECT m FROM (SELECT k, tensor_sum_agg(x) AS m FROM t GROUP BY {groups}) AS g ORDER BY"
    sums = [x[first::3].sum(0) for first in (2, 0, 1)]
    assert_rows(column(session, f"{query} k"), sums)
    assert_rows(column(session, f"{query} k DESC, k"), sums[::-1])


@pytest.mark.parametrize(
    "columns",
    [
        "id, tensor_sum(x, 0), tensor_max(x * 2)",
        "tensor_slice(x, 0, 0, id % 3) AS part, 7 AS seven, id AS again, id",
        "1, 'text'",
        "*",
        "tensor_sum(x) + tensor_max(x * tensor_sum(x))",
    ],
)
def test_a_table_in_memory_gives_what_a_filter_of_all_its_rows_does(x, columns):
    """A filter sends the query through DataFusion's planner."""
    session = with_ids(x, 2)
    direct, usual = (
        session.sql(f"SELECT {columns} FROM t {rest}").to_arrow() for rest in ["", "WHERE id >= 0"]
    )
    assert direct.schema.equals(usual.schema, check_metadata=True)
    assert direct.num_rows == ROWS
    assert direct.equals(usual)


def test_a_column_that_is_not_used_is_not_computed(x):
    query = "SELECT s FROM (SELECT tensor_select(x, 0, id * 9) AS fails, tensor_sum(x) AS s FROM t)"
    assert_same(column(with_ids(x, 2), query).to_numpy(), x.sum(1))

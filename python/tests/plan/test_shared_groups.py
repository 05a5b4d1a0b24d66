"""Threads share the groups of an aggregate over a large table in memory."""

import numpy as np
import pyarrow as pa
import pytest
from arrays import rows_of
from support import assert_same, column, fixed_column, random_array, session_of, to_rows, variable_column

# Enough for two threads.
BYTES = 34 << 20


def is_shared(session, query):
    return "mode=Single," in session.sql(f"EXPLAIN {query}").to_arrow()["plan"][-1].as_py()


def skewed_keys(rng, rows):
    """Half the rows in one group, which several threads take, and few in each of the others."""
    return np.where(rng.random(rows) < 0.5, 7, (rng.random(rows) ** 2 * rows / 50).astype(int))


def by_key(x, keys, reduce):
    order = np.argsort(keys, kind="stable")
    return np.stack([reduce(part) for part in np.split(x[order], np.flatnonzero(np.diff(keys[order])) + 1)])


def stacked(session, query):
    assert is_shared(session, query)
    return np.stack(to_rows(column(session, query)))


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int64", "uint8"])
@pytest.mark.parametrize(("shape", "pooled"), [((1031,), ()), ((9, 131), (0,)), ((293, 37), (0,))])
def test_each_statistic(rng, dtype, shape, pooled):
    rows = BYTES // (np.prod(shape) * np.dtype(dtype).itemsize)
    x, keys = random_array(rng, dtype, (rows, *shape)), skewed_keys(rng, rows)
    session, axes = session_of(pa.table({"k": keys, "x": rows_of(x)})), (0, *(axis + 1 for axis in pooled))

    def check(name, reduce, rtol=0):
        found = stacked(session, f"SELECT tensor_{name}_agg(x, {list(pooled)}) FROM t GROUP BY k ORDER BY k")
        assert_same(found, by_key(x, keys, reduce).astype(found.dtype), rtol, name)
        [whole] = stacked(session, f"SELECT tensor_{name}_agg(x, {list(pooled)}) FROM t")
        assert_same(whole, reduce(x).astype(whole.dtype), rtol, name)

    check("sum", lambda part: part.sum(axes, "float64"))
    check("mean", lambda part: part.mean(axes, "float64"), 1e-6)
    check("min", lambda part: part.min(axes))
    if pooled and dtype in ("float32", "float64"):
        check("std", lambda part: part.std(axes, "float64", ddof=1), 1e-6)


def test_ragged_and_null_rows_in_several_batches(rng):
    lengths = rng.integers(0, 24, 2 * BYTES // (10 * 67 * 4))
    rows = np.split(random_array(rng, "float32", (lengths.sum(), 67)), lengths.cumsum()[:-1])
    keys = skewed_keys(rng, len(rows))
    rows = [None if key == 3 or rng.random() < 0.05 else row for row, key in zip(rows, keys, strict=True)]
    table = pa.table({"k": keys, "x": variable_column(rows, "float32", [None, 67])})
    session = session_of(pa.Table.from_batches(table.to_batches(len(rows) // 2 + 1)))
    expected = {key: None for key in keys}
    for key, row in zip(keys, rows, strict=True):
        if row is not None:
            expected[key] = row.sum(0, "float64") + (0 if expected[key] is None else expected[key])

    query = "SELECT k, count(*) AS n, tensor_sum_agg(x, 0) AS sums FROM t GROUP BY k"
    assert is_shared(session, query)
    found = session.sql(query).to_arrow()
    assert sorted(found["k"].to_pylist()) == sorted(expected)
    assert found["n"].to_pylist() == np.bincount(keys)[found["k"]].tolist()
    for key, sums in zip(found["k"].to_pylist(), to_rows(found["sums"]), strict=True):
        assert_same(sums, None if expected[key] is None else expected[key].astype("float32"), note=str(key))


@pytest.mark.parametrize("is_ragged", [False, True])
def test_one_group_with_null_rows(rng, is_ragged):
    count = BYTES // (9 * 67 * 4)
    lengths = rng.integers(0, 24, count) if is_ragged else np.full(count, 11)
    rows = np.split(random_array(rng, "float32", (lengths.sum(), 67)), lengths.cumsum()[:-1])
    rows = [None if rng.random() < 0.05 else row for row in rows]
    x = variable_column(rows, "float32", [None, 67]) if is_ragged else fixed_column(rows, "float32", (11, 67))
    session, kept = session_of(pa.table({"x": x})), np.concatenate([row for row in rows if row is not None])
    query = "SELECT tensor_mean_agg(x, 0) AS mean, tensor_max_agg(x, 0) AS most, count(*) AS n FROM t"
    assert is_shared(session, query)
    found = session.sql(query).to_numpy()
    assert_same(found["mean"][0], kept.mean(0, "float64").astype("float32"), 1e-6)
    assert_same(found["most"][0], kept.max(0))
    assert found["n"][0] == count


@pytest.fixture
def embeddings(rng):
    x = rng.standard_normal((BYTES // (300 * 8), 300))
    keys = skewed_keys(rng, len(x))
    return x, keys, pa.table({"k": keys, "x": rows_of(x)})


def test_the_number_of_threads_changes_no_bit(embeddings):
    x, keys, table = embeddings
    query = "SELECT tensor_sum_agg(x) FROM t GROUP BY k ORDER BY k"
    alone, together = (stacked(session_of(table, threads), query) for threads in (1, 2))
    assert_same(alone, together)
    np.testing.assert_allclose(alone, by_key(x, keys, lambda part: part.sum(0)), atol=1e-10)


def test_a_join_still_finds_every_group(embeddings):
    """A partitioned join counts on each side's groups to be in the partitions of their hashes."""
    x, keys, table = embeddings
    session = session_of(table)
    for setting in ("threshold", "threshold_rows"):
        session.sql(f"SET datafusion.optimizer.hash_join_single_partition_{setting} = 0")
    query = """SELECT most - least FROM (SELECT k, tensor_max_agg(x) AS most FROM t GROUP BY k) a
        JOIN (SELECT k, tensor_min_agg(x) AS least FROM t GROUP BY k) b ON a.k = b.k ORDER BY a.k"""
    assert_same(np.stack(to_rows(column(session, query))), by_key(x, keys, lambda part: np.ptp(part, 0)))


def test_what_would_take_memory_stays_in_small_batches(embeddings):
    table = embeddings[2]
    for query in [
        "SELECT tensor_sum_agg(tensor_softmax(x, 0)) FROM t GROUP BY k",
        "SELECT tensor_sum_agg(x) FILTER (WHERE k > 3) FROM t GROUP BY k",
        "SELECT tensor_sum_agg(x) FROM t WHERE k > 3 GROUP BY k",
        "SELECT tensor_sum_agg(x), tensor_stack_agg(x) FROM t GROUP BY k",
    ]:
        assert not is_shared(session_of(table), query), query
    assert not is_shared(session_of(table, memory_limit="1GB"), "SELECT tensor_sum_agg(x) FROM t GROUP BY k")


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_long_ragged_rows(rng, dtype):
    """On some processors these are read row by row, and not as one list of lines."""
    lengths = rng.integers(0, 600, 2 * BYTES // (300 * 131 * np.dtype(dtype).itemsize))
    lengths[::50] = 0
    x, keys = random_array(rng, dtype, (lengths.sum(), 131)), skewed_keys(rng, len(lengths))
    rows = variable_column(np.split(x, lengths.cumsum()[:-1]), dtype, [None, 131])
    query = "SELECT tensor_sum_agg(x, 0) FROM t GROUP BY k ORDER BY k"
    found = stacked(session_of(pa.table({"k": keys, "x": rows})), query)
    sums = [x[keys.repeat(lengths) == key].sum(0, "float64") for key in np.unique(keys)]
    assert_same(found, np.stack(sums).astype(found.dtype))


@pytest.mark.parametrize("is_sorted", [False, True])
def test_long_rows_are_added_in_stored_order_on_any_number_of_threads(rng, is_sorted):
    lengths = rng.integers(0, 200, BYTES // (90 * 67 * 8))
    rows = np.split(rng.standard_normal((lengths.sum(), 67)), lengths.cumsum()[:-1])
    keys = skewed_keys(rng, len(rows))
    keys = np.sort(keys) if is_sorted else keys
    rows = [None if number % 29 == 0 else row for number, row in enumerate(rows)]
    table = pa.table({"k": keys, "x": variable_column(rows, "float64", [None, 67])})
    query = "SELECT tensor_sum_agg(x, 0) FROM t GROUP BY k ORDER BY k"
    alone, together = (stacked(session_of(table, threads), query) for threads in (1, 2))
    assert_same(alone, together)
    sums = np.stack([np.zeros(67) if row is None else row.sum(0) for row in rows])
    np.testing.assert_allclose(alone, by_key(sums, keys, lambda part: part.sum(0)), atol=1e-10)

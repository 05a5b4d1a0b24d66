"""A table in memory is reduced in larger batches than usual. Its rows keep their order and their values."""

import re

import numpy as np
import pyarrow as pa
import pytest
from arrays import rows_of
from support import assert_rows, assert_same, column, random_array, session_of, to_rows, variable_column


def with_batches(batches, threads):
    return session_of(pa.Table.from_batches(batches), threads)


def numbers(session, query):
    return column(session, query).to_numpy()


def morsels(session, query):
    plan = session.sql(f"EXPLAIN {query}").to_arrow()["plan"][-1].as_py()
    return int(re.search(r"morsels=(\d+)", plan)[1])


@pytest.mark.parametrize(("batch_rows", "threads"), [(397, 3), (20_000, 1)])
@pytest.mark.parametrize("ragged", [False, True])
def test_many_short_rows(rng, ragged, batch_rows, threads):
    id = np.arange(20_000)
    lengths = rng.integers(0, 5, len(id)) if ragged else np.full(len(id), 2)
    values = random_array(rng, "float32", (lengths.sum(), 2))
    if ragged:
        data = pa.ListArray.from_arrays(np.r_[0, np.cumsum(lengths * 2)].astype("int32"), values.ravel())
        shapes = pa.FixedSizeListArray.from_arrays(np.c_[lengths, id * 0 + 2].astype("int32").ravel(), 2)
        kind = variable_column([], "float32", [None, 2]).type
        x = pa.ExtensionArray.from_storage(
            kind, pa.StructArray.from_arrays([data, shapes], ["data", "shape"])
        )
    else:
        x = rows_of(values.reshape(-1, 2, 2))
    session = with_batches(pa.table({"id": id, "x": x}).to_batches(batch_rows), threads)
    owners = np.repeat(id, lengths)
    sums = np.bincount(owners, values.sum(1, "float64"), len(id)).astype("float32")

    query = "SELECT tensor_sum(x) FROM t"
    for rest, expected in {
        "": sums,
        "LIMIT 9000": sums[:9000],
        "LIMIT 5 OFFSET 8190": sums[8190:8195],
        "WHERE id % 3 = 1": sums[1::3],
        "ORDER BY id DESC LIMIT 3": sums[:-4:-1],
    }.items():
        assert_same(numbers(session, f"{query} {rest}"), expected, note=rest)

    def pooled(keep):
        return values[keep].sum(0, "float64").astype("float32")

    query = "SELECT tensor_sum_agg(x, 0) FROM"
    for rest, expected in {
        "t": [pooled(owners >= 0)],
        "(SELECT x FROM t LIMIT 9000)": [pooled(owners < 9000)],
        "t GROUP BY id % 3 ORDER BY id % 3": [pooled(owners % 3 == key) for key in range(3)],
    }.items():
        assert_rows(column(session, f"{query} {rest}"), expected, note=rest)


@pytest.mark.parametrize(("rows", "count"), [(9, 130), (65, 17), (170, 7)])
def test_batches_that_are_merged(rng, rows, count):
    """Merging needs 16 morsels for each thread, so the batches share memory and are barely read."""
    stored = np.zeros((rows + count, 256, 64), "float32")
    stored[:, 0] = random_array(rng, "float32", (len(stored), 64))
    x, starts = rows_of(stored), range(count)
    batches = [pa.record_batch({"id": np.arange(rows) + at * rows, "x": x[at : at + rows]}) for at in starts]
    session = with_batches(batches, threads=1)
    firsts = np.concatenate([stored[at : at + rows, 0] for at in starts]).astype("float64")
    sums = firsts.sum(1).astype("float32")

    query = "SELECT tensor_sum(tensor_select(x, 0, 0)) FROM t"
    assert_same(numbers(session, query), sums)
    assert_same(numbers(session, f"{query} LIMIT 1000 OFFSET 61"), sums[61:1061])

    query = "SELECT tensor_sum_agg(tensor_select(x, 0, 0)) FROM t"
    assert morsels(session, query) < morsels(session, "SELECT x FROM t")
    assert_rows(column(session, query), [firsts.sum(0).astype("float32")])
    by_key = [firsts[key::3].sum(0).astype("float32") for key in range(3)]
    assert_rows(column(session, f"{query} GROUP BY id % 3 ORDER BY id % 3"), by_key)
    [stacked] = to_rows(column(session, "SELECT tensor_stack_agg(tensor_select(x, 0, 0)) FROM t"))
    assert_same(stacked, firsts.astype("float32"))


@pytest.mark.parametrize("threads", [1, 3])
def test_products_of_more_unbatched_rows_than_a_batch_holds(rng, threads):
    rows = [random_array(rng, "float32", (id % 7 * 400, 8)) for id in range(20)]
    w = random_array(rng, "float32", 8)
    table = pa.table({"id": range(20), "x": variable_column(rows, "float32", [None, 8], ["pos", "d"])})
    query = "SELECT id, pos_index, tensor_dot(x, tensor($w, ['d'])) AS dot FROM unbatch(t, 'pos')"
    found = with_batches(table.to_batches(15), threads).sql(query, {"w": w}).to_arrow()
    assert found["id"].to_pylist() == [id for id, row in enumerate(rows) for _ in row]
    assert found["pos_index"].to_pylist() == [at for row in rows for at in range(len(row))]
    products = np.concatenate(rows).astype("float64") @ w
    assert_same(found["dot"].to_numpy(), products.astype("float32"))

"""Aggregates of a table in memory, which are planned without DataFusion's planner."""

import numpy as np
import pyarrow as pa
import pytest
from arrays import rows_of
from support import assert_rows, assert_same, column, refused, session_of, to_rows, variable_column

ROWS = 3000
WORDS = np.array(["b", "", "a", "é", None], object)


@pytest.fixture(scope="module")
def table():
    """Enough whole numbers for two threads to share groups, in three batches."""
    rng = np.random.default_rng(0)
    x = rng.integers(-9, 10, (3 * ROWS, 4096)).astype("float32")
    k, word = rng.integers(-3, 4, len(x)), rng.choice(WORDS, len(x))
    whole = pa.table({"id": np.arange(len(x)), "word": pa.array(word), "x": rows_of(x), "k": k})
    return pa.Table.from_batches(whole.to_batches(ROWS)), x, k, word


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(
    ("order", "key"),
    [
        ("k, word", lambda k, word: (k, word is None, word)),
        ("word NULLS FIRST, k DESC", lambda k, word: (word is not None, word or "", -k)),
        ("2 DESC, 1 NULLS FIRST", lambda k, word: (-k, word is not None, word)),
    ],
)
def test_groups_come_in_the_order_that_is_asked(table, threads, order, key):
    rows, x, k, word = table
    query = f"SELECT word, k, tensor_max_agg(x), tensor_sum_agg(x) FROM t GROUP BY k, word ORDER BY {order}"
    found = session_of(rows, threads).sql(query).to_arrow()
    groups = sorted(set(zip(k.tolist(), word, strict=True)), key=lambda group: key(*group))
    assert list(zip(found["k"].to_pylist(), found["word"].to_pylist(), strict=True)) == groups
    parts = [x[(k == number) & (word == text)] for number, text in groups]
    assert_rows(found[2], [part.max(0) for part in parts])
    assert_rows(found[3], [part.sum(0) for part in parts])


def test_columns_that_swap_their_names_are_sorted_by_the_new_ones(table):
    rows, x, k, word = table
    groups = "SELECT k AS word, word AS k, tensor_sum_agg(x) AS s FROM t AS u GROUP BY u.word, u.k"
    found = session_of(rows).sql(f"SELECT word, k, tensor_sum(s) FROM ({groups}) ORDER BY word").to_arrow()
    numbers, texts, sums = (each.to_pylist() for each in found.columns)
    assert numbers == sorted(numbers) and len(numbers) == 7 * len(WORDS)
    assert sums == [
        x[(k == number) & (word == text)].sum() for number, text in zip(numbers, texts, strict=True)
    ]


def test_an_order_that_is_not_of_the_keys(table):
    rows, x, k, _ = table
    session, sums = session_of(rows), {key: x[k == key].sum() for key in range(-3, 4)}
    groups = "SELECT k, tensor_sum_agg(x) AS s FROM t GROUP BY k"
    for order, key in [("tensor_sum(s)", sums.get), ("-k", lambda k: -k)]:
        assert column(session, f"SELECT k FROM ({groups}) ORDER BY {order}").to_pylist() == sorted(
            sums, key=key
        )


def test_more_groups_than_a_batch_holds(table):
    rows, x, *_ = table
    frame = session_of(rows).sql("SELECT id, tensor_sum_agg(x) AS s FROM t GROUP BY id ORDER BY id DESC")
    batches = list(pa.RecordBatchReader.from_stream(frame))
    assert max(batch.num_rows for batch in batches) <= (4 << 20) // x[0].nbytes
    assert_same(np.concatenate([batch["s"].to_numpy_ndarray() for batch in batches]), x[::-1])


def test_sorted_groups_of_ragged_and_null_rows(rng):
    rows = [rng.integers(-9, 10, (length, 256)).astype("float32") for length in rng.integers(0, 40, 2400)]
    k = rng.integers(0, 300, len(rows))
    rows = [None if key == 5 or number % 11 == 0 else rows[number] for number, key in enumerate(k)]
    session = session_of(pa.table({"k": k, "x": variable_column(rows, "float32", [None, 256], ["pos", "d"])}))
    parts = [
        [row for row, own in zip(rows, k, strict=True) if own == key and row is not None]
        for key in np.unique(k)
    ]
    expected = [np.concatenate(part).sum(0) if part else None for part in parts]
    assert_rows(
        column(session, "SELECT tensor_sum_agg(x, 'pos') FROM t GROUP BY k ORDER BY k DESC"), expected[::-1]
    )


@pytest.mark.parametrize("threads", [1, 3])
def test_constants_count_once_for_each_row(rng, threads):
    x = rng.integers(-9, 10, (300_000, 8)).astype("float32")
    session = session_of(pa.table({"id": np.arange(len(x)), "x": rows_of(x)}), threads)
    calls = {
        "tensor_sum_agg(tensor([1, 2]))": np.array([1, 2]) * len(x),
        "tensor_sum_agg(tensor([1, 2]) * id)": np.array([1, 2]) * np.arange(len(x)).sum(),
        "tensor_sum_agg(x, 0)": x.sum(),
        "tensor_weighted_mean_agg(x, [], 2)": x.mean(0, "float64").astype("float32"),
        "tensor_weighted_mean_agg(tensor([1.0, 2.0]), [], id)": np.array([1.0, 2.0]),
        "tensor_top_k_agg(x, 2, 7)['ids']": np.full((8, 2), 7),
        "tensor_sum(tensor_stack_agg(x, 'row'), 0)": x.sum(0),
    }
    for call, expected in calls.items():
        np.testing.assert_allclose(
            to_rows(column(session, f"SELECT {call} FROM t"))[0], expected, 1e-6, err_msg=call
        )


def test_no_rows(table):
    session = session_of(table[0].slice(0, 0))
    assert to_rows(column(session, "SELECT tensor_sum_agg(x) FROM t")) == [None]
    assert to_rows(column(session, "SELECT tensor_sum_agg(x) FROM t GROUP BY k ORDER BY k")) == []


def test_an_aggregate_that_is_not_used_is_not_computed(table):
    rows, x, *_ = table
    session, both = (
        session_of(rows),
        "SELECT tensor_sum_agg(tensor_select(x, 0, id)) AS fails, tensor_sum_agg(x) AS s",
    )
    assert_rows(column(session, f"SELECT s FROM ({both} FROM t)"), [x.sum(0)])
    with refused("out of range"):
        column(session, f"{both} FROM t")

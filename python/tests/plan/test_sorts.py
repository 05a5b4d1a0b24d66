"""Rows of tensors are sorted by their keys alone, and moved whole."""

import numpy as np
import pyarrow as pa
import pytest
import tensql
from support import assert_rows, fixed_column, random_array, to_rows, variable_column


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("is_ragged", [False, True])
@pytest.mark.parametrize("count", [0, 40, 700])
def test_rows_of_a_kilobyte(rng, count, is_ragged, threads):
    lengths = rng.integers(0, 9, count) if is_ragged else np.full(count, 4)
    rows = [random_array(rng, "float32", (size, 64)) if rng.random() < 0.9 else None for size in lengths]
    x = variable_column(rows, "float32", [None, 64]) if is_ragged else fixed_column(rows, "float32", (4, 64))
    keys, words = rng.permutation(count), [f"word {row % 5}" if row % 7 else None for row in range(count)]
    table = pa.table({"k": keys, "word": pa.array(words, pa.string()).dictionary_encode(), "x": x})
    session = tensql.Session(threads=threads)
    session.register("t", pa.Table.from_batches(table.to_batches(150), table.schema))

    found, order = session.sql("SELECT word, x FROM t ORDER BY k DESC").to_arrow(), np.argsort(-keys)
    assert found["word"].to_pylist() == [words[row] for row in order]
    assert_rows(found["x"], [rows[row] for row in order])
    assert len(to_rows(session.sql("SELECT x FROM t WHERE k < 0 ORDER BY k").to_arrow()["x"])) == 0
    plan = session.sql("EXPLAIN SELECT x FROM t ORDER BY k").to_arrow()["plan"][-1].as_py()
    assert "LargeSortExec" in plan or count == 0


@pytest.mark.parametrize(("width", "limit"), [(100, "32MB"), (256, "32MB"), (256, "64MB"), (1024, "32MB")])
def test_threads_that_spill_leave_room_for_their_merge(rng, width, limit):
    keys = rng.permutation(30_000_000 // width)
    session = tensql.Session(memory_limit=limit, threads=2)
    session.register("t", {"k": keys, "x": np.add.outer(keys, np.arange(width), dtype="float32")})
    found = session.sql("SELECT * FROM t ORDER BY k").to_numpy("x")
    assert np.array_equal(found, np.add.outer(np.sort(keys), np.arange(width), dtype="float32"))

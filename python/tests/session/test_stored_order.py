"""A table that is made from a query keeps the query's order, also over many batches and threads."""

import numpy as np
import pyarrow as pa
import pytest
from support import write

ROWS = 100_000


@pytest.mark.parametrize("how", ["create", "replace", "register", "insert"])
@pytest.mark.parametrize("sorts", [True, False], ids=["sorted", "filtered"])
def test_a_large_table(session, rng, tmp_path, how, sorts):
    keys = rng.permutation(ROWS)
    path = write(pa.table({"k": keys}), tmp_path / "keys.parquet", 7000)
    query = f"SELECT k, tensor([1, 2], ['d']) * k AS x FROM '{path}' WHERE k % 5 > 0"
    expected = keys[keys % 5 > 0]
    if sorts:
        query, expected = f"{query} ORDER BY k DESC", np.sort(expected)[::-1]
    if how == "register":
        session.register("t", session.sql(query))
    elif how == "insert":
        session.sql(f"CREATE TABLE t AS {query} LIMIT 0")
        session.sql(f"INSERT INTO t {query}")
    else:
        session.sql(f"CREATE {'OR REPLACE ' * (how == 'replace')}TABLE t AS {query}")

    table = session.table("t")
    np.testing.assert_array_equal(table.to_numpy("x"), expected[:, None] * [1, 2])
    np.testing.assert_array_equal(np.concatenate([batch["k"] for batch in table.batches(9000)]), expected)
    assert table[-20_000]["k"] == expected[-20_000]
    later = session.sql("SELECT k + 1 AS k FROM t WHERE k % 2 = 0 LIMIT 5 OFFSET 30000").to_numpy("k")
    np.testing.assert_array_equal(later, expected[expected % 2 == 0][30000:30005] + 1)

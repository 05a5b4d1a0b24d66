"""Fixed rows of over 65,536 elements are plain lists inside a plan, and fixed-shape tensors outside."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import FIXED, assert_rows, column, dim_names, fixed_column, random_array

# Each query, and the ids of the rows that it gives. Row 2 is null.
QUERIES = {
    "scan": ("SELECT x FROM t", [0, 1, 2, 3]),
    "filter": ("SELECT x FROM t WHERE id <> 1", [0, 2, 3]),
    "no_rows": ("SELECT x FROM t WHERE id > 9", []),
    "sort": ("SELECT x FROM t ORDER BY id DESC LIMIT 3", [3, 2, 1]),
    "case_else_null": ("SELECT CASE WHEN id > 0 THEN x ELSE NULL END FROM t", [2, 1, 2, 3]),
    "case_then_null": ("SELECT CASE WHEN id = 1 THEN NULL ELSE x END FROM t", [0, 2, 2, 3]),
    "case_without_else": ("SELECT CASE WHEN id = 3 THEN x END FROM t", [2, 2, 2, 3]),
    "coalesce": ("SELECT coalesce(x, (SELECT x FROM t WHERE id = 0)) FROM t", [0, 1, 0, 3]),
    "left_join": ("SELECT b.x FROM t a LEFT JOIN t b ON b.id = a.id * 3 ORDER BY a.id", [0, 3, 2, 2]),
    "full_join": (
        "SELECT b.x FROM t a FULL JOIN t b ON b.id = a.id + 3 ORDER BY a.id, b.id",
        [3, 2, 2, 2, 0, 1, 2],
    ),
    "union": (
        "SELECT x FROM (SELECT id, x FROM t UNION ALL SELECT id + 4, x FROM t WHERE id < 2) ORDER BY id",
        [0, 1, 2, 3, 0, 1],
    ),
    "union_with_null": (
        "SELECT x FROM (SELECT id, x FROM t UNION ALL SELECT -1, NULL) ORDER BY id",
        [2, 0, 1, 2, 3],
    ),
}


@pytest.fixture
def rows(session, rng):
    rows = [None if id == 2 else random_array(rng, "int8", (257, 256)) for id in range(4)]
    x = fixed_column(rows, "int8", (257, 256), ["y", "c"])
    session.register("t", pa.table({"id": range(4), "x": x, "s": pa.StructArray.from_arrays([x], ["x"])}))
    return rows


def check(found, rows, ids):
    assert (found.type.extension_name, tuple(found.type.shape)) == (FIXED, rows[0].shape)
    assert found.type.storage_type.list_size == rows[0].size
    assert dim_names(found.type) == ["y", "c"]
    assert_rows(found, [rows[id] for id in ids])


@pytest.mark.parametrize("name", QUERIES)
def test_rows_pass_through(session, rows, name):
    query, ids = QUERIES[name]
    check(column(session, query), rows, ids)


def test_functions_read_the_nulls_of_a_join(session, rows):
    joined = f"({QUERIES['left_join'][0]} LIMIT 4)"
    check(column(session, f"SELECT -x FROM {joined}"), [-rows[0], -rows[3], None], [0, 1, 2, 2])
    sums = column(session, f"SELECT tensor_sum(x) FROM {joined}")
    assert sums.to_pylist() == [rows[0].sum(), rows[3].sum(), None, None]


def test_create_and_insert(session, rows):
    session.sql("CREATE TABLE kept AS SELECT id, x FROM t WHERE id > 0")
    session.sql("INSERT INTO kept SELECT id + 4, x FROM t WHERE id < 3")
    session.sql("INSERT INTO kept VALUES (7, NULL)")
    check(column(session, "SELECT x FROM kept ORDER BY id"), rows, [1, 2, 3, 0, 1, 2, 2])


def test_a_struct_field(session, rows):
    check(column(session, "SELECT s['x'] FROM t WHERE id <> 1"), rows, [0, 2, 3])
    check(column(session, "SELECT s FROM t WHERE id <> 1").combine_chunks().field("x"), rows, [0, 2, 3])


def test_a_struct_with_the_field_names_of_a_variable_shape_tensor(session, rows):
    found = column(session, "SELECT named_struct('data', x, 'shape', id) FROM t").combine_chunks()
    check(found.field("data"), rows, range(4))
    assert found.field("shape").to_pylist() == [0, 1, 2, 3]


def test_through_parquet(session, rows, tmp_path):
    session.sql(f"COPY (SELECT id, x FROM t) TO '{tmp_path / 'all.parquet'}'")
    session.register("back", tmp_path / "all.parquet")
    check(column(session, "SELECT x FROM back"), rows, range(4))
    session.sql(f"COPY (SELECT x FROM t WHERE id = 3) TO '{tmp_path / 'one.parquet'}'")
    check(pq.read_table(tmp_path / "one.parquet")["x"], rows, [3])

"""Hive's folders, such as `layer=3/part-0.parquet`."""

import datetime

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from support import assert_rows, column, dim_names, records, refused

KEYS = {
    "layer": [10, 2, 2, -1],
    "hook": ["a/b c", "é=%41", "007", "a/b c"],
    "rate": [0.5, 1e-05, 3.0, 0.5],
    "day": [datetime.date(2024, 1, day) for day in (1, 2, 3, 1)],
    "is_good": [True, False, True, True],
}
TABLE = pa.table({"id": range(4), **KEYS})


def with_tensql(session, folder, key, format="PARQUET"):
    session.register("source", TABLE)
    session.sql(f"COPY source TO '{folder}' STORED AS {format} PARTITIONED BY ({key})")


WRITERS = {
    "pyarrow": lambda _, folder, key: pq.write_to_dataset(TABLE, folder, [key]),
    "duckdb": lambda _, folder, key: duckdb.from_arrow(TABLE).write_parquet(str(folder), partition_by=[key]),
    "polars": lambda _, folder, key: pl.from_arrow(TABLE).write_parquet(folder, partition_by=key),
    "tensql": with_tensql,
}


@pytest.mark.parametrize("key", KEYS)
@pytest.mark.parametrize("writer", WRITERS)
def test_a_key_is_a_column(session, tmp_path, writer, key):
    WRITERS[writer](session, tmp_path / "t", key)
    for path in ["t", "t/*", "t/*/*.parquet"]:
        assert records(session, f"FROM '{tmp_path / path}' ORDER BY id") == TABLE.to_pylist()


@pytest.mark.parametrize("format", ["ARROW", "JSONL", "CSV", "JSON"])
def test_other_formats_read_back(session, tmp_path, format):
    session.sql(f"""COPY (VALUES (1, 'a'), (2, 'b'), (3, 'a')) TO '{tmp_path}'
        STORED AS {format} PARTITIONED BY (column2)""")
    found = records(session, f"FROM '{tmp_path}'")
    assert [tuple(row.values()) for row in found] == [(1, "a"), (3, "a"), (2, "b")]


def test_pyarrow_reads_our_partitions(session, tmp_path):
    with_tensql(session, tmp_path, "hook, layer")
    assert ds.dataset(tmp_path, partitioning="hive").to_table().sort_by("id").to_pylist() == TABLE.to_pylist()


def test_tensors_keep_their_names_and_the_top_folder_has_the_settings(session, tmp_path):
    x = np.arange(24.0).reshape(4, 2, 3)
    session.register("t", {"layer": np.array([10, 2, 10, 2]), "x": x}, "x: {dims: [pos, d]}")
    session.sql(f"COPY t TO '{tmp_path}' STORED AS PARQUET PARTITIONED BY (layer)")
    found = column(session, f"SELECT x FROM '{tmp_path}'")
    assert_rows(found, x[[1, 3, 0, 2]])
    assert dim_names(found.type) == ["pos", "d"]
    (tmp_path / "col_cfg.yaml").write_text("x: {dyn_dim: 1}")
    for path in ["layer=2", "layer=2/*.parquet"]:
        assert_rows(column(session, f"SELECT x FROM '{tmp_path / path}'"), x[[1, 3]].swapaxes(1, 2))


@pytest.mark.parametrize("values", [["007", "7"], ["3.10", "3.1"], [str(2**64 + 1)], [None, 3], ["1e5"]])
def test_a_key_keeps_its_value(session, tmp_path, values):
    pq.write_to_dataset(pa.table({"id": range(len(values)), "k": values}), tmp_path, ["k"])
    assert column(session, f"SELECT k FROM '{tmp_path}' ORDER BY id").to_pylist() == values


def test_a_filter_on_a_key_skips_files(session, tmp_path):
    pq.write_to_dataset(TABLE, tmp_path, ["layer"])
    session.sql(f"CREATE EXTERNAL TABLE t STORED AS TENSORS LOCATION '{tmp_path}' OPTIONS (row_index 'n')")
    next(tmp_path.glob("layer=-1/*")).write_bytes(b"written over")
    with refused("layer=-1"):
        records(session, "FROM t")
    assert records(session, "SELECT id, n FROM t WHERE layer * 2 > 4") == [{"id": 0, "n": 3}]
    assert records(session, "SELECT sum(id) AS s FROM t WHERE layer IN (2, 10) AND id > 1") == [{"s": 2}]
    assert records(session, "SELECT * FROM t WHERE layer = 99") == []


def test_files_beside_partitions_are_refused(session, tmp_path):
    pq.write_to_dataset(TABLE, tmp_path, ["layer"])
    pq.write_table(TABLE, tmp_path / "merged.parquet")
    with refused("merged.parquet", "partitioned"):
        session.register("t", tmp_path)


def test_a_folder_above_the_store_is_no_key(session, tmp_path):
    (tmp_path / "lr=0.1").mkdir()
    pq.write_table(TABLE, tmp_path / "lr=0.1/a.parquet")
    assert records(session, f"FROM '{tmp_path}/lr=0.1/*.parquet'") == TABLE.to_pylist()


@pytest.mark.parametrize("format", ["PARQUET", "ARROW"])
@pytest.mark.parametrize("values", [["10", "2"], ["true", "false"], ["2024-01-01", "2024-01-02"]])
def test_text_keys_stay_text(session, tmp_path, format, values):
    table = pa.table({"id": [0, 1], "n": [5, 6], "k": values})
    session.register("source", table)
    session.sql(f"COPY source TO '{tmp_path}/t' STORED AS {format} PARTITIONED BY (n, k)")
    assert (tmp_path / f"t/n=5/k={values[0]}").is_dir()
    session.register("t", tmp_path / "t")
    session.sql("INSERT INTO t VALUES (2, 7, 'word')")
    expected = [*table.to_pylist(), {"id": 2, "n": 7, "k": "word"}]
    assert records(session, "FROM t ORDER BY id") == expected
    assert records(session, f"FROM '{tmp_path}/t' ORDER BY id") == expected

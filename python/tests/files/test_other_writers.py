"""The less common types and layouts that other libraries write, and what they read of ours."""

import datetime
from decimal import Decimal

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
import tensql
from support import assert_rows, column, dim_names, fixed_column, records, refused, write

SUFFIXES = ["parquet", "arrow"]
MOMENTS = [datetime.datetime(2020, 2, 29, 3, 4, 5), None, datetime.datetime(1969, 12, 31, 23, 59, 59)]


def copied(session, values, path, clause=""):
    """Copies a table whose one column is `c`."""
    session.register("t", pa.table({"c": values}))
    session.sql(f"COPY t TO '{path}' {clause}")
    return path


def test_a_parquet_page_with_the_wrong_checksum(session, tmp_path):
    path, values = tmp_path / "t.parquet", np.arange(1000, 1100)
    options = {"compression": None, "use_dictionary": False, "write_page_checksum": True}
    pq.write_table(pa.table({"n": values}), path, **options)
    assert column(session, f"SELECT n FROM '{path}'").to_pylist() == values.tolist()

    data, damaged = bytearray(path.read_bytes()), tmp_path / "damaged.parquet"
    data[data.index(values[50:52].tobytes())] ^= 1
    damaged.write_bytes(data)
    with pytest.raises(OSError, match="checksum"):
        pq.read_table(damaged, page_checksum_verification=True)
    for condition in ("", "WHERE n > 1010"):
        with pytest.raises(tensql.Error, match=r"(?i)damaged\.parquet.*checksum"):
            column(session, f"SELECT n FROM '{damaged}' {condition}")


def test_int96_timestamps_beyond_the_range_of_nanoseconds(session, tmp_path):
    moments = [datetime.datetime(1500, 1, 2, 3, 4, 5, 6), *MOMENTS, datetime.datetime(3000, 12, 31)]
    path = tmp_path / "t.parquet"
    pq.write_table(pa.table({"c": moments}), path, use_deprecated_int96_timestamps=True, store_schema=False)
    assert pq.read_metadata(path).schema.column(0).physical_type == "INT96"
    assert column(session, f"SELECT c FROM '{path}'").to_pylist() == moments


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_repeated_names_leave_the_dimensions_unnamed(session, tmp_path, suffix):
    values = np.arange(12, dtype="float32").reshape(2, 2, 3)
    table = pa.table({"x": fixed_column(values, "float32", [2, 3], ["pos", "pos"])})
    session.register("t", write(table, tmp_path / f"t.{suffix}"))
    found = column(session, "SELECT x FROM t")
    assert_rows(found, values)
    assert dim_names(found.type) is None
    assert_rows(column(session, "SELECT tensor_sum(x, 1) FROM t"), values.sum(2))


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_tensor_of_text_is_a_plain_column(session, tmp_path, suffix):
    words, values = [["a", "b"], ["c", "d"]], np.arange(6, dtype="int8").reshape(2, 3)
    kind = pa.fixed_shape_tensor(pa.string(), [2])
    text = pa.ExtensionArray.from_storage(kind, pa.array(words, kind.storage_type))
    table = pa.table({"words": text, "x": fixed_column(values, "int8", [3])})
    session.register("t", write(table, tmp_path / f"t.{suffix}"))
    assert_rows(column(session, "SELECT x FROM t"), values)
    assert session.table("t").to_arrow()["words"].to_pylist() == words
    assert column(session, "SELECT words[2] FROM t").to_pylist() == ["b", "d"]


def schema(text=None, item="item", order=("id", "n", "text", "words")):
    words = pa.list_(pa.field(item, pa.string()))
    types = {"id": pa.int64(), "n": pa.int64(), "text": text or pa.string(), "words": words}
    return pa.schema([(name, types[name]) for name in order])


OTHER_SCHEMAS = {
    "column order": schema(order=("words", "n", "id", "text")),
    "large text": schema(text=pa.large_string()),
    "item name": schema(item="element"),
}


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("other", OTHER_SCHEMAS)
@pytest.mark.parametrize("other_first", [False, True])
def test_shards_that_differ_only_in_form(session, tmp_path, suffix, other, other_first):
    rows = [{"id": id, "n": 100 - id, "text": f"t{id}", "words": [f"w{id}"] * (id % 3)} for id in range(6)]
    schemas = [schema(), OTHER_SCHEMAS[other]][:: -1 if other_first else 1]
    for index, each in enumerate(schemas):
        table, path = pa.Table.from_pylist(rows[3 * index :][:3], each), tmp_path / f"{index}.{suffix}"
        if suffix == "parquet":
            # Otherwise every list's item would be named `element`.
            pq.write_table(table, path, use_compliant_nested_type=False)
        else:
            write(table, path)
    session.register("t", tmp_path)
    assert session.table("t").schema.names == schemas[0].names
    assert records(session, "SELECT * FROM t") == rows
    for condition in ("id IN (1, 4)", "n = 99 OR n = 96", "text IN ('t1', 't4')"):
        assert records(session, f"SELECT * FROM t WHERE {condition}") == [rows[1], rows[4]]
    for name in rows[0]:
        values = [row[name] for row in rows]
        assert column(session, f"SELECT {name} FROM t").to_pylist() == values
        assert column(session, f"SELECT {name} FROM t WHERE id > 1").to_pylist() == values[2:]
        assert column(session, f"SELECT {name} FROM t WHERE text = 't4'").to_pylist() == values[4:5]


NO_PARQUET_TYPE = {
    "timestamp": pa.array(MOMENTS, pa.timestamp("s")),
    "zoned timestamp": pa.array(MOMENTS, pa.timestamp("s", "UTC")),
    "time": pa.array([moment and moment.time() for moment in MOMENTS], pa.time32("s")),
    "date": pa.array([moment and moment.date() for moment in MOMENTS], pa.date64()),
    "dictionary": pa.array([b"ab", None, b"cd", b"ab"], pa.binary(2)).dictionary_encode(),
}


@pytest.mark.parametrize("values", NO_PARQUET_TYPE.values(), ids=NO_PARQUET_TYPE)
def test_a_type_that_parquet_lacks_is_written_as_its_nearest(session, tmp_path, values):
    path = copied(session, values, tmp_path / "t.parquet")
    assert pq.read_table(path)["c"].to_pylist() == values.to_pylist()
    assert column(session, f"SELECT c FROM '{path}'").to_pylist() == values.to_pylist()


NOT_FOR_PARQUET = {
    "union": pa.UnionArray.from_sparse(pa.array([0, 1], pa.int8()), [pa.array([1, 2]), pa.array(["a", "b"])]),
    "interval": pa.array([(1, 2, 3)], pa.month_day_nano_interval()),
}


@pytest.mark.parametrize("values", NOT_FOR_PARQUET.values(), ids=NOT_FOR_PARQUET)
def test_a_type_that_parquet_cannot_hold(session, tmp_path, capfd, values):
    with refused("Parquet cannot hold column 'c'"):
        copied(session, values, tmp_path / "t.parquet")
    assert "panic" not in capfd.readouterr().err
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("repeats", [1, 5000])
def test_an_ipc_file_of_batches_with_different_dictionaries(session, tmp_path, repeats):
    batches = [["a", "b", None], ["c", "a"], ["b"]]
    values = pa.chunked_array(pa.array(words * repeats).dictionary_encode() for words in batches)
    path = copied(session, values, tmp_path / "t.arrow")
    assert pa.ipc.open_file(path).read_all()["c"].to_pylist() == values.to_pylist()
    assert column(session, f"SELECT c FROM '{path}'").to_pylist() == values.to_pylist()


NO_FEATURE = {
    "decimal32": pa.array([Decimal("1.25"), None, Decimal("-99999.99")], pa.decimal32(7, 2)),
    "decimal64": pa.array([Decimal("1.25"), None, Decimal("-9999999999999.99")], pa.decimal64(15, 2)),
    "runs of numbers": pc.run_end_encode(pa.array([7, 7, None, 8, 8])),
    "runs of text": pc.run_end_encode(pa.array(["a", "a", None, "b"])),
}


@pytest.mark.parametrize("values", NO_FEATURE.values(), ids=NO_FEATURE)
def test_a_type_that_datasets_lacks_is_written_as_its_nearest(session, tmp_path, values):
    path = copied(session, values, tmp_path / "t", "STORED AS DATASETS")
    assert datasets.load_from_disk(path).to_dict() == {"c": values.to_pylist()}

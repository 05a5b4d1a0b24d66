"""Stores that datasets, pyarrow, Polars and DuckDB write are found, read in order and given back as Arrow."""

import json

import datasets
import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pytest
import tensql
from support import (
    DTYPES,
    FIXED,
    VARIABLE,
    assert_rows,
    assert_same,
    column,
    dim_names,
    fixed_column,
    list_column,
    random_array,
    records,
    refused,
    variable_column,
    write,
)

SUFFIXES = ["parquet", "arrow", "arrows"]
LARGE_ROWS = 400


def numbered(ids):
    """A table in which `x` tells which row it belongs to."""
    return pa.table({"id": pa.array(ids, pa.int64()), "x": list_column(numbered_rows(ids), "int32", 2)})


def numbered_rows(ids):
    return [np.arange(2 * (number % 3 + 1), dtype="int32").reshape(-1, 2) + number for number in ids]


def assert_numbered(frame, ids):
    table = frame.to_arrow()
    assert table["id"].to_pylist() == list(ids)
    assert_rows(table["x"], numbered_rows(ids))


def save_dataset(path, rows, feature, **options):
    rows = [None if row is None else row.tolist() for row in rows]
    datasets.Dataset.from_dict({"x": rows}, datasets.Features(x=feature)).save_to_disk(path, **options)
    return path


def large_row(number):
    return np.arange(64 * (250 + number % 7), dtype="float32").reshape(-1, 64) + number


@pytest.fixture(scope="module", params=["datasets", "parquet", "arrow", "zstd"])
def large_store(request, tmp_path_factory):
    """26 MB in three shards, so that every shard is cut into several morsels."""
    folder, ids = tmp_path_factory.mktemp("large"), range(LARGE_ROWS)
    rows = [large_row(number) for number in ids]
    inner = pa.FixedSizeListArray.from_arrays(np.concatenate(rows).ravel(), 64)
    table = pa.table({"id": ids, "x": pa.ListArray.from_arrays(np.cumsum([0, *map(len, rows)]), inner)})
    if request.param == "datasets":
        datasets.Dataset(table, fingerprint="large").save_to_disk(folder, num_shards=3)
        return folder
    suffix, compression = ("arrows", "zstd") if request.param == "zstd" else (request.param, None)
    for shard, start in enumerate(range(0, LARGE_ROWS, 150)):
        write(table.slice(start, 150), folder / f"{shard}.{suffix}", rows=70, compression=compression)
    return folder


@pytest.mark.parametrize("threads", [1, 4])
def test_a_filter_keeps_the_stored_order(large_store, threads):
    session = tensql.Session(threads=threads)
    session.register("t", large_store)
    table = session.sql("SELECT id, x FROM t WHERE tensor_len(x) % 2 = 0").to_arrow()
    kept = [number for number in range(LARGE_ROWS) if number % 7 % 2 == 0]
    assert table["id"].to_pylist() == kept
    assert_rows(table["x"], [large_row(number) for number in kept])


@pytest.mark.parametrize(("offset", "limit"), [(0, 3), (95, 30), (190, 1000)])
def test_a_limit_after_a_filter_follows_the_stored_order(session, large_store, offset, limit):
    query = f"""SELECT id, n, tensor_select(tensor_select(x, 0, 0), 0, 0) AS first
        FROM read_tensors('{large_store}', NULL, {{row_index: 'n'}})
        WHERE id % 2 = 1 LIMIT {limit} OFFSET {offset}"""
    ids = range(1, LARGE_ROWS, 2)[offset : offset + limit]
    assert records(session, query) == [{"id": number, "n": number, "first": number} for number in ids]


@pytest.fixture
def shards(tmp_path):
    datasets.Dataset(numbered(range(11))).save_to_disk(tmp_path, num_shards=4)
    return tmp_path


@pytest.mark.parametrize("limit", [0, 1, 3, 4, 11, 12])
def test_a_limit_takes_the_first_rows(session, shards, limit):
    assert_numbered(session.sql(f"SELECT * FROM read_tensors('{shards}') LIMIT {limit}"), range(11)[:limit])


def test_shards_follow_state_json_and_other_files_are_left_out(session, shards):
    write(numbered([99]), shards / "cache-0.arrow")
    state = json.loads((shards / "state.json").read_text())
    state["_data_files"].reverse()
    (shards / "state.json").write_text(json.dumps(state))
    session.register("t", shards)
    assert_numbered(session.table("t"), datasets.load_from_disk(shards)["id"][:])
    assert column(session, "SELECT id FROM t").to_pylist() != list(range(11))


def test_row_index_counts_across_shards(session, shards):
    session.sql(f"CREATE EXTERNAL TABLE t STORED AS TENSORS LOCATION '{shards}' OPTIONS (row_index 'n')")
    assert column(session, "SELECT n FROM t").to_pylist() == list(range(11))
    assert records(session, "SELECT n, id FROM t WHERE n IN (9, 4)") == [{"n": 4, "id": 4}, {"n": 9, "id": 9}]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("{row_index: 'id'}", "row_index 'id' is already the name of a column"),
        ("{row_indx: 'n'}", "did you mean 'row_index'"),
        ("{format: 'xls'}", "no format 'xls'"),
        ("{format: 'parquet'}", "not in the Parquet format"),
        ("{split: 'train'}", "not a datasets folder with splits"),
        ("'train'", "the options are a struct"),
    ],
)
def test_bad_options(session, shards, options, cause):
    with refused(cause):
        session.sql(f"SELECT * FROM read_tensors('{shards}', NULL, {options})")


def test_splits(session, tmp_path):
    ids = {"train": range(5), "test": range(5, 7)}
    datasets.DatasetDict({name: datasets.Dataset(numbered(ids[name])) for name in ids}).save_to_disk(tmp_path)
    for name in ids:
        assert_numbered(
            session.sql(f"SELECT * FROM read_tensors('{tmp_path}', NULL, {{split: '{name}'}})"), ids[name]
        )
        assert_numbered(session.sql(f"SELECT * FROM read_tensors('{tmp_path / name}')"), ids[name])
    with refused("the splits train, test", "'split'"):
        session.register("t", tmp_path)
    with refused("no split 'trian'", "did you mean 'train'"):
        session.sql(f"SELECT * FROM read_tensors('{tmp_path}', NULL, {{split: 'trian'}})")


def test_an_only_split_needs_no_name(session, tmp_path):
    datasets.DatasetDict(train=datasets.Dataset(numbered(range(3)))).save_to_disk(tmp_path)
    assert_numbered(session.sql(f"SELECT * FROM read_tensors('{tmp_path}')"), range(3))


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize(("pattern", "ids"), [("", range(6)), ("a*", range(4)), ("?1.*", [0, 1, 4, 5])])
def test_a_folder_or_glob_is_read_in_the_order_of_names(session, tmp_path, suffix, pattern, ids):
    for name, own in [("b1", [4, 5]), ("a1", [0, 1]), ("a3", [2, 3]), ("a2", [])]:
        write(numbered(own), tmp_path / f"{name}.{suffix}")
    (tmp_path / "README.md").write_text("not a shard")
    session.register("t", tmp_path / pattern)
    assert_numbered(session.table("t"), ids)


@pytest.mark.parametrize("name", ["with space", "données", "run[1]", "it's"])
def test_unusual_file_names(session, tmp_path, name):
    session.register("t", write(numbered(range(3)), tmp_path / f"{name}.parquet"))
    assert_numbered(session.table("t"), range(3))


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("compression", [None, "lz4", "zstd"])
@pytest.mark.parametrize("rows", [1, 4, None])
def test_row_groups_compression_and_dictionaries(session, tmp_path, suffix, compression, rows):
    words = [["a", "b", None][number % 3] for number in range(10)]
    table = numbered(range(10)).add_column(0, "word", pa.array(words).dictionary_encode())
    session.register("t", write(table, tmp_path / f"t.{suffix}", rows, compression))
    assert_numbered(session.table("t"), range(10))
    assert column(session, "SELECT word FROM t").to_pylist() == words
    assert_numbered(session.sql("SELECT x, id FROM t WHERE word = 'b'"), [1, 4, 7])


@pytest.mark.parametrize("compression", ["snappy", "gzip", "brotli"])
def test_parquets_other_codecs(session, tmp_path, compression):
    session.register("t", write(numbered(range(4)), tmp_path / "t.parquet", compression=compression))
    assert_numbered(session.table("t"), range(4))


@pytest.mark.parametrize("deltas", [False, True])
def test_a_dictionary_that_changes_within_a_stream(session, tmp_path, deltas):
    parts = [
        pa.record_batch({"word": pa.array(words).dictionary_encode()}) for words in (["a"], ["a", "b"], ["c"])
    ]
    options = pa.ipc.IpcWriteOptions(emit_dictionary_deltas=deltas)
    with pa.ipc.new_stream(tmp_path / "t.arrows", parts[0].schema, options=options) as writer:
        for part in parts:
            writer.write_batch(part)
    assert column(session, f"SELECT * FROM read_tensors('{tmp_path}')").to_pylist() == ["a", "a", "b", "c"]


def extremes(dtype, size):
    """A row of `size` by 2 with the dtype's lowest and highest values."""
    if dtype == "bool":
        return np.resize([True, False, False], (size, 2))
    if dtype.startswith("float"):
        info = np.finfo(dtype)
        return np.resize(
            np.array([info.min, info.max, np.nan, -np.inf, info.smallest_subnormal], dtype), (size, 2)
        )
    return np.resize(np.array([np.iinfo(dtype).min, np.iinfo(dtype).max, 1], dtype), (size, 2))


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_with_null_and_empty_rows_from_pyarrow(session, tmp_path, suffix, dtype):
    even = [None, extremes(dtype, 3), None, extremes(dtype, 3)[::-1]]
    uneven = [extremes(dtype, 3), None, extremes(dtype, 0), extremes(dtype, 5)]
    columns = {
        "fixed": (fixed_column(even, dtype, [3, 2]), even),
        "variable": (variable_column(uneven, dtype, [None, 2]), uneven),
    }
    table = pa.table({name: array for name, (array, _) in columns.items()})
    session.register("t", write(table, tmp_path / f"t.{suffix}", rows=3))
    found = session.table("t").to_arrow()
    for name, (_, rows) in columns.items():
        assert_rows(found[name], rows)


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_with_null_and_empty_rows_from_datasets(session, tmp_path, rng, dtype):
    rows = [random_array(rng, dtype, (3, 2)), None, np.zeros((0, 2), dtype), random_array(rng, dtype, (1, 2))]
    array = pa.array(
        [row if row is None else list(map(list, row)) for row in rows], list_column([], dtype, 2).type
    )
    kind = datasets.Array2D((None, 2), dtype)()
    datasets.Dataset(pa.table({"x": pa.ExtensionArray.from_storage(kind, array)})).save_to_disk(tmp_path)
    assert_rows(column(session, f"SELECT * FROM read_tensors('{tmp_path}')"), rows)


@pytest.mark.parametrize("rank", [2, 3, 4, 5])
@pytest.mark.parametrize("first", [2, None])
def test_every_rank_from_datasets(session, tmp_path, rng, rank, first):
    rest = (3, 1, 2, 4)[: rank - 1]
    rows = [random_array(rng, "float32", (first or size, *rest)) for size in (1, 3, 2)]
    save_dataset(tmp_path, rows, getattr(datasets, f"Array{rank}D")((first, *rest), "float32"), num_shards=2)
    found = column(session, f"SELECT * FROM read_tensors('{tmp_path}')")
    assert found.type.extension_name == (FIXED if first else VARIABLE)
    assert_rows(found, rows)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("writer", ["write_parquet", "write_ipc", "write_ipc_stream"])
def test_every_dtype_from_polars(session, tmp_path, dtype, writer):
    values = np.stack([extremes(dtype, 3), extremes(dtype, 3)[::-1]])
    frame = pl.DataFrame({"text": ["short", "longer than twelve bytes"], "x": pl.Series(values)})
    getattr(frame, writer)(tmp_path / "t")
    table = session.sql(f"SELECT * FROM read_tensors('{tmp_path / 't'}')").to_arrow()
    assert table["text"].to_pylist() == frame["text"].to_list()
    assert_rows(table["x"], list(values))


@pytest.mark.parametrize(
    ("kind", "dtype"), [("TINYINT", "int8"), ("UBIGINT", "uint64"), ("FLOAT", "float32"), ("BOOL", "bool")]
)
def test_lists_and_arrays_from_duckdb(session, tmp_path, kind, dtype):
    rows = "VALUES ([[1, 0], [0, 1], [1, 1]], [1]), (NULL, []), ([[0, 0], [1, 0], [0, 1]], NULL)"
    query = f"SELECT x::{kind}[2][3] AS x, y::{kind}[] AS y FROM ({rows}) t(x, y)"
    duckdb.sql(query).write_parquet(str(tmp_path / "t.parquet"))
    table = session.sql(f"SELECT * FROM read_tensors('{tmp_path}')").to_arrow()
    assert_rows(
        table["x"],
        [np.array([[1, 0], [0, 1], [1, 1]], dtype), None, np.array([[0, 0], [1, 0], [0, 1]], dtype)],
    )
    assert_rows(table["y"], [np.ones(1, dtype), np.ones(0, dtype), None])


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_file_without_rows(session, tmp_path, suffix):
    session.register("t", write(numbered([]), tmp_path / f"t.{suffix}"))
    assert_numbered(session.table("t"), [])
    assert records(session, "SELECT count(*) AS n, tensor_sum_agg(x) AS total FROM t") == [
        {"n": 0, "total": None}
    ]


def test_a_null_element_is_an_error_that_names_the_remedy(session, tmp_path):
    session.register("t", write(pa.table({"x": [[1, 2], [3, None]]}), tmp_path / "t.parquet"))
    with refused("null", "tensor_fill_null"):
        column(session, "SELECT tensor_sum(x) FROM t")
    assert column(session, "SELECT tensor_sum(tensor_fill_null(x, 10)) FROM t").to_pylist() == [3, 13]


@pytest.mark.parametrize(
    ("other", "causes"),
    [
        ({"y": fixed_column([], "int8", [2], ["pos"])}, ["has the columns x", "has y"]),
        ({"x": fixed_column([], "int16", [2], ["pos"])}, ["column 'x'", "int8[pos=2]", "int16[pos=2]"]),
        ({"x": fixed_column([], "int8", [2], ["time"])}, ["column 'x'", "int8[pos=2]", "int8[time=2]"]),
        ({"x": fixed_column([], "int8", [2, 1])}, ["column 'x'", "int8[pos=2]", "int8[2, 1]"]),
        ({"x": pa.array(["text"])}, ["column 'x'", "int8[pos=2]", "but text"]),
    ],
)
def test_shards_that_disagree(session, tmp_path, other, causes):
    write(pa.table({"x": fixed_column([[1, 2]], "int8", [2], ["pos"])}), tmp_path / "a.arrow")
    write(pa.table(other), tmp_path / "b.arrow")
    with refused("a.arrow", "b.arrow", *causes):
        session.register("t", tmp_path)


def test_shards_of_the_same_columns_from_different_writers(session, tmp_path):
    write(numbered([0, 1]), tmp_path / "a.parquet")
    pl.from_arrow(numbered([2, 3])).write_parquet(tmp_path / "b.parquet")
    duckdb.from_arrow(numbered([4, 5])).write_parquet(str(tmp_path / "c.parquet"))
    session.register("t", tmp_path)
    assert_numbered(session.table("t"), range(6))


@pytest.mark.parametrize(
    ("name", "cause"),
    [("absent", "no such file"), ("*.arrow", "no such file"), ("", "no Parquet, Arrow, Zarr")],
)
def test_nothing_to_read(session, tmp_path, name, cause):
    with refused(tmp_path / name, cause):
        session.register("t", tmp_path / name)


def test_a_missing_shard(session, shards):
    (shards / "data-00002-of-00004.arrow").unlink()
    with refused("data-00002-of-00004.arrow", "no such file"):
        session.register("t", shards)


@pytest.mark.parametrize(
    ("state", "cause"),
    [
        ("{", "EOF"),
        ('{"_data_files": []}', "lists no shards"),
        ('{"_data_files": [{"filename": "../other.arrow"}]}', "outside its folder"),
    ],
)
def test_a_bad_state_json(session, tmp_path, state, cause):
    (tmp_path / "state.json").write_text(state)
    with refused(tmp_path, cause):
        session.register("t", tmp_path)


@pytest.mark.parametrize("content", [b"", b"id,x\n1,2\n", bytes(range(256))], ids=["empty", "csv", "binary"])
def test_a_file_of_another_kind(session, tmp_path, content):
    (tmp_path / "t.arrow").write_bytes(content)
    with refused("t.arrow", "not in the Arrow IPC format"):
        session.register("t", tmp_path / "t.arrow")


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("part", [0.01, 0.5, 0.98])
def test_a_truncated_file(session, tmp_path, suffix, part):
    path = write(numbered(range(100)), tmp_path / f"t.{suffix}")
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * part)])
    with refused(path.name, "Corrupt footer" if suffix == "parquet" else "cut short"):
        column(session, f"SELECT * FROM read_tensors('{path}')")


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("query", ["SELECT x FROM t", "SELECT tensor_sum_agg(x, [0, 1]) FROM t"])
def test_a_bad_row_in_a_later_shard(session, tmp_path, suffix, query):
    write(pa.table({"id": range(5), "x": [[[1, 2]]] * 5}), tmp_path / f"a.{suffix}")
    rows = [[[1, 2], [3]] if row == 7 else [[1, 2]] for row in range(9)]
    write(pa.table({"id": range(5, 14), "x": rows}), tmp_path / f"b.{suffix}", rows=3)
    session.register("t", tmp_path)
    with refused(f"b.{suffix}", "column 'x', row 7", "not rectangular"):
        column(session, query)
    assert column(session, "SELECT id FROM t").to_pylist() == list(range(14))
    assert len(column(session, "SELECT x FROM t LIMIT 5")) == 5


def test_fixed_shapes_come_out_as_pyarrows_own_type(session, rng):
    values = random_array(rng, "float32", (4, 2, 3))
    session.register("t", pa.table({"x": pa.FixedShapeTensorArray.from_numpy_ndarray(values)}))
    found = column(session, "SELECT tensor(x, ['y', 'x']) FROM t").combine_chunks()
    assert found.type == pa.fixed_shape_tensor(pa.float32(), [2, 3], dim_names=["y", "x"])
    assert_same(found.to_numpy_ndarray(), values)


@pytest.mark.parametrize("order", [[0, 2, 1], [2, 0, 1], [1, 2, 0]])
def test_a_permuted_result_is_read_rightly_by_pyarrow_itself(session, rng, order):
    values = random_array(rng, "int16", (2, 3, 4, 5))
    session.register("t", pa.table({"x": fixed_column(list(values), "int16", [3, 4, 5])}))
    found = column(session, f"SELECT tensor_permute(x, {order}) FROM t").combine_chunks()
    assert_same(found.to_numpy_ndarray(), np.stack([row.transpose(order) for row in values]))


def test_per_row_shapes_come_out_as_the_variable_type(session):
    session.register("t", pa.table({"x": variable_column(numbered_rows(range(3)), "int32", [None, 2])}))
    found = column(session, "SELECT tensor(x, ['pos', 'd']) FROM t")
    assert found.type == variable_column([], "int32", [None, 2], ["pos", "d"]).type
    assert_rows(found, numbered_rows(range(3)))


@pytest.mark.parametrize("suffix", [*SUFFIXES, None])
@pytest.mark.parametrize("size", [3, None])
@pytest.mark.parametrize("nested", [False, True])
def test_labels_survive_pyarrow(session, tmp_path, rng, suffix, size, nested):
    rows = [random_array(rng, "float32", (size or count, 2)) for count in (1, 4)]
    array = fixed_column(rows, "float32", [3, 2]) if size else variable_column(rows, "float32", [None, 2])
    session.register("t", pa.table({"x": array}))
    labelled = "tensor_swap(tensor_label(tensor(x, ['pos', 'wind']), 'wind', ['u', 'v']), 0, 1)"
    table = session.sql(
        f"SELECT {'{inner: ' + labelled + '}' if nested else labelled} AS x FROM t"
    ).to_arrow()
    session.register("again", write(table, tmp_path / f"t.{suffix}") if suffix else table)
    x = "x['inner']" if nested else "x"
    found = session.sql(
        f"SELECT {x} AS x, tensor_type({x}) AS kind, tensor_select({x}, 'wind', 'v') AS v FROM again"
    ).to_arrow()
    assert set(found["kind"].to_pylist()) == {f"float32[wind={{u, v}}, pos={size or '?'}]"}
    assert dim_names(found["x"].type) == ["wind", "pos"]
    assert_rows(found["x"], [row.T for row in rows])
    assert_rows(found["v"], [row[:, 1] for row in rows])

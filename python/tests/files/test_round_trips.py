"""What COPY writes is read back by tensql, and by the library that each format belongs to."""

import json
from typing import NamedTuple

import datasets
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import safetensors.numpy
from support import (
    DATA,
    DTYPES,
    assert_rows,
    assert_same,
    column,
    dim_names,
    fixed_column,
    random_array,
    records,
    refused,
    to_rows,
    variable_column,
)

ARROW = ["parquet", "arrow", "arrows"]
LOSSLESS = [*ARROW, "datasets"]
ARRAYS = ["npy", "npz", "safetensors"]
FORMATS = [*LOSSLESS, *ARRAYS, "jsonl"]


class Shape(NamedTuple):
    """Sizes as they are stored in the source, with None for a per-row size."""

    sizes: tuple
    permutation: tuple | None = None

    @property
    def axes(self):
        return self.permutation or range(len(self.sizes))

    @property
    def logical(self):
        return [self.sizes[axis] for axis in self.axes]

    def __str__(self):
        return str(list(self.sizes)).replace("None", "?") + (" permuted" if self.permutation else "")


FIXED_SHAPES = [
    *map(Shape, [(), (1,), (3,), (2, 3), (2, 1, 2, 1, 2, 3), (0,), (2, 0), (0, 3)]),
    Shape((2, 3, 4), (1, 2, 0)),
]
VARIABLE_SHAPES = [
    *map(Shape, [(None,), (None, 3), (2, None), (2, 3, None), (None, 0), (None, None), (None, 2, None)]),
    Shape((2, 1, None, 1, 2, 3)),
    Shape((None, 3, 4), (1, 2, 0)),
]


def copy(session, query, path, options=""):
    """Writes in the format that the suffix names, and gives the number of rows."""
    stored = "STORED AS DATASETS" if path.suffix == ".datasets" else ""
    [answer] = records(session, f"COPY ({query}) TO '{path}' {stored} {options and f'OPTIONS ({options})'}")
    return answer["count"]


def stored_table(path):
    if path.suffix == ".parquet":
        return pq.read_table(path)
    return (pa.ipc.open_file if path.suffix == ".arrow" else pa.ipc.open_stream)(path).read_all()


def stored_arrays(path):
    if path.suffix == ".npy":
        return {"data": np.load(path)}
    if path.suffix == ".safetensors":
        return safetensors.numpy.load_file(path)
    with np.load(path) as archive:
        return dict(archive)


def stored_lines(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def lists(rows):
    return [None if row is None else row.tolist() for row in rows]


def assert_identical(found, expected):
    """Unlike `==`, the text tells 1 from 1.0 and True, and -0.0 from 0.0, and lets NaN equal itself."""
    assert repr(found) == repr(expected)


def check_polars(path, rows, sizes):
    read = {".parquet": pl.read_parquet, ".arrow": pl.read_ipc, ".arrows": pl.read_ipc_stream}[path.suffix]
    series = read(path)["data"]

    def storage(row):
        flat = row.ravel().tolist()
        # A fixed shape with no elements is stored like a variable one.
        if None in sizes or 0 in sizes:
            return {"data": flat, "shape": list(row.shape)}
        return flat if sizes else flat[0]

    found = (series.ext.storage() if sizes else series).to_list()
    assert_identical(found, [None if row is None else storage(row) for row in rows])


def check_datasets(path, rows, sizes):
    dataset = datasets.load_from_disk(path)
    assert len(dataset) == len(rows)
    if sizes.count(None) == 1:
        rows = [None if row is None else row.swapaxes(0, sizes.index(None)) for row in rows]
        sizes = [None, *(sizes[0] if size is None else size for size in sizes[1:])]
    if 2 <= len(sizes) <= 5 and sizes.count(None) <= 1:
        assert list(dataset.features["data"].shape) == sizes
    # The formatters of datasets turn a null ArrayND into NaN, so nulls are looked up in its table.
    assert dataset.data["data"].is_null().to_pylist() == [row is None for row in rows]
    for index, row in enumerate(rows):
        if row is not None:
            assert_identical(dataset[index]["data"], row.tolist())


def check_libraries(path, rows, dtype, sizes):
    format = path.suffix[1:]
    if format in ARROW:
        assert_rows(stored_table(path)["data"], rows)
        check_polars(path, rows, sizes)
    elif format in ARRAYS:
        assert_same(stored_arrays(path)["data"], np.array(rows, dtype).reshape(len(rows), *sizes))
    elif format == "datasets":
        check_datasets(path, rows, sizes)
    else:
        assert_identical(stored_lines(path), [{"data": row} for row in lists(rows)])


def round_trip(session, path, stored_rows, dtype, shape):
    """Copies a column whose dimensions are called a, b, c and so on, and reads it in every way."""
    format, names = path.suffix[1:], list("abcdef"[: len(shape.sizes)])
    if names:
        build = variable_column if None in shape.sizes else fixed_column
        source = build(stored_rows, dtype, shape.sizes, names, shape.permutation)
    else:
        source = pa.array([None if row is None else row[()] for row in stored_rows], dtype)
    session.register("t", pa.table({"data": source}))
    rows = [None if row is None else row.transpose(shape.axes) for row in stored_rows]
    assert copy(session, "SELECT * FROM t", path) == len(rows)

    check_libraries(path, rows, dtype, shape.logical)
    if format == "jsonl":
        if any(row is not None and row.size for row in rows):
            assert_identical(lists(to_rows(column(session, f"SELECT data FROM '{path}'"))), lists(rows))
        return
    found = column(session, f"SELECT data FROM '{path}'")
    assert_rows(found, rows)
    assert_identical(lists(to_rows(found)), lists(rows))
    if names:
        names = None if format == "npy" else [names[axis] for axis in shape.axes]
        assert dim_names(found.type) == names
        sizes = ["?" if size is None else size for size in shape.logical]
        dims = [f"{name}={size}" for name, size in zip(names, sizes, strict=True)] if names else sizes
        types = column(session, f"SELECT tensor_type(data) FROM '{path}' WHERE data IS NOT NULL")
        assert set(types.to_pylist()) == ({f"{dtype}[{', '.join(map(str, dims))}]"} if rows else set())


def extremes(dtype):
    if dtype == "bool":
        return np.array([True, False, False, True, True, False])
    if np.dtype(dtype).kind == "f":
        limits = np.finfo(dtype)
        return np.array([limits.max, limits.smallest_subnormal, 0.1, -0.0, np.nan, -np.inf], dtype)
    limits = np.iinfo(dtype)
    return np.array([limits.min, limits.max, 0, 1, limits.max - 1, limits.min + 1], dtype)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype(session, tmp_path, rng, dtype, format):
    path, edge = tmp_path / f"out.{format}", extremes(dtype).reshape(2, 3)
    null = [] if format in ARRAYS else [None]
    round_trip(session, path, [*map(np.array, edge.ravel()), *null], dtype, Shape(()))
    round_trip(session, path, [edge, *null, random_array(rng, dtype, (2, 3))], dtype, Shape((2, 3)))
    if format not in ARRAYS:
        round_trip(session, path, [edge, None, edge[:, :1], edge[:, :0]], dtype, Shape((2, None)))


SHAPES_BY_FORMAT = [
    pytest.param(shape, format, id=f"{shape}-{format}")
    for format in FORMATS
    for shape in FIXED_SHAPES + ([] if format in ARRAYS else VARIABLE_SHAPES)
]


@pytest.mark.parametrize(("shape", "format"), SHAPES_BY_FORMAT)
def test_every_kind_of_shape(session, tmp_path, rng, shape, format):
    rows = [
        random_array(rng, "float32", [length if size is None else size for size in shape.sizes])
        for length in (2, 0, 5, 1)
    ]
    if format not in ARRAYS:
        rows = [None, *rows[:2], None, *rows[2:]]
    round_trip(session, tmp_path / f"out.{format}", rows, "float32", shape)


@pytest.mark.parametrize("format", FORMATS)
def test_no_rows(session, tmp_path, format):
    for sizes in [(), (2, 3)] if format in ARRAYS else [(), (2, 3), (2, None)]:
        round_trip(session, tmp_path / f"out.{format}", [], "int16", Shape(sizes))


@pytest.mark.parametrize("format", [*LOSSLESS, "npz", "safetensors"])
def test_labels_and_the_pad_value(session, tmp_path, format):
    path, labels = tmp_path / f"out.{format}", ["u", "no", "1", 'é: "#']
    settings = {"dims": ["null", "c"], "labels": {"c": labels}, "pad_value": float("-inf")}
    session.register("t", {"id": [7], "x": np.float32([[[1, 2, 3, 4]]])}, {"x": settings})
    copy(session, "SELECT * FROM t", path)
    table = session.sql(
        f"SELECT id, tensor_type(x) AS t, tensor_pad(x, [2, 4]) AS x FROM '{path}'"
    ).to_arrow()
    assert table["id"].to_pylist() == [7]
    assert table["t"].to_pylist() == ['float32[null=1, c={u, no, 1, "é: ""#"}]']
    assert_rows(table["x"], [np.float32([[1, 2, 3, 4], [-np.inf] * 4])])


NESTED = [
    {
        "text": 'a "b"\n',
        "words": ["é", None],
        "plain": [[1], [2, 3]],
        "s": {"n": 1, "inner": {"x": [[1.5, 2.0], [3.0, 4.0]]}},
        "effect": {"hook.0": {"latents": [9, 4], "per_latent": [[0.5, 1.0], [2.0, 3.0]]}},
    },
    {"text": None, "words": None, "plain": None, "s": None, "effect": None},
    {
        "text": "",
        "words": [],
        "plain": [],
        "s": {"n": None, "inner": {"x": [[5.0, 6.0]]}},
        "effect": {"hook.0": {"latents": [], "per_latent": []}},
    },
]
NESTED_SETTINGS = {
    "plain": {"non_tensor": True},
    "x": {"dims": ["pos", "d"]},
    "effect": {"per_latent": True, "dims": ["prompt"]},
}


@pytest.mark.parametrize("format", LOSSLESS)
def test_structs_maps_and_text(session, tmp_path, format):
    path = tmp_path / f"out.{format}"
    session.register("t", pa.Table.from_pylist(NESTED), NESTED_SETTINGS)
    copy(session, "SELECT * FROM t", path)
    table = session.sql(
        f"""SELECT text, words, s, s['inner']['x'] AS x, effect['hook.0'][4] AS latent
        FROM '{path}'"""
    ).to_arrow()
    for name in ("text", "words"):
        assert table[name].to_pylist() == [row[name] for row in NESTED]
    assert [row and row["n"] for row in table["s"].to_pylist()] == [1, None, None]
    assert_rows(table["x"], [np.array([[1.5, 2], [3, 4]]), None, np.array([[5.0, 6]])])
    assert_rows(table["latent"], [np.array([2.0, 3]), None, None])
    assert (dim_names(table["x"].type), dim_names(table["latent"].type)) == (["pos", "d"], ["prompt"])

    if format == "datasets":
        assert datasets.load_from_disk(path).to_list() == NESTED
    else:
        [first, *_] = stored_table(path).to_pylist()
        assert first["s"] == {"n": 1, "inner": {"x": {"data": [1.5, 2, 3, 4], "shape": [2, 2]}}}
        assert dict(first["effect"]["hook.0"])[4] == {"data": [2, 3], "shape": [2]}


@pytest.mark.parametrize("format", LOSSLESS)
def test_plain_lists_stay_plain(session, tmp_path, format):
    path = tmp_path / f"out.{format}"
    session.register("t", pa.Table.from_pylist(NESTED), NESTED_SETTINGS)
    copy(session, "SELECT plain FROM t", path)
    # Only a datasets folder has a col_cfg of its own.
    settings = "NULL" if format == "datasets" else "'plain: {non_tensor: true}'"
    found = column(session, f"SELECT plain FROM read_tensors('{path}', {settings})")
    assert found.to_pylist() == [row["plain"] for row in NESTED]


def test_structs_and_plain_lists_as_json_lines(session, tmp_path):
    path = tmp_path / "out.jsonl"
    session.register("t", pa.Table.from_pylist(NESTED), {"plain": {"non_tensor": True}})
    copy(session, "SELECT * FROM t", path)
    assert_identical(stored_lines(path), NESTED)


@pytest.mark.parametrize("format", ["npz", "safetensors"])
def test_several_arrays_over_many_batches(session, tmp_path, rng, format):
    path, count = tmp_path / f"out.{format}", 20_001
    arrays = {
        "flag": random_array(rng, "bool", (count, 3)),
        "a.b/é": random_array(rng, "float64", (count, 2, 2)),
        "id": np.arange(count, dtype="int32"),
    }
    session.register("t", arrays)
    copy(session, "SELECT * FROM t", path)
    for found in (stored_arrays(path), session.sql(f"SELECT * FROM '{path}'").to_numpy()):
        assert set(found) == set(arrays)
        for name, array in arrays.items():
            assert_same(found[name], array)


@pytest.mark.parametrize(
    ("format", "query", "words"),
    [
        *((format, "SELECT x AS odd FROM t", ["odd", "tensor_pad"]) for format in ARRAYS),
        *((format, "SELECT 'a' AS odd", ["odd"]) for format in ARRAYS),
        *((format, "SELECT {a: 1} AS odd", ["odd"]) for format in ARRAYS),
        *((format, "SELECT tensor_pad(x, [2, 2]) AS odd FROM t", ["odd", "null"]) for format in ARRAYS),
        ("npy", "SELECT 1 AS one, 2 AS other", ["one column"]),
        ("npz", 'SELECT 1 AS a, 2 AS "a.npy"', ["a.npy"]),
        ("jsonl", "SELECT DATE '2020-01-01' AS odd", ["odd"]),
        ("datasets", "SELECT x AS odd FROM t", ["odd", "row 2", "[0, 2]"]),
        *((format, "SELECT * FROM (SELECT 1 AS odd) a, (SELECT 2 AS odd) b", ["odd"]) for format in FORMATS),
    ],
)
def test_what_a_format_cannot_hold(session, tmp_path, format, query, words):
    rows = [np.ones((1, 2), "int8"), None, np.ones((0, 2), "int8")]
    session.register("t", pa.table({"x": variable_column(rows, "int8", (None, None))}))
    with refused(*words):
        copy(session, query, tmp_path / f"out.{format}")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("format", ARRAYS)
def test_a_column_is_refused_before_any_row_is_computed(session, tmp_path, format):
    session.register("t", {"x": [np.ones((1, 1)), np.ones((2, 2))], "beyond": [9, 9]})
    with refused("odd", "tensor_pad"):
        copy(session, "SELECT tensor_select(x, 0, beyond) AS odd FROM t", tmp_path / f"out.{format}")


def test_too_many_labels_for_a_zip_comment(session, tmp_path):
    labels = [f"label-{number}" for number in range(8000)]
    session.register("t", {"x": np.zeros((1, 8000))}, {"x": {"labels": {0: labels}}})
    with refused("labels"):
        copy(session, "SELECT * FROM t", tmp_path / "out.npz")
    assert not list(tmp_path.iterdir())


@pytest.fixture
def wide(session, rng):
    """The table `t`: 4 MiB in 256 rows, which compress well."""
    array = random_array(rng, "float32", (256, 64, 64))
    session.register("t", {"x": array})
    return array


def test_row_groups_are_sized_by_bytes(session, tmp_path, wide):
    path = tmp_path / "out.parquet"
    copy(session, "SELECT * FROM t", path, "row_group_bytes '512KB'")
    metadata = pq.read_metadata(path)
    counts = [metadata.row_group(index).num_rows for index in range(metadata.num_row_groups)]
    assert all(16 <= count <= 64 for count in counts[:-1]) and counts[-1] <= 64
    assert_rows(stored_table(path)["x"], wide)

    copy(session, "SELECT * FROM t", path)
    assert pq.read_metadata(path).num_row_groups == 1


def test_shards_are_sized_by_bytes(session, tmp_path, wide):
    path = tmp_path / "out.datasets"
    copy(session, "SELECT * FROM t", path, "shard_bytes '1MB'")
    assert 3 <= len(list(path.glob("*.arrow"))) <= 6
    assert_same(datasets.load_from_disk(path).with_format("numpy")["x"][:], wide)
    assert_rows(column(session, f"SELECT x FROM '{path}'"), wide)


@pytest.mark.parametrize(
    ("option", "codec"),
    [("", "ZSTD"), ("snappy", "SNAPPY"), ("uncompressed", "UNCOMPRESSED"), ("zstd(3)", "ZSTD")],
)
def test_parquet_compression(session, tmp_path, option, codec):
    path = tmp_path / "out.parquet"
    copy(session, "SELECT tensor([1, 2]) AS x", path, option and f"compression '{option}'")
    assert pq.read_metadata(path).row_group(0).column(0).compression == codec
    assert_rows(stored_table(path)["x"], [np.array([1, 2])])


@pytest.mark.parametrize("format", ["arrow", "arrows"])
@pytest.mark.parametrize(("option", "magic"), [("", None), ("lz4", "04224d18"), ("zstd", "28b52ffd")])
def test_ipc_compression(session, tmp_path, wide, format, option, magic):
    path = tmp_path / f"out.{format}"
    copy(session, "SELECT * FROM t", path, option and f"compression '{option}'")
    assert (path.stat().st_size < wide.nbytes) == bool(option)
    assert (bytes.fromhex(magic) if magic else wide[0].tobytes()) in path.read_bytes()
    assert_rows(stored_table(path)["x"], wide)
    assert_rows(column(session, f"SELECT x FROM '{path}'"), wide)


@pytest.mark.parametrize(
    ("format", "options", "word"),
    [
        ("parquet", "compresion 'zstd'", "compresion"),
        ("parquet", "compression 'rar'", "rar"),
        ("parquet", "row_group_bytes 'many'", "many"),
        ("arrow", "compression 'snappy'", "snappy"),
        ("npy", "shard_bytes '1MB'", "shard_bytes"),
        ("datasets", "row_group_bytes '1MB'", "row_group_bytes"),
    ],
)
def test_bad_options(session, tmp_path, format, options, word):
    with refused(word):
        copy(session, "SELECT tensor_pad([1], [2]) AS x", tmp_path / f"out.{format}", options)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "stored", "start"),
    [
        ("out.feather", "", b"ARROW1"),
        ("out.ipc", "", b"ARROW1"),
        ("out.ndjson", "", b'{"x"'),
        ("new/folders/out.bin", "STORED AS NPY", b"\x93NUMPY"),
        ("out.arrow", "STORED AS PARQUET", b"PAR1"),
    ],
)
def test_the_format_is_as_named_or_else_by_extension(session, tmp_path, name, stored, start):
    session.sql(f"COPY (SELECT tensor_pad([1], [2]) AS x) TO '{tmp_path / name}' {stored}")
    assert (tmp_path / name).read_bytes().startswith(start)


def test_a_real_store_copied_as_datasets(session, tmp_path):
    source, path = DATA / "gpt2", tmp_path / "out.datasets"
    assert copy(session, f"SELECT * FROM '{source}'", path) == 14
    assert datasets.load_from_disk(path).to_dict() == datasets.load_from_disk(source).to_dict()
    before, after = (session.sql(f"SELECT * FROM '{store}'").to_arrow() for store in (source, path))
    assert after.equals(before)
    assert [field.metadata for field in after.schema] == [field.metadata for field in before.schema]

"""Sparse and bfloat16 columns keep their values wherever they go, and their encoding where they can."""

import json
import pickle

import datasets
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import safetensors.torch
import tensql
import torch
import xarray as xr
from clusters import Cluster
from encoded import assert_alike, elements, mostly_zeros, result, rows_of, type_of
from support import collated, refused

ROWS = 12
ENCODINGS = {
    "sparse float32": {"sparse": True},
    "bfloat16": {"dtype": "bfloat16"},
    "sparse bfloat16": {"sparse": True, "dtype": "bfloat16"},
}


class Given:
    """The table `t`: `x` has one shape, and `r` has nulls and a shape for each row."""

    def __init__(self, session, rng, encoding):
        self.session, self.encoding = session, encoding
        self.x = mostly_zeros(rng, "float32", (ROWS, 3, 5))
        self.r = [mostly_zeros(rng, "float32", (row % 4, 5), specials=True) for row in range(ROWS)]
        self.x[1], self.r[2], self.r[7] = 0, None, None
        self.columns = {"id": np.arange(ROWS), "x": self.x, "r": self.r}
        self.settings = {name: {"dims": ["pos", "latent"]} | ENCODINGS[encoding] for name in "xr"}
        self.torch_dtype = torch.bfloat16 if "bfloat16" in encoding else torch.float32
        session.register("t", self.columns, self.settings)

    def assert_kept(self, source, ids=range(ROWS)):
        for name, rows, size in ("x", self.x, 3), ("r", self.r, "?"):
            assert type_of(self.session, name, source) == f"{self.encoding}[pos={size}, latent=5]"
            found = result(self.session, f"SELECT {name} FROM {source} ORDER BY id")
            assert_alike(found, [None if row is None else rows[row] for row in ids], note=name)


@pytest.fixture(params=ENCODINGS)
def given(request, session, rng):
    return Given(session, rng, request.param)


@pytest.mark.parametrize("format", ["parquet", "arrow", "arrows"])
def test_formats_that_keep_both(session, given, tmp_path, format):
    session.sql(f"COPY t TO '{tmp_path}/t.{format}' STORED AS {format}")
    session.register("back", tmp_path / f"t.{format}")
    given.assert_kept("back")
    assert_alike(result(session, "SELECT tensor_select(r, 1, 3) FROM back WHERE id = 5"), [given.r[5][:, 3]])
    assert_alike(session.table("back")[[9, 3]]["x"][0], given.x[9])


@pytest.mark.parametrize("format", ["parquet", "arrow"])
def test_what_pyarrow_finds_in_a_file(session, given, tmp_path, format):
    path = tmp_path / f"t.{format}"
    session.sql(f"COPY t TO '{path}'")
    table = pq.read_table(path) if format == "parquet" else pa.ipc.open_file(path).read_all()
    if "sparse" in given.encoding:
        assert table.field("x").type.names == ["shape", "indices", "values"]
        assert_alike(rows_of(table, "r"), given.r)
        kind = table.field("x").type.field("values").type.value_type
    else:
        values = table["x"].combine_chunks().storage.values
        assert_alike(elements(values), given.x.ravel())
        kind = values.type
    assert kind == (pa.binary(2) if "bfloat16" in given.encoding else pa.float32())


def test_csv_holds_neither(session, given, tmp_path):
    with refused("CSV cannot hold column 'x'"):
        session.sql(f"COPY t TO '{tmp_path}/t.csv'")


def test_safetensors_keeps_bfloat16(session, given, tmp_path):
    session.sql(f"COPY (SELECT id, x FROM t) TO '{tmp_path}/t.safetensors'")
    expected = torch.from_numpy(given.x).to(given.torch_dtype)
    torch.testing.assert_close(safetensors.torch.load_file(tmp_path / "t.safetensors")["x"], expected)
    session.register("back", tmp_path / "t.safetensors")
    assert type_of(session, "x", "back") == f"{given.encoding.removeprefix('sparse ')}[pos=3, latent=5]"
    torch.testing.assert_close(session.table("back").to_torch("x"), expected)
    assert_alike(result(session, "SELECT tensor_select(x, 'pos', 2) FROM back"), list(given.x[:, 2]))


READERS = {
    "npy": np.load,
    "npz": lambda path: np.load(path)["x"],
    "jsonl": lambda path: np.float32([json.loads(line)["x"] for line in path.read_text().splitlines()]),
    "datasets": lambda path: datasets.load_from_disk(path).with_format("numpy")[:]["x"],
    "zarr": lambda path: xr.open_zarr(path, consolidated=False).x.values,
    "nc": lambda path: xr.load_dataset(path).x.values,
}


@pytest.mark.parametrize("format", READERS)
def test_other_formats_get_dense_float32(session, given, tmp_path, format):
    path = tmp_path / f"t.{format}"
    session.sql(f"COPY (SELECT x FROM t ORDER BY id) TO '{path}' STORED AS {format}")
    assert_alike(READERS[format](path), given.x)


def test_partitioned_folders(session, given, tmp_path):
    query = "SELECT *, id % 3 AS part FROM t"
    session.sql(f"COPY ({query}) TO '{tmp_path}/t/' STORED AS parquet PARTITIONED BY (part)")
    session.register("back", tmp_path / "t")
    given.assert_kept("back")


@pytest.mark.parametrize("format", ["parquet", "arrow", "datasets"])
def test_writer_and_insert(session, given, tmp_path, format):
    def part(rows):
        return {name: column[rows] for name, column in given.columns.items()}

    with tensql.writer(tmp_path / "t", given.settings, format=format) as writer:
        writer.write(part(slice(0, 4)))
        writer.write(part(slice(4, 6)))
    with tensql.writer(tmp_path / "t", given.settings, format=format, append=True) as writer:
        writer.write(part(slice(6, 8)))
    session.register("back", tmp_path / "t")
    session.sql("INSERT INTO back SELECT * FROM t WHERE id IN (8, 9)")
    session.sql("INSERT INTO back SELECT id, tensor_dense(x), tensor_dense(r) FROM t WHERE id > 9")
    given.encoding = "float32" if format == "datasets" else given.encoding
    given.assert_kept("back")


def test_insert_into_dense_float32_files(session, given, tmp_path):
    dense = "SELECT id, tensor_dense(x) * 1 AS x FROM t WHERE id < 5"
    session.sql(f"COPY ({dense}) TO '{tmp_path}/t/' STORED AS parquet")
    session.register("back", tmp_path / "t")
    session.sql("INSERT INTO back SELECT id, x FROM t WHERE id >= 5")
    assert type_of(session, "x", "back") == "float32[pos=3, latent=5]"
    assert_alike(result(session, "SELECT x FROM back ORDER BY id"), list(given.x))


def test_insert_into_zarr(session, given, tmp_path):
    session.sql(f"COPY (SELECT id, x FROM t WHERE id < 5) TO '{tmp_path}/t.zarr' OPTIONS (along 'id')")
    session.register("back", tmp_path / "t.zarr")
    session.sql("INSERT INTO back SELECT id, x FROM t WHERE id >= 5 ORDER BY id")
    assert_alike(READERS["zarr"](tmp_path / "t.zarr"), given.x)


def test_col_cfg_changes_the_encoding_of_a_file(session, given, tmp_path):
    session.sql(f"COPY t TO '{tmp_path}/t.parquet'")
    for encoding in [*ENCODINGS, "float32"]:
        own = {"sparse": "sparse" in encoding, "dtype": encoding.removeprefix("sparse ")}
        session.register("back", tmp_path / "t.parquet", {"x": own, "r": own})
        given.encoding = encoding
        given.assert_kept("back")


def test_tables_in_memory_and_views(session, given):
    session.sql("CREATE TABLE kept AS SELECT * FROM t WHERE id < 5")
    session.sql("INSERT INTO kept SELECT * FROM t WHERE id IN (5, 6, 7)")
    session.sql("INSERT INTO kept SELECT id, tensor_dense(x), tensor_dense(r) FROM t WHERE id > 7")
    given.assert_kept("kept")
    session.sql("CREATE VIEW seen AS SELECT * FROM kept")
    given.assert_kept("seen")


def test_a_frame_as_a_source(session, given, tmp_path):
    session.register("again", session.table("t"))
    given.assert_kept("again")
    with tensql.writer(tmp_path / "t") as writer:
        writer.write(session.table("t"))
    session.register("back", tmp_path / "t")
    given.assert_kept("back")


def test_a_frame_is_shown_with_its_type(session, given):
    shown = repr(session.sql("SELECT x FROM t")).splitlines()
    assert shown[2] == f"{given.encoding}[pos=3, latent=5]"
    assert "float" not in shown[4]


RELATIONS = {
    "SELECT * FROM t WHERE id % 3 = 1": range(1, ROWS, 3),
    "SELECT * FROM t ORDER BY id DESC LIMIT 5 OFFSET 1": range(6, 11),
    "SELECT -id AS id, x, r FROM t ORDER BY id": range(ROWS - 1, -1, -1),
    "SELECT a.id, b.x, b.r FROM t a JOIN t b ON a.id / 2 = b.id": np.arange(ROWS) // 2,
    "SELECT a.id, b.x, b.r FROM t a LEFT JOIN t b ON a.id = b.id + 3": [None] * 3 + list(range(ROWS - 3)),
    "SELECT a.id, b.x, b.r FROM t a CROSS JOIN (SELECT * FROM t WHERE id = 3) b": [3] * ROWS,
    "SELECT * FROM t WHERE id > 4 UNION ALL SELECT * FROM t WHERE id <= 4": range(ROWS),
    "SELECT * FROM t UNION SELECT * FROM t": range(ROWS),
    "SELECT id, first_value(x) AS x, first_value(r) AS r FROM t GROUP BY id": range(ROWS),
    "SELECT id, unnest([x]) AS x, unnest([r]) AS r FROM t": range(ROWS),
    "SELECT id, (SELECT x FROM t WHERE id = 5) AS x, (SELECT r FROM t WHERE id = 5) AS r FROM t": [5] * ROWS,
    "SELECT id, CASE WHEN id > 2 THEN x END AS x, CASE WHEN id > 2 THEN r END AS r FROM t": [
        *[None] * 3,
        *range(3, ROWS),
    ],
}


@pytest.mark.parametrize("query", RELATIONS)
def test_relations(given, query):
    given.assert_kept(f"({query})", RELATIONS[query])


def test_a_union_with_dense_float32(session, given):
    both = "SELECT id, x FROM t WHERE id < 5 UNION ALL SELECT id, tensor_dense(x) * 1 FROM t WHERE id >= 5"
    assert_alike(result(session, f"SELECT x FROM ({both}) ORDER BY id"), list(given.x))


def test_equal_tensors_are_one_group(session, given):
    both = "SELECT x FROM t UNION ALL SELECT tensor_flip(tensor_flip(x, 'pos'), 'pos') FROM t"
    assert result(session, f"SELECT count(*) FROM ({both}) GROUP BY x") == [2] * ROWS


def test_unbatch(session, given):
    source = "unbatch((SELECT id, r FROM t WHERE r IS NOT NULL), 'pos')"
    found = result(session, f"SELECT r FROM {source} ORDER BY id, pos_index")
    assert_alike(found, [line for row in given.r if row is not None for line in row])
    assert type_of(session, "r", source) == f"{given.encoding}[latent=5]"
    found = result(
        session, "SELECT x FROM unbatch((SELECT id, x FROM t), 'latent') ORDER BY id, latent_index"
    )
    assert_alike(found, list(given.x.transpose(0, 2, 1).reshape(-1, 3)))


def test_numpy_arrow_xarray_and_rows_get_float32(session, given):
    frame = session.table("t")
    assert_alike(frame.to_numpy("x"), given.x)
    assert_alike(rows_of(frame.to_arrow(), "r"), given.r)
    assert_alike(rows_of(pa.table(frame), "x"), list(given.x))
    assert_alike(session.sql("SELECT x FROM t").to_xarray("x").values, given.x)
    assert_alike([row["r"] for row in frame], given.r)
    assert_alike([frame[row]["r"] for row in range(ROWS)], given.r)
    assert_alike(pickle.loads(pickle.dumps(frame)).to_numpy("x"), given.x)


def test_torch_gets_the_dtype(session, given):
    frame, expected = session.table("t"), torch.from_numpy(given.x).to(given.torch_dtype)
    torch.testing.assert_close(frame.to_torch("x"), expected, rtol=0, atol=0)
    torch.testing.assert_close(frame.with_format("torch")[3]["x"], expected[3], rtol=0, atol=0)


def test_inside_a_struct(session, given, tmp_path):
    session.sql(f"COPY (SELECT id, {{x: x, r: r}} AS acts FROM t) TO '{tmp_path}/t.parquet'")
    session.register("back", tmp_path / "t.parquet")
    given.assert_kept("(SELECT id, acts['x'] AS x, acts['r'] AS r FROM back)")
    assert_alike(session.table("back")[5]["acts"], {"x": given.x[5], "r": given.r[5]})


@pytest.mark.parametrize("format", ["numpy", "torch"])
@pytest.mark.parametrize("shuffle", [False, True])
def test_batches_are_dense(session, given, format, shuffle):
    seen, frame = [], session.sql("SELECT * FROM t WHERE r IS NOT NULL")
    for batch in frame.batches(4, format=format, shuffle=shuffle, seed=1, pad_value=-1):
        ids = batch["id"].tolist()
        if format == "torch":
            assert batch["x"].dtype == batch["r"].dtype == given.torch_dtype
            batch = {name: values.float().numpy() for name, values in batch.items()}
        assert_alike(batch["x"], given.x[ids])
        assert_alike(batch["r"], collated([given.r[row] for row in ids], -1))
        seen += ids
    assert sorted(seen) == [row for row in range(ROWS) if given.r[row] is not None]


def test_a_parameter(session, given):
    weights = torch.arange(5.0).to(given.torch_dtype)
    weights = weights.to_sparse() if "sparse" in given.encoding else weights
    frame = session.sql("SELECT tensor_dot(x, tensor($w, ['latent'])) AS y FROM t", {"w": weights})
    assert_alike(frame.to_numpy("y"), given.x @ np.arange(5, dtype="float32"))


def test_polars(session, given, tmp_path):
    session.sql(f"COPY t TO '{tmp_path}/t.parquet'")
    x, r = tensql.col("x"), tensql.col("r")
    for frame in session.table("t").to_polars(), tensql.scan_polars(tmp_path / "t.parquet").collect():
        kind = frame.select(x.tensor.type())["x"][0]
        assert kind == f"{given.encoding.replace('bfloat16', 'float32')}[pos=3, latent=5]"
        table = tensql.to_arrow(frame.reverse().select(r, y=(x * 2).tensor.sum("pos"), z=x.tensor.relu()))
        assert_alike(rows_of(table, "r"), given.r[::-1])
        assert_alike(rows_of(table, "y"), list(2 * given.x[::-1].sum(1)))
        assert_alike(rows_of(table, "z"), list(given.x[::-1].clip(0)))
        groups = frame.group_by(pl.col("id") % 2).agg(x.tensor.max_agg()).sort("id")
        assert_alike(rows_of(tensql.to_arrow(groups), "x"), [given.x[at::2].max(0) for at in range(2)])
        session.register("back", frame)
        assert_alike(result(session, "SELECT r FROM back"), given.r)


def test_polars_makes_both_encodings(rng):
    values = rng.normal(size=(6, 4)).astype("float32").clip(0)
    x = tensql.col("x")
    frame = tensql.to_polars({"x": values}).select(s=x.tensor.sparse(), b=x.tensor.cast("bfloat16"))
    table = tensql.to_arrow(frame.with_columns(d=tensql.col("s").tensor.dense()))
    assert table["s"][0].as_py()["indices"] == np.flatnonzero(values[0]).tolist()
    assert_alike(rows_of(table, "d"), list(values))
    assert_alike(rows_of(table, "b"), list(torch.from_numpy(values).bfloat16().float().numpy()))


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as started:
        yield started


@pytest.mark.parametrize("given", ["sparse bfloat16"], indirect=True)
def test_a_cluster(session, given, cluster, tmp_path):
    for shard in range(3):
        session.sql(f"COPY (SELECT * FROM t WHERE id % 3 = {shard}) TO '{tmp_path}/t/{shard}.parquet'")
    given.session = remote = tensql.Session(threads=2, cluster=cluster.url)
    remote.register("t", tmp_path / "t")
    given.assert_kept("t")
    given.assert_kept("(SELECT a.id, b.x, b.r FROM t a JOIN t b ON a.id / 2 = b.id)", np.arange(ROWS) // 2)
    query = (
        "SELECT tensor_sum_agg(x), tensor_top_k_agg(x, 1, id)['ids'] FROM t GROUP BY id % 2 ORDER BY id % 2"
    )
    assert "Cluster" in "".join(remote.sql(f"EXPLAIN {query}").to_arrow()["plan"].to_pylist())
    table, halves = remote.sql(query).to_arrow(), [given.x[at::2] for at in range(2)]
    assert_alike(rows_of(table, 0), [half.sum(0) for half in halves])
    assert_alike(rows_of(table, 1), [2 * half.argmax(0)[..., None] + at for at, half in enumerate(halves)])
    dense = remote.sql("SELECT tensor_dense(x) AS x FROM t ORDER BY id").to_torch("x")
    torch.testing.assert_close(dense, torch.from_numpy(given.x).bfloat16(), rtol=0, atol=0)
    remote.sql(f"COPY t TO '{tmp_path}/copy/' STORED AS parquet")
    remote.register("back", tmp_path / "copy")
    given.assert_kept("back")

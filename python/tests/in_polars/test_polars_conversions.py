"""Tensors on their way between Polars, pyarrow and a session, and `scan_polars`."""

import datetime
import decimal
import json

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
import tensql
from polars.testing import assert_frame_equal
from support import (
    DTYPES,
    VARIABLE,
    assert_rows,
    dim_names,
    fixed_column,
    list_column,
    random_array,
    records,
    refused,
    variable_column,
    write,
)

COUNT = 20
LABELS = ["u", "v", "é w"]
TYPES = {"x": 'float32[t=2, c={u, v, "é w"}]', "v": 'float32[t=?, c={u, v, "é w"}]'}
OTHERS = {
    "null": (pl.Null, None),
    "bool": (pl.Boolean, True),
    "half": (pl.Float16, 0.5),
    "text": (pl.String, "longer than the twelve bytes that a view holds"),
    "binary": (pl.Binary, b"\x00\xff"),
    "categorical": (pl.Categorical(), "b"),
    "enum": (pl.Enum(["a", "b"]), "b"),
    "decimal": (pl.Decimal(9, 2), decimal.Decimal("1.25")),
    "date": (pl.Date, datetime.date(2020, 2, 29)),
    "time": (pl.Time, datetime.time(1, 2, 3)),
    "datetime": (pl.Datetime("ms", "UTC"), datetime.datetime(2020, 2, 29, tzinfo=datetime.UTC)),
    "duration": (pl.Duration("us"), datetime.timedelta(days=1)),
    "texts": (pl.List(pl.String), ["a", None]),
    "nulls": (pl.List(pl.Null), [None]),
    "categoricals": (pl.List(pl.Categorical()), ["a", "b"]),
    "struct": (pl.Struct({"a": pl.Null, "b": pl.String}), {"a": None, "b": "c"}),
    "map": (pl.Map(pl.String, pl.Int64), {"a": 1}),
}


def rows_of(name, ids=range(COUNT)):
    sizes = {id: 2 if name == "x" else id % 3 for id in ids}
    values = np.arange(6, dtype="float32").reshape(2, 3)
    return [None if id % 5 == 4 else values[: sizes[id]] + id for id in ids]


@pytest.fixture
def table():
    """A fixed and a variable column, with labels where pyarrow keeps them."""
    columns = {
        "x": fixed_column(rows_of("x"), "float32", (2, 3), ["t", "c"]),
        "v": variable_column(rows_of("v"), "float32", (None, 3), ["t", "c"]),
    }
    labels = {"tensql": json.dumps({"version": 1, "labels": [None, LABELS]})}
    fields = [pa.field(name, column.type, metadata=labels) for name, column in columns.items()]
    return pa.table({"id": range(COUNT), **columns}, pa.schema([("id", pa.int64()), *fields]))


def assert_table(table, ids=range(COUNT)):
    assert isinstance(table, pa.Table)
    assert table["id"].to_pylist() == list(ids)
    for name in TYPES:
        assert dim_names(table[name].type) == ["t", "c"]
        assert json.loads(table.field(name).metadata[b"tensql"])["labels"] == [None, LABELS]
        assert_rows(table[name], rows_of(name, ids))


def assert_frame(frame, ids=range(COUNT)):
    """Looks with Polars alone."""
    assert frame["id"].to_list() == list(ids)
    for name in TYPES:
        settings = json.loads(frame[name].dtype.ext_metadata())
        assert (settings["dim_names"], settings["tensql"]["labels"]) == (["t", "c"], [None, LABELS])
    assert frame["x"].to_list() == [x if x is None else x.ravel().tolist() for x in rows_of("x", ids)]
    assert frame["v"].to_list() == [
        x if x is None else {"data": x.ravel().tolist(), "shape": list(x.shape)} for x in rows_of("v", ids)
    ]


@pytest.mark.parametrize("spans", [[(0, COUNT)], [(3, 17)], [(9, 20), (0, 0), (1, 6)], [(5, 5)]], ids=str)
def test_round_trips_of_slices_and_chunks(spans, table, session):
    ids = [id for span in spans for id in range(*span)]
    assert_frame(tensql.to_polars(pa.concat_tables(table[a:b] for a, b in spans)), ids)
    whole = tensql.to_polars(table)
    frame = pl.concat([whole[a:b] for a, b in spans], rechunk=False)
    for source in frame, frame.lazy():
        assert_table(tensql.to_arrow(source), ids)
        assert_frame(tensql.to_polars(source), ids)
        session.register("t", source)
        assert_table(session.table("t").to_arrow(), ids)
        assert_frame(session.table("t").to_polars(), ids)


def test_any_stream_is_a_source(table, session):
    session.register("t", table)
    assert_frame(tensql.to_polars(table.to_reader(7)))
    assert_frame(tensql.to_polars(session.table("t")))
    assert_table(tensql.to_arrow(table.to_reader(7)))
    assert_table(tensql.to_arrow(session.table("t")))
    assert_frame(tensql.to_polars(pa.RecordBatchReader.from_batches(table.schema, [])), [])


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype(dtype, rng):
    rows = [None if row == 4 else random_array(rng, dtype, (2, 3)) for row in range(7)]
    table = pa.table({"x": fixed_column(rows, dtype, (2, 3)), "v": variable_column(rows, dtype, (None, 3))})
    for found in tensql.to_arrow(tensql.to_polars(table[1:])[2:]).columns:
        assert_rows(found, rows[3:])


def test_elements_are_not_copied(table):
    def addresses(table):
        lists = table["x"].chunk(0).storage, table["v"].chunk(0).storage.field("data")
        return [each.values.buffers()[1].address for each in lists]

    assert addresses(tensql.to_arrow(tensql.to_polars(table))) == addresses(table)


def test_plain_lists_stay_lists():
    frame = pl.DataFrame({"uneven": [[[1], [2, 3]]], "array": np.ones((1, 2), "float32")})
    table = tensql.to_arrow(frame)
    assert table.to_pylist() == [{"uneven": [[1], [2, 3]], "array": [1, 1]}]
    assert_frame_equal(tensql.to_polars(table), frame)


@pytest.mark.parametrize("name", TYPES)
def test_tensors_inside_structs_and_lists(name, table, session):
    tensor = pl.col(name)
    frame = tensql.to_polars(table).group_by(pl.col("id") // 2, maintain_order=True)
    frame = frame.agg(list=tensor, both=pl.struct(tensor), struct=pl.struct(tensor).first())[1:]
    arrow = tensql.to_arrow(frame)
    arrow.validate(full=True)
    rows = rows_of(name, range(2, COUNT))
    assert_rows(arrow["list"].combine_chunks().flatten(), rows)
    assert_rows(arrow["both"].combine_chunks().flatten().field(name), rows)
    assert_rows(arrow["struct"].combine_chunks().field(name), rows[::2])

    paths = ["list[1]", f"\"both\"[1]['{name}']", f"\"struct\"['{name}']"]
    for source in frame, arrow:
        session.register("t", source)
        for path in paths:
            assert records(session, f"SELECT tensor_type({path}) AS t FROM t")[0] == {"t": TYPES[name]}
            assert_rows(session.sql(f"SELECT {path} FROM t").to_arrow().column(0), rows[::2])
        back = session.table("t").to_polars()
        assert back.rows() == frame.rows()
        assert back.select(pl.col("list").list.first().tensor.type()).item(0, 0) == TYPES[name]


@pytest.mark.parametrize("name", OTHERS)
def test_other_dtypes_beside_tensors(name, table, session):
    dtype, value = OTHERS[name]
    values = [value, None] * (COUNT // 2)
    frame = tensql.to_polars(table).with_columns(other=pl.Series(values, dtype=dtype))
    frame = frame.with_columns(pair=pl.struct("other", "v"))[3:]
    arrow = tensql.to_arrow(frame)
    assert_table(arrow, range(3, COUNT))
    assert arrow["other"].to_pylist(maps_as_pydicts="strict") == values[3:]
    session.register("t", frame)
    for back in tensql.to_polars(arrow), session.table("t").to_polars():
        assert_frame(back, range(3, COUNT))
        assert (back["other"].dtype, back["other"].to_list()) == (dtype, values[3:])
        assert back["pair"].to_list() == frame["pair"].to_list()
    lengths = frame.select(pl.col("pair").tensor.field_at("v").tensor.len())
    assert lengths.to_series().to_list() == [x if x is None else len(x) for x in rows_of("v")[3:]]


@pytest.mark.parametrize("format", ["parquet", "ipc"])
def test_files_that_polars_wrote(format, table, session, tmp_path):
    path = tmp_path / f"t.{format}"
    getattr(tensql.to_polars(table), f"write_{format}")(path)
    session.register("t", path)
    assert_table(session.table("t").to_arrow())
    assert_frame(tensql.scan_polars(path).collect())
    read = getattr(pl, f"scan_{format}")(path).select(pl.col("x", "v").tensor["v"])
    assert_rows(tensql.to_arrow(read)["v"], [x if x is None else x[:, 1] for x in rows_of("v")])


@pytest.mark.parametrize("convert", [tensql.to_arrow, tensql.to_polars])
def test_a_source_that_is_not_a_table_is_refused(convert):
    with refused("int"):
        convert(3)


@pytest.fixture(params=["t.parquet", "t.arrow"])
def store(request, tmp_path):
    """`x` is [[id, 1]]. `bad` is the same but for row 90, which cannot be read as a tensor."""
    rows = [[[id, 1]] for id in range(100)]
    bad = pa.array([*rows[:90], [[1], [2, 3]], *rows[91:]])
    return write(
        pa.table({"id": range(100), "x": list_column(rows, "int64", 2), "bad": bad}),
        tmp_path / request.param,
        10,
    )


@pytest.mark.parametrize("engine", ["in-memory", "streaming"])
def test_scan_reads_only_the_columns_and_rows_that_are_used(engine, store):
    scan = tensql.scan_polars(store)
    assert scan.collect_schema()["bad"].ext_name() == VARIABLE
    with pytest.raises((tensql.Error, pl.exceptions.ComputeError), match="column 'bad', row 90"):
        scan.collect(engine=engine)
    found = scan.select(pl.col("x").tensor.sum(), "id").collect(engine=engine)
    assert found.rows() == [(id + 1, id) for id in range(100)]
    found = scan.head(25).select(pl.col("bad").tensor.sum()).collect(engine=engine)
    assert found["bad"].to_list() == list(range(1, 26))
    assert scan.head(0).collect(engine=engine).schema == scan.collect_schema()
    assert scan.select(pl.len()).collect(engine=engine).item() == 100


@pytest.mark.parametrize("engine", ["in-memory", "streaming"])
def test_scan_with_filters_and_slices(engine, store):
    def ids(lazy):
        return lazy.select("id").collect(engine=engine)["id"].to_list()

    scan, odd = tensql.scan_polars(store), pl.col("id") % 2 == 1
    assert ids(scan.filter(pl.col("x").tensor.sum() > 97)) == [97, 98, 99]
    assert ids(scan.filter(odd).head(7)) == [1, 3, 5, 7, 9, 11, 13]
    assert ids(scan.head(7).filter(odd)) == [1, 3, 5]
    assert ids(scan.slice(18, 3)) == [18, 19, 20]
    assert ids(scan.tail(2)) == [98, 99]
    assert ids(scan.join(scan.head(3), "id").sort("id")) == [0, 1, 2]


def test_scan_applies_col_cfg(store):
    scan = tensql.scan_polars(store, col_cfg={"x": {"dims": ["t", "c"], "labels": {"c": ["id", "one"]}}})
    assert_rows(tensql.to_arrow(scan.select(pl.col("x").tensor["id"].tensor.sum("t")))["x"], np.arange(100))


def test_scan_takes_what_register_takes(table):
    for source in table, table.to_reader(7), tensql.to_polars(table):
        scan = tensql.scan_polars(source)
        assert_frame(scan.collect())
        assert_frame(scan.collect(engine="streaming"))
    scan = tensql.scan_polars({'Odd "name"': np.ones((2, 3)), "a.b": [1, 2]})
    assert scan.select("a.b", pl.col('Odd "name"').tensor.sum()).collect().rows() == [(1, 3), (2, 3)]


def test_scan_of_a_missing_file_fails_at_once(tmp_path):
    with refused("missing.parquet"):
        tensql.scan_polars(tmp_path / "missing.parquet")

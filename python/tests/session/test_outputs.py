"""A frame as NumPy, torch, xarray and an Arrow stream."""

import subprocess
import sys

import duckdb
import numpy as np
import pyarrow as pa
import pytest
import torch
import xarray as xr
from support import (
    DTYPES,
    assert_rows,
    assert_same,
    fixed_column,
    random_array,
    refused,
    variable_column,
    write,
)

VALUES = np.arange(1, 25, dtype="float32").reshape(4, 2, 3)
UNEVEN = [np.arange(1, size + 2) for size in range(4)]
TABLE = pa.table(
    {
        "id": [1, 2, 3, 4],
        "text": ["a", "b", "c", "d"],
        "x": fixed_column(VALUES, "float32", [2, 3]),
        "uneven": variable_column(UNEVEN, "int64", [None]),
    }
)
COL_CFG = "x: {dims: [time, wind], labels: {wind: [u, v, w]}}"


@pytest.fixture
def session(session):
    session.register("t", pa.Table.from_batches(TABLE.to_batches(max_chunksize=3)), COL_CFG)
    return session


@pytest.fixture(params=["numpy", "torch"])
def read(request):
    """Calls to_numpy or to_torch, and gives NumPy's view of each array once its class is checked."""

    def viewed(value):
        if isinstance(value, dict):
            return {name: viewed(field) for name, field in value.items()}
        if isinstance(value, list):
            return [viewed(item) for item in value]
        if isinstance(value, np.ndarray | torch.Tensor):
            assert type(value).__module__ == request.param
            return np.asarray(value)
        return value

    return lambda frame, *column: viewed(getattr(frame, f"to_{request.param}")(*column))


def test_a_dict_by_column(session, read):
    found = read(session.table("t"))
    assert list(found) == TABLE.column_names
    assert_same(found["id"], np.array([1, 2, 3, 4]))
    assert_same(found["x"], VALUES)
    assert found["text"] == list("abcd")
    for ours, theirs in zip(found["uneven"], UNEVEN, strict=True):
        assert_same(ours, theirs)


@pytest.mark.parametrize("dtype", DTYPES)
def test_one_column_of_every_dtype(session, read, rng, dtype):
    values = random_array(rng, dtype, (3, 2, 5))
    session.register("t", pa.table({"x": fixed_column(values, dtype, [2, 5], permutation=[1, 0])}))
    assert_same(read(session.table("t"), "x"), values.swapaxes(1, 2))


def test_rows_of_one_shape_are_one_array_whatever_their_type(session, read):
    assert_same(read(session.sql("SELECT * FROM t WHERE id = 3"), "uneven"), UNEVEN[2][None])


def test_a_null_makes_a_list(session, read):
    found = read(session.sql("SELECT CASE WHEN id > 1 THEN x END AS x, nullif(id, 2) AS id FROM t"))
    for ours, theirs in zip(found["x"], [None, *VALUES[1:]], strict=True):
        assert_same(ours, theirs)
    assert found["id"] == [1, None, 3, 4]


def test_a_struct_is_a_dict_unless_a_row_is_null(session, read):
    found = read(
        session.sql("SELECT {x: x, s: {id: id}} AS a, CASE WHEN id = 2 THEN {t: text} END AS b FROM t")
    )
    assert_same(found["a"]["x"], VALUES)
    assert_same(found["a"]["s"]["id"], np.array([1, 2, 3, 4]))
    assert found["b"] == [None, {"t": "b"}, None, None]


def test_no_rows(session, read):
    found = read(session.sql("SELECT * FROM t WHERE id < 0"))
    assert_same(found["x"], VALUES[:0])
    assert_same(found["id"], np.zeros(0, "int64"))
    assert found["text"] == []


def test_only_the_column_that_is_asked_for_is_computed(session, read):
    assert_same(read(session.sql("SELECT x, tensor_select(uneven, 0, 9) AS bad FROM t"), "x"), VALUES)


@pytest.mark.parametrize("method", ["to_numpy", "to_torch", "to_xarray"])
def test_an_unknown_column(session, method):
    with refused("did you mean 'uneven'"):
        getattr(session.table("t"), method)("unevn")


def test_xarray_has_names_labels_and_plain_columns(session):
    coords = {"wind": ["u", "v", "w"], "id": ("row", [1, 2, 3, 4]), "text": ("row", list("abcd"))}
    expected = xr.DataArray(VALUES, coords, ["row", "time", "wind"], name="x")
    found = session.table("t").to_xarray("x")
    xr.testing.assert_identical(found, expected)
    assert found.dtype == "float32"


def test_xarray_names_dimensions_by_their_position(session):
    session.register("t", TABLE.select(["x"]))
    xr.testing.assert_equal(
        session.table("t").to_xarray("x"), xr.DataArray(VALUES, dims=["row", "dim_0", "dim_1"])
    )


def test_xarray_goes_out_and_comes_back(session):
    session.register("back", {"x": session.table("t").to_xarray("x").transpose("row", "wind", "time")})
    assert_same(session.sql("SELECT x['v'] AS v FROM back").to_numpy("v"), VALUES[:, :, 1])


@pytest.mark.parametrize("expression", ["uneven", "CASE WHEN id > 1 THEN x END"])
def test_xarray_needs_rows_of_one_shape(session, expression):
    with refused("'y'"):
        session.sql(f"SELECT {expression} AS y FROM t").to_xarray("y")


def test_a_stream_can_be_taken_many_times(session):
    frame = session.table("t")
    for table in (pa.table(frame), pa.RecordBatchReader.from_stream(frame).read_all()):
        assert table.schema == frame.schema
        assert_rows(table["x"], list(VALUES))
        assert_rows(table["uneven"], UNEVEN)


def test_duckdb_reads_a_stream(session):
    totals = session.sql("SELECT id, tensor_sum(x) AS total FROM t")
    [(found,)] = duckdb.from_arrow(totals).aggregate("sum(id * total)").fetchall()
    assert found == VALUES.sum((1, 2)) @ [1, 2, 3, 4]


def test_a_stream_does_not_wait_for_the_last_row(session):
    with pa.RecordBatchReader.from_stream(session.sql("SELECT value FROM range(1000000000000000)")) as reader:
        assert reader.read_next_batch().column(0)[:3].to_pylist() == [0, 1, 2]


def test_a_stream_carries_an_error(session):
    with pytest.raises(Exception, match="index 9 is out of range"):
        pa.table(session.sql("SELECT tensor_select(uneven, 0, 9) FROM t"))


def overwrite(value):
    """Zeroes every array inside, and counts them."""
    if isinstance(value, dict | list):
        return sum(map(overwrite, value.values() if isinstance(value, dict) else value))
    if isinstance(value, xr.DataArray):
        return overwrite([value.data, value["id"].data])
    if isinstance(value, np.ndarray | torch.Tensor):
        value[...] = 0
        return 1
    return 0


@pytest.mark.parametrize("source", ["file", "table", "arrays"])
@pytest.mark.parametrize("query", ["FROM t", "SELECT * FROM t LIMIT 1", "SELECT * FROM t ORDER BY id"])
def test_writing_to_a_result_changes_no_source(session, tmp_path, source, query):
    path = write(TABLE, tmp_path / "t.arrow")
    saved = path.read_bytes()
    arrays = {"id": np.arange(1, 5), "x": VALUES.copy(), "uneven": [row.copy() for row in UNEVEN]}
    session.register(
        "t", {"file": path, "table": pa.ipc.open_file(path).read_all(), "arrays": arrays}[source]
    )
    frame = session.sql(query)
    results = [
        frame.to_numpy(),
        frame.to_torch(),
        frame.to_numpy("x"),
        frame.to_xarray("x"),
        frame[:],
        frame[0],
    ]
    for result in [*results, list(frame.batches(4, "torch", shuffle=True, masks=True))]:
        assert overwrite(result) > 0

    for again in (frame.to_numpy(), frame[:], session.table("t").to_numpy(), arrays):
        count = len(again["id"])
        assert_same(again["id"], np.arange(1, count + 1))
        assert_same(again["x"], VALUES[:count])
        assert_same(again["uneven"][-1], UNEVEN[count - 1])
    assert path.read_bytes() == saved


def test_two_columns_of_the_same_values_do_not_share_memory(session, read):
    found = read(session.sql("SELECT x, x AS twin FROM t LIMIT 2"))
    assert not np.shares_memory(found["x"], found["twin"])


def test_extras_are_optional():
    code = """
import sys, tensql
extras = ["polars", "torch", "xarray", "datasets"]
print([name for name in extras if name in sys.modules])
sys.modules.update(dict.fromkeys(extras))
session = tensql.Session()
session.register("t", {"x": [[1, 2]]})
frame = session.sql("SELECT x * $1 AS x FROM t", [2])
print(frame.to_numpy("x").tolist(), [batch["x"].tolist() for batch in frame.batches(1)])
for read in (frame.to_polars, frame.to_torch, lambda: frame.to_xarray("x")):
    try:
        read()
    except ImportError as error:
        print(error)
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=60)
    assert done.stderr == ""
    imported, values, *errors = done.stdout.splitlines()
    assert (imported, values) == ("[]", "[[2, 4]] [[[2, 4]]]")
    for error, extra in zip(errors, ["polars", "torch", "xarray"], strict=True):
        assert f"pip install 'tensql[{extra}]'" in error

"""Files that an earlier tensql wrote keep opening, with their values, names and labels."""

import numpy as np
import pytest
import xarray as xr
from support import DATA, assert_rows, column, dim_names, records

WRITTEN = DATA / "written"
ARROW = ["parquet", "arrow", "arrows"]
LOSSLESS = [*ARROW, "datasets"]

GRID = np.float32(
    [
        [[0.0, 0.25], [0.5, 0.75], [1.0, 1.25]],
        [[1.5, 1.75], [2.0, 2.25], [2.5, 2.75]],
        [[3.0, 3.25], [3.5, 3.75], [4.0, 4.25]],
    ]
)
TOKENS = [np.int16([[1, 2, 3], [4, 5, 6]]), None, np.int16([[7], [8]])]
TEXT = ["one", None, "thrée"]
FIELD = xr.DataArray(
    np.arange(36, dtype="float32").reshape(3, 2, 3, 2) / 2,
    {
        "id": [7, 8, 9],
        "lead": np.array([0, 6], "m8[h]"),
        "lat": np.float32([50.1, 50.0, 45.0]),
        "day": np.array(["2020-02-28", "2020-02-29"], "M8[s]"),
    },
    ["id", "lead", "lat", "day"],
)


@pytest.fixture(params=[1, 2, 3], ids="version-{}".format)
def version(request):
    return request.param


def opened(session, version, format):
    session.register("t", WRITTEN / f"version-{version}" / f"table.{format}")
    return session.table("t").to_arrow()


def type_of(session, name):
    return records(session, f"SELECT tensor_type({name}) AS t FROM t LIMIT 1")[0]["t"]


@pytest.mark.parametrize("format", [*LOSSLESS, "npz", "safetensors"])
def test_names_labels_and_the_pad_value(session, version, format):
    table = opened(session, version, format)
    assert_rows(table["id"], np.int32([7, 8, 9]))
    assert_rows(table["grid"], GRID)
    assert type_of(session, "grid") == "float32[time=3, c={u, v}]"
    padded = np.pad(GRID, [(0, 0), (0, 1), (0, 0)], constant_values=-1)
    assert_rows(column(session, "SELECT tensor_pad(grid, [4, 2]) FROM t"), padded)


@pytest.mark.parametrize("format", LOSSLESS)
def test_variable_shapes_nulls_and_maps(session, version, format):
    table = opened(session, version, format)
    older = ["id", "grid", "tokens", *["field"] * (version > 1), "text", "effect"]
    assert table.column_names == older + ["acts", "fired", "code"] * (version > 2)
    assert_rows(table["tokens"], TOKENS)
    assert type_of(session, "tokens") == "int16[prompt={a, b}, pos=?]"
    assert table["text"].to_pylist() == TEXT
    latent = column(session, "SELECT effect[4] FROM t")
    assert_rows(latent, [np.array([2.0, 3.0]), None, np.array([-1.0, 0.25])])
    assert dim_names(latent.type) == ["prompt"]


def test_npy(session, version):
    assert_rows(opened(session, version, "npy")["data"], GRID)
    assert type_of(session, "data") == "float32[3, 2]"


def test_jsonl(session, version):
    table = opened(session, version, "jsonl")
    assert_rows(table["id"], np.int64([7, 8, 9]))
    assert_rows(table["grid"], GRID.astype("float64"))
    assert_rows(table["tokens"], [None if row is None else row.astype("int64") for row in TOKENS])
    assert table["text"].to_pylist() == TEXT


@pytest.mark.parametrize("format", [*LOSSLESS, "npz", "safetensors"])
@pytest.mark.parametrize("version", [2, 3])
def test_coordinates(session, version, format):
    opened(session, version, format)
    found = session.sql("SELECT id, field FROM t").to_xarray("field", along="id")
    xr.testing.assert_equal(found, FIELD)
    assert found.lat.dtype == "float32"


@pytest.mark.parametrize("name", ["table.zarr", "table-2.zarr", "table.nc"])
@pytest.mark.parametrize("version", [2, 3])
def test_grids(session, version, name):
    session.register("t", WRITTEN / f"version-{version}" / name)
    found = session.table("t").to_xarray()
    xr.testing.assert_equal(found.field, FIELD)
    assert found.field.attrs == {"units": "K"}
    assert_rows(column(session, "SELECT grid FROM t"), GRID)
    assert type_of(session, "grid") == "float32[time=3, c={u, v}]"


@pytest.mark.parametrize("format", [*ARROW, "safetensors"])
def test_bfloat16(session, format):
    table = opened(session, 3, format)
    assert_rows(table["acts"], np.float32([[1.5, -(2.0**100)], [2.0**-100, np.inf], [0, 255]]))
    assert type_of(session, "acts") == "bfloat16[d=2]"


@pytest.mark.parametrize("format", ARROW)
def test_sparse_tensors(session, format):
    assert opened(session, 3, format)["fired"].to_pylist() == [
        {"shape": [2, 3], "indices": [1, 3, 5], "values": [0.5, -2, 3]},
        None,
        {"shape": [1, 3], "indices": [], "values": []},
    ]
    assert type_of(session, "fired") == "sparse float32[pos=?, latent={p, q, r}]"
    code = np.float32([[0, 0, 0, 7], [0, 0, 0, 0], [-0.25, 0, 9, 0]])
    assert_rows(column(session, "SELECT tensor_dense(code) FROM t"), code)
    assert type_of(session, "code") == "sparse bfloat16[latent=4]"

"""xarray opens what COPY writes as equal, with its attributes."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import tensql
import xarray as xr
from gridded import QUIET, assert_table, assert_values, load, opened, save, weather
from saving import contents
from support import DTYPES, fixed_column, random_array, refused, variable_column

pytestmark = QUIET


@pytest.fixture(params=["2.zarr", "3.zarr", "x.nc"])
def target(request, tmp_path):
    return tmp_path / "out" / request.param


def copy(session, query, target, *options):
    options = [*options, *["zarr_format '2'"] * (target.name == "2.zarr")]
    session.sql(f"COPY ({query}) TO '{target}'" + (f" OPTIONS ({', '.join(options)})" if options else ""))
    return load(target)


def assert_identical(found, expected):
    xr.testing.assert_identical(found, expected)
    for name, variable in expected.variables.items():
        assert variable.dtype.kind not in "biuf" or found[name].dtype == variable.dtype, name


@pytest.fixture
def data(session, tmp_path, rng):
    """What the table `t` holds."""
    data = weather(rng).assign_coords(level=850.0)
    data["t2m"][1, 2, 3] = np.nan
    data.wind.attrs = {
        "limits": [0.5, 400.0],
        "flag": -3,
        "big": 2**40,
        "worst": np.inf,
        "quote": 'a "NaN"\n',
    }
    opened(session, save(data, tmp_path / "4.nc"))
    return load(tmp_path / "4.nc")


def test_a_whole_table(session, data, target):
    assert_identical(copy(session, "FROM t", target), data)
    assert_table(opened(session, target), data)
    if target.suffix == ".zarr":
        assert (target / ".zgroup").exists() == (target.name == "2.zarr")
        assert_identical(load(target, consolidated=True), data)
        assert_identical(load(target, consolidated=False), data)


def test_rows_along_another_dimension(session, tmp_path, data, target):
    opened(session, tmp_path / "4.nc", along="lat")
    found = copy(session, "FROM t", target)
    xr.testing.assert_equal(found, data.transpose("lat", ...))
    assert_table(opened(session, target), data, "lat")


def test_a_part_and_a_computed_column(session, data, target):
    part = "tensor_between(t2m, 'lat', 50, 55)"
    query = (
        f"SELECT time AS valid, {part} - 273 AS celsius, count AS n FROM t WHERE count > 0 ORDER BY time DESC"
    )
    kept = data.isel(time=data["count"] > 0).sel(lat=slice(55, 50)).sortby("time", ascending=False)
    expected = xr.Dataset({"celsius": kept.t2m - 273, "n": kept["count"]}).rename(time="valid")
    found = copy(session, query, target, "along 'valid'")
    xr.testing.assert_equal(found.reset_coords(drop=True), expected.reset_coords(drop=True))
    assert "units" not in found.celsius.attrs
    assert found.lat.attrs == data.lat.attrs


def test_columns_in_other_orders_are_aligned(session, data, target):
    flipped = "tensor_slice(wind, 'lat', -1, NULL, -1)"
    query = f"SELECT time, t2m, {flipped} AS wind, tensor_swap(height, 0, 1) AS h FROM t"
    found = copy(session, query, target)
    assert_values(found.wind.values, data.wind)
    assert_values(found.lat.values, data.lat)
    assert (found.h == data.height).all()


@pytest.mark.parametrize(("kind", "decode"), [("classic.nc", True), ("classic.nc", False), ("3.zarr", False)])
def test_packed_values(session, tmp_path, rng, target, kind, decode):
    data = weather(rng)
    data["t2m"], data["wind"] = data.t2m.where(data.t2m > 275), data.wind.where(data.wind > 275)
    data["frozen"] = data.t2m < 280
    packing = {"dtype": "int16", "scale_factor": 0.01, "add_offset": 280.0, "_FillValue": -32768}
    path = save(data, tmp_path / kind, encoding={"t2m": packing, "wind": {"_FillValue": -9999.0}})
    opened(session, path, decode=decode)
    assert_identical(copy(session, "FROM t", target), load(path))


def test_each_dtype(session, rng, target):
    arrays = {f"x_{dtype}": random_array(rng, dtype, (5, 3)) for dtype in DTYPES}
    arrays |= {f"one_{dtype}": random_array(rng, dtype, 5) for dtype in DTYPES}
    arrays |= {
        "ends": np.array([0, -(2**63), 2**63 - 1, -(2**63) + 2, 1]),
        "top": np.full(5, 2**64 - 1, "u8"),
    }
    session.register("t", arrays)
    found = copy(session, "FROM t", target)
    for name, x in arrays.items():
        widened = target.suffix == ".nc" and x.dtype == "float16"
        assert_values(found[name].values, x.astype("float32") if widened else x, name)
    assert_table(opened(session, target), found, "row")


@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_a_lone_narrow_column(session, rng, target, dtype):
    x = random_array(rng, dtype, (5, 3))
    session.register("t", {"x": x})
    assert_values(copy(session, "FROM t", target).x.values, x)


def test_text_times_and_nulls(session, target):
    x = np.arange(2, dtype="float32")
    plain = {
        "name": pa.array(["Oslo", "", "日本"]),
        "kind": pa.array(["a", "b", "a"]).dictionary_encode(),
        "seen": pa.array([1_600_000_000_123_456_789, None, -5], pa.timestamp("ns")),
        "zoned": pa.array([0, 3600, 7200], pa.timestamp("s", "Europe/Paris")),
        "day": pa.array([0, -365, 20000], pa.date32()),
        "age": pa.array([1500, None, -2], pa.duration("ms")),
        "share": pa.array([None, 0.5, 1.0]),
    }
    table = pa.table(plain | {"x": fixed_column([x, None, -x], "float32", [2], ["part"])})
    session.register("t", table, {"x": {"labels": {"part": ["u", "vé"]}}})
    found = copy(session, "FROM t", target, "along 'name'")
    assert_values(found.x.values, np.stack([x, x * np.nan, -x]))
    assert found.part.values.tolist() == ["u", "vé"]
    for name, array in plain.items():
        expected = array.to_numpy(zero_copy_only=False)
        np.testing.assert_array_equal(found[name].values.astype(expected.dtype), expected, name)
    assert_table(opened(session, target), found, "name")


@pytest.mark.parametrize(("calendar", "along"), [("360_day", "lat"), ("julian", "time")])
def test_other_calendars(session, tmp_path, rng, target, calendar, along):
    data = weather(rng, 4)[["t2m"]].assign_coords(
        time=xr.date_range("1900-02-27", periods=4, calendar=calendar)
    )
    opened(session, save(data, tmp_path / "4.nc"), along=along)
    xr.testing.assert_equal(copy(session, "FROM t", target), data.transpose(along, ...))


def test_coordinates_of_times_and_durations(session, tmp_path, rng, target):
    coords = {
        "member": [3, 1],
        "start": pd.date_range("2020", periods=3, unit="ns"),
        "step": pd.to_timedelta(["6h", "90min"]).as_unit("ns"),
        "lat": np.array([0.1, 0.2], "float32"),
    }
    data = xr.Dataset({"x": (list(coords), rng.random((2, 3, 2, 2)))}, coords)
    opened(session, save(data, tmp_path / "4.nc"), along="member")
    found = copy(session, "FROM t", target)
    xr.testing.assert_equal(found, data)
    assert found.lat.dtype == "float32"
    assert_table(opened(session, target), data, "member")


@pytest.mark.parametrize("shape", [(2, 801, 701), (2500, 15, 15)], ids=str)
def test_several_chunks_and_batches(session, rng, target, shape):
    x = rng.integers(0, 99, shape, "int32")
    session.sql("SET datafusion.execution.batch_size = 700")
    session.register("t", {"x": x})
    assert_values(copy(session, "FROM t", target).x.values, x)


def test_no_rows(session, data, target):
    found = copy(session, "SELECT time, t2m FROM t WHERE count > 1000", target)
    assert found.t2m.shape == (0, 7, 9)
    assert len(opened(session, target).to_arrow()) == 0


def test_a_failure_leaves_the_old_store_whole(session, data, target):
    copy(session, "FROM t", target)
    before = contents(target.parent)
    session.register("ragged", pa.table({"x": variable_column([np.ones(2), np.ones(3)], "float64", [None])}))
    for query, words in {
        "SELECT time, 1 / (count - (SELECT last_value(count ORDER BY time) FROM t)) AS x FROM t": ["zero"],
        "SELECT time, nullif(count, (SELECT max(count) FROM t)) AS x FROM t": ["'x'", "null"],
        "SELECT time, {a: count} AS x FROM t": ["'x'"],
        "SELECT time, t2m, tensor_slice(wind, 'lat', 1) AS x FROM t": ["'lat'"],
        "SELECT time, t2m, tensor_label(wind, 'lat', [1, 2, 3, 4, 5, 6, 7]) AS x FROM t": ["'lat'"],
        "SELECT time, t2m, count AS lat FROM t": ["'lat'"],
        'SELECT count AS "../x" FROM t': ["../x"],
        "FROM ragged": ["'x'", "row 1", "tensor_pad"],
    }.items():
        with refused(*words):
            copy(session, query, target)
        assert contents(target.parent) == before, query


def test_a_store_is_replaced_even_by_a_query_of_itself(session, data, target):
    copy(session, "FROM t", target)
    found = copy(session, f"SELECT time, wind FROM '{target}' LIMIT 3", target)
    assert set(found.data_vars) == {"wind"}
    assert_values(found.wind.values, data.wind[:3])
    assert list(target.parent.iterdir()) == [target]


def test_modes(session, data, target):
    copy(session, "FROM t", target)
    with refused("INSERT INTO" if target.suffix == ".zarr" else "folder"):
        copy(session, "FROM t", target, "mode 'append'")
    assert_identical(load(target), data)
    assert_identical(copy(session, "FROM t LIMIT 2", target, "mode 'replace'"), data.isel(time=[0, 1]))


def test_one_version_replaces_the_other(session, tmp_path, data):
    for version in "232":
        session.sql(f"COPY t TO '{tmp_path}/x.zarr/' OPTIONS (zarr_format '{version}')")
        assert (tmp_path / "x.zarr/zarr.json").exists() == (version == "3")
        assert_identical(load(tmp_path / "x.zarr"), data)


def test_a_folder_that_is_no_store_is_kept(session, tmp_path, data):
    (tmp_path / "x.zarr").mkdir()
    (tmp_path / "x.zarr/thesis.txt").write_text("the only copy")
    with refused("not a Zarr store"):
        session.sql(f"COPY t TO '{tmp_path}/x.zarr' OPTIONS (mode 'replace')")
    assert (tmp_path / "x.zarr/thesis.txt").exists()


def test_a_folder_of_netcdf_files(session, tmp_path, data):
    for condition in ["time < '2020-01-02'", "time >= '2020-01-02'"]:
        query = f"SELECT * FROM t WHERE {condition}"
        session.sql(f"COPY ({query}) TO '{tmp_path}/runs/' STORED AS NETCDF OPTIONS (mode 'append')")
    assert_table(opened(session, tmp_path / "runs"), data)


def test_mistaken_options(session, data, target):
    with refused("'tiem'", "time"):
        copy(session, "FROM t", target, "along 'tiem'")
    with refused("'t2m'"):
        copy(session, "FROM t", target, "along 't2m'")
    assert not target.exists()


@pytest.mark.parametrize(("name", "format"), [("x", "zarr"), ("x.zarr", None), ("x", "netcdf")])
def test_the_writer_refuses_grids(tmp_path, name, format):
    with refused("parquet, arrow or datasets"), tensql.writer(tmp_path / name, format=format) as writer:
        writer.write({"x": np.ones((2, 3))})
    assert list(tmp_path.iterdir()) == []

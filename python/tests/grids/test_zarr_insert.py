"""INSERT INTO a Zarr store adds rows that xarray reads, or changes nothing."""

from concurrent.futures import ThreadPoolExecutor

import numcodecs
import numpy as np
import pytest
import tensql
import xarray as xr
import zarr
from gridded import QUIET, assert_table, assert_values, load, opened, save, values, weather
from saving import contents
from support import refused

pytestmark = QUIET

CHUNKS = {"time": 4, "lat": 4}
PACKING = {"dtype": "int16", "scale_factor": 0.01, "add_offset": 280.0, "_FillValue": -32768}
kinds = pytest.mark.parametrize("kind", ["2.zarr", "3.zarr"])


def insert(session, condition="true"):
    """From the table `new`, by the columns' names."""
    names = ", ".join(f'"{name}"' for name in session.sql("FROM new LIMIT 0").to_arrow().column_names)
    session.sql(f"INSERT INTO t ({names}) SELECT * FROM new WHERE {condition}")


def start(session, tmp_path, data, kind, encoding=None, **options):
    """The table `t` has the first three rows, and `new` the rest."""
    path = save(data.isel(time=slice(3)), tmp_path / "out" / kind, CHUNKS, encoding, **options)
    session.register("new", save(data.isel(time=slice(3, None)), tmp_path / "4.nc"))
    opened(session, path)
    return path


@pytest.mark.parametrize("consolidated", [True, False])
@kinds
def test_a_store_of_xarrays(session, tmp_path, rng, kind, consolidated):
    data = weather(rng, 14)
    data["turned"], data["frozen"] = data.wind.transpose("lon", "time", "lat"), data.t2m < 280
    data["run"] = "time", np.array([f"é{number}" for number in range(14)], object)
    data["t2m"][5, 1, 1] = np.nan
    path = start(session, tmp_path, data, kind, consolidated=consolidated)
    for condition in ["time < '2020-01-02'", "false", "time = '2020-01-02'", "time > '2020-01-02'"]:
        insert(session, condition)
    xr.testing.assert_identical(load(path, consolidated=consolidated), data)
    xr.testing.assert_identical(load(path, consolidated=False), data)
    assert_table(session.table("t"), data)
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("version", [2, 3])
def test_a_store_of_ours_to_which_xarray_also_adds(session, tmp_path, rng, version):
    data, path = weather(rng), tmp_path / "x.zarr"
    session.register("new", save(data, tmp_path / "4.nc"))
    session.sql(f"COPY (FROM new LIMIT 4) TO '{path}' OPTIONS (zarr_format '{version}')")
    opened(session, path)
    data.isel(time=slice(4, 8)).drop_vars("height").to_zarr(path, append_dim="time")
    insert(session, "time >= '2020-01-03'")
    xr.testing.assert_identical(load(path), data)


@pytest.mark.parametrize(
    ("kind", "encoding"),
    [
        ("2.zarr", PACKING),
        ("3.zarr", PACKING),
        ("2.zarr", {"_FillValue": -9999.0}),
        ("3.zarr", {"_FillValue": -9999.0}),
        ("2.zarr", {"compressors": numcodecs.Blosc("zstd", shuffle=2)}),
        ("2.zarr", {"compressors": numcodecs.LZ4(), "filters": [numcodecs.Shuffle(8)]}),
        ("2.zarr", {"compressors": numcodecs.BZ2()}),
        ("2.zarr", {"compressors": numcodecs.Zlib()}),
        ("3.zarr", {"compressors": [zarr.codecs.GzipCodec(), zarr.codecs.Crc32cCodec()]}),
        ("3.zarr", {"filters": [zarr.codecs.TransposeCodec(order=(1, 2, 0))]}),
        ("3.zarr", {"serializer": zarr.codecs.BytesCodec(endian="big")}),
    ],
)
def test_rows_get_the_stores_encoding(session, tmp_path, rng, kind, encoding):
    data = weather(rng, 6)[["wind"]]
    data["wind"] = data.wind.where(data.wind > 275)
    path = start(session, tmp_path, data, kind, {"wind": encoding})
    insert(session)
    expected = save(data, tmp_path / kind, encoding={"wind": encoding})
    xr.testing.assert_identical(load(path, mask_and_scale=False), load(expected, mask_and_scale=False))


def test_another_calendar(session, tmp_path, rng):
    data = weather(rng, 6).assign_coords(time=xr.date_range("2001-02-26", periods=6, calendar="360_day"))
    path = start(session, tmp_path, data, "3.zarr")
    insert(session)
    xr.testing.assert_identical(load(path), data)


@pytest.mark.parametrize(
    "change",
    [lambda new: new.isel(lat=slice(None, None, -1)), lambda new: new.transpose("time", "lon", "lat")],
    ids=["flipped", "transposed"],
)
def test_new_rows_are_aligned(session, tmp_path, rng, change):
    data = weather(rng, 6, 5, 5)
    path = start(session, tmp_path, data, "3.zarr")
    session.register("new", save(change(data.isel(time=slice(3, None))), tmp_path / "changed4.nc"))
    insert(session)
    xr.testing.assert_identical(load(path), data)


def test_a_static_variable_may_be_left_out(session, tmp_path, rng):
    data = weather(rng)
    path = start(session, tmp_path, data, "3.zarr")
    session.sql("INSERT INTO t (time, t2m, count) SELECT time, t2m, count FROM new")
    data["wind"][3:] = np.nan
    xr.testing.assert_identical(load(path), data)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ("height + 1 AS height", ["'height'", "same"]),
        ("wind * 1000 AS wind", ["'wind'", "int16"]),
        ("time + INTERVAL '1 second' AS time", ["'time'", "units"]),
        ("nullif(count, count) AS count", ["'count'", "null"]),
        ("tensor_slice(t2m, 'lat', 1) AS t2m", ["'lat'"]),
        ("tensor_label(t2m, 'lat', [1, 2, 3, 4, 5, 6, 7]) AS t2m", ["'lat'"]),
    ],
)
def test_rows_that_do_not_fit_change_nothing(session, tmp_path, rng, changes, words):
    data = weather(rng)
    path = start(session, tmp_path, data, "3.zarr", {"wind": PACKING})
    before = contents(path.parent)
    with refused(*words):
        session.sql(
            f"INSERT INTO t (time, t2m, wind, count, height) SELECT * REPLACE ({changes}) FROM "
            "(SELECT time, t2m, wind, count, height FROM new)"
        )
    assert contents(path.parent) == before
    assert_table(session.table("t"), load(path))


def test_a_variable_with_the_rows_dimension_twice_is_refused(session, tmp_path):
    data = xr.Dataset({"x": (("time", "time"), np.eye(2))}, {"time": [1, 2]})
    opened(session, save(data, tmp_path / "3.zarr"))
    with refused("'x'"):
        session.sql("INSERT INTO t FROM t")


def test_shards_are_refused(session, tmp_path, rng):
    path = start(session, tmp_path, weather(rng), "3.zarr", {"wind": {"shards": (6, 8, 9)}})
    before = contents(path.parent)
    with refused("'wind'", "shards"):
        insert(session)
    assert contents(path.parent) == before


@kinds
def test_a_store_into_itself_and_from_several_sessions(session, tmp_path, rng, kind):
    data = weather(rng)
    path = start(session, tmp_path, data, kind)
    session.sql("INSERT INTO t FROM t")
    others = [tensql.Session(threads=1) for _ in range(3)]
    for other in others:
        other.register("new", tmp_path / "4.nc")
        opened(other, path)
    with ThreadPoolExecutor() as pool:
        list(pool.map(insert, others))
    xr.testing.assert_identical(load(path), data.isel(time=[0, 1, 2] * 2 + list(range(3, 10)) * 3))


@pytest.mark.parametrize("options", [{"zarr_format": 2, "order": "F"}, {}], ids=str)
def test_a_lone_array_with_missing_chunks(session, tmp_path, rng, options):
    path, x = tmp_path / "x.zarr", rng.integers(0, 99, (4, 5), "int16")
    zarr.create_array(path, shape=(3, 5), chunks=(2, 3), dtype="int16", fill_value=7, **options)[:, :3] = 1
    expected = np.concatenate([zarr.open_array(path)[...], x])
    session.register("new", {"data": x})
    opened(session, path)
    insert(session)
    assert_values(zarr.open_array(path)[...], expected)
    assert_values(values(session, "FROM t"), expected)


@pytest.mark.parametrize(("name", "options"), [("4.nc", {}), ("3.zarr", {"rows": "whole"})])
def test_tables_that_take_no_rows(session, tmp_path, rng, name, options):
    opened(session, save(weather(rng), tmp_path / name), **options)
    before = contents(tmp_path)
    with refused("rows"):
        session.sql("INSERT INTO t FROM t")
    assert contents(tmp_path) == before

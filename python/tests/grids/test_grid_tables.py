"""How a grid's variables become rows and columns."""

import pickle

import numpy as np
import pytest
import xarray as xr
from gridded import KINDS, QUIET, assert_table, assert_values, load, opened, save, values, weather
from support import records, refused

pytestmark = QUIET

kinds = pytest.mark.parametrize("kind", KINDS)
CHUNKS = {"time": 4, "lat": 4}


@kinds
def test_rows_along_each_dimension_or_none(session, tmp_path, rng, kind):
    data = weather(rng)
    data["turned"] = data.wind.transpose("lon", "time", "lat")
    path = save(data, tmp_path / kind, CHUNKS)
    assert_table(opened(session, path), data)
    for along in data.dims:
        assert_table(opened(session, path, along=along), data, along)
    assert_table(opened(session, path, rows="whole"), data, None)
    assert_values(
        values(session, "SELECT tensor_sel(t2m, 'time', '2020-01-02T06:00:00') FROM t"), data.t2m[5:6]
    )


def test_options_in_sql(session, tmp_path, rng):
    data = weather(rng)
    path = save(data, tmp_path / "3.zarr")
    assert_table(
        session.sql(f"FROM read_tensors('{path}', NULL, {{along: 'lat', decode: true}})"), data, "lat"
    )
    session.sql(f"CREATE EXTERNAL TABLE u STORED AS TENSORS LOCATION '{path}' OPTIONS (along 'lon')")
    assert_table(session.table("u"), data, "lon")


def test_the_default_dimension(session, tmp_path, rng):
    data = weather(rng).transpose("lon", "lat", "time")
    assert_table(opened(session, save(data, tmp_path / "a.nc", unlimited_dims=["lat"])), data, "lat")
    assert_table(opened(session, save(data, tmp_path / "b.nc")), data, "time")
    data = data.drop_vars("time")
    assert_table(opened(session, save(data, tmp_path / "c.nc")), data, "lon")


def test_mistaken_options(session, tmp_path, rng):
    path = save(weather(rng), tmp_path / "4.nc")
    with refused("'tiem'", "time", "lat"):
        opened(session, path, along="tiem")
    with refused("along", "whole"):
        opened(session, path, along="time", rows="whole")
    with refused("no group 'absent'"):
        opened(session, path, group="absent")


@pytest.mark.parametrize("kind", ["2.zarr", "3.zarr", "4.nc"])
def test_groups(session, tmp_path, rng, kind):
    first, second, path = weather(rng), weather(rng, 3, 2, 4), tmp_path / kind
    save(first, path, group="first")
    save(second, path, group="deep/second", mode="a")
    assert_table(opened(session, path, group="first"), first)
    assert_table(opened(session, path, group="/deep/second/"), second)
    with refused("first", "deep/second", "'group'"):
        opened(session, path)
    with refused("'deep/third'", "second"):
        opened(session, path, group="deep/third")


@pytest.mark.parametrize("version", [2, 3])
def test_a_zarr_group_has_the_coordinates_above_it(session, tmp_path, rng, version):
    data = weather(rng)
    tree = xr.DataTree.from_dict({"/": data.drop_vars(data.data_vars), "/model": data.drop_vars(data.coords)})
    tree.to_zarr(tmp_path / "x.zarr", zarr_format=version)
    expected = xr.open_datatree(tmp_path / "x.zarr", engine="zarr")["model"].to_dataset()
    assert_table(opened(session, tmp_path / "x.zarr", group="model"), expected)


@kinds
def test_text_and_other_coordinates(session, tmp_path, rng, kind):
    data = xr.Dataset(
        {
            "x": (("station", "part"), rng.random((4, 2))),
            "town": ("station", np.array(["Oslo", "", "Besançon", "日本"], object)),
            "remark": (("station", "part"), [["a", "bb"], ["", "c"], ["dd", "e"], ["f", "ggg"]]),
            "source": "a model",
        },
        {
            "station": ["p", "qq", "r", "s"],
            "part": ["u", "v"],
            "z": ("station", [1.0, 2, 3, 4]),
            "level": 850.0,
        },
    )
    path = save(data, tmp_path / kind)
    assert_table(opened(session, path, along="station"), data, "station")
    assert_values(values(session, "SELECT x['v'] FROM t WHERE station = 'qq'"), data.x[1:2, 1])
    assert_table(opened(session, path, along="part"), data, "part")


@kinds
def test_coordinates_that_repeat_or_have_gaps(session, tmp_path, rng, kind):
    data = xr.Dataset(
        {"x": (("a", "b", "c", "d"), rng.random((4, 3, 2, 2)))},
        {"a": [2.0, np.nan, 2.0, 1.0], "b": [5.0, 5.0, 6.0], "c": ["same", "same"], "d": [np.nan, 1.0]},
    )
    opened(session, save(data, tmp_path / kind))
    assert_values(values(session, "SELECT x FROM t"), data.x)
    assert_values(values(session, "SELECT x FROM t WHERE a = 2"), data.x[[0, 2]])


@kinds
def test_a_static_variable_in_sums_and_filters(session, tmp_path, rng, kind):
    data = weather(rng, 37)
    opened(session, save(data, tmp_path / kind, CHUNKS))
    session.sql("SET datafusion.execution.batch_size = 5")
    kept = data.isel(time=data["count"] > 0)
    assert_values(values(session, "SELECT t2m - height FROM t WHERE count > 0"), kept.t2m - kept.height)
    assert_values(values(session, "SELECT height FROM t"), np.broadcast_to(data.height, data.t2m.shape))
    assert records(session, "SELECT count(*) AS n, count(height) AS m FROM t") == [{"n": 37, "m": 37}]


@kinds
def test_rows_by_number_and_in_batches(session, tmp_path, rng, kind):
    data = weather(rng, 23)
    frame = opened(session, save(data, tmp_path / kind, CHUNKS))
    assert len(frame) == 23
    for index in [0, 22, -2, 9, [17, 3, 3, 4], slice(3, 14, 2)]:
        assert_values(frame[index]["t2m"], data.t2m[index])
    assert_values(frame[5]["height"], data.height)
    assert_values(pickle.loads(pickle.dumps(frame))[7]["wind"], data.wind[7])
    assert_values(np.concatenate([batch["wind"] for batch in frame.batches(5)]), data.wind)

    batches = list(
        session.sql("SELECT time, tensor_sel(t2m, 'lat', 55) AS x FROM t").batches(5, shuffle=True, seed=1)
    )
    times = np.concatenate([batch["time"] for batch in batches]).astype("M8[ns]")
    assert_values(np.sort(times), data.time)
    assert_values(np.concatenate([batch["x"] for batch in batches]), data.t2m.sel(time=times, lat=55))


@kinds
def test_to_xarray(session, tmp_path, rng, kind):
    path = save(weather(rng), tmp_path / kind, CHUNKS)
    xr.testing.assert_identical(opened(session, path).to_xarray(), load(path))
    xr.testing.assert_identical(
        session.sql("SELECT time, t2m FROM t").to_xarray("t2m", along="time"), load(path).t2m
    )
    xr.testing.assert_identical(
        opened(session, path, along="lat").to_xarray(), load(path).transpose("lat", ...)
    )


def test_to_xarray_with_text_and_other_coordinates(session, tmp_path, rng):
    data = weather(rng, 3).assign(run=("time", ["a", "bb", "c"]), source="a model")
    data = data.assign_coords(level=850.0, area=data.height * 2)
    path = save(data, tmp_path / "4.nc")
    xr.testing.assert_identical(opened(session, path).to_xarray(), load(path))


def test_to_xarray_in_another_calendar(session, tmp_path, rng):
    data = weather(rng, 3).assign_coords(time=xr.date_range("2001-02-29", periods=3, calendar="360_day"))
    found = opened(session, save(data, tmp_path / "4.nc")).to_xarray()
    xr.testing.assert_identical(found, data)

"""Dates of models' calendars, lead times and appending, as a forecaster writes them, against xarray."""

import numpy as np
import pytest
import xarray as xr
from support import records, refused


@pytest.fixture(params=["noleap", "360_day", "all_leap", "julian"])
def days(request, session, tmp_path, rng):
    time = xr.date_range("1899-11-20", periods=300, freq="12h", calendar=request.param)
    data = xr.Dataset({"x": (["time", "lat"], rng.random((300, 3)))}, {"time": time})
    data.to_netcdf(tmp_path / "x.nc")
    session.register("file", tmp_path / "x.nc")
    session.register("held", data)
    return data


@pytest.mark.parametrize("table", ["file", "held"])
def test_parts_of_dates(session, days, table):
    parts = {
        "year": "year",
        "quarter": "quarter",
        "month": "month",
        "day": "day",
        "doy": "dayofyear",
        "hour": "hour",
    }
    listed = ", ".join(f"date_part('{part}', time) AS {part}" for part in parts)
    found = session.sql(f"SELECT {listed} FROM {table}").to_numpy()
    for part, name in parts.items():
        expected = (days.time.dt.month + 2) // 3 if part == "quarter" else getattr(days.time.dt, name)
        np.testing.assert_array_equal(found[part], expected)
    with refused("no part 'dow'"):
        session.sql(f"SELECT date_part('dow', time) FROM {table}").to_arrow()


def test_a_calendar_follows_its_dates(session, days):
    query = """SELECT date_part('doy', last) AS doy, first = '1899-11-20' AS is_first,
            month = '11' AS is_november
        FROM (SELECT max(coalesce(time, NULL)) AS last, min(time) AS first, min(substr(time, 6, 2)) AS month
            FROM file FULL JOIN held USING (time) WHERE substr(time, 1, 4) = '1899')"""
    last = days.time.sel(time="1899")[-1].dt.dayofyear
    assert records(session, query) == [{"doy": last, "is_first": True, "is_november": True}]
    for date in ["date_trunc('day', time)", "time::date"]:
        with refused("Gregorian"):
            session.sql(f"SELECT date_part('doy', day) FROM (SELECT {date} AS day FROM file)").to_arrow()


def test_a_climatology_by_day_of_the_year(session, days):
    query = "SELECT extract(doy FROM time) AS d, tensor_mean_agg(x) AS x FROM file GROUP BY d ORDER BY d"
    np.testing.assert_allclose(session.sql(query).to_numpy("x"), days.x.groupby("time.dayofyear").mean())


@pytest.mark.parametrize(
    ("condition", "first", "last"),
    [
        ("time = '1900-02-01'", "1900-02-01T00", "1900-02-01T00"),
        ("time IN ('1900-02-01 12:00', '1900-02-02')", "1900-02-01T12", "1900-02-02T00"),
        ("time BETWEEN '1900-01-01' AND '1900-01-30'", "1900-01-01", "1900-01-30T00"),
        ("'1900-03-01' < time", "1900-03-01T12", None),
    ],
)
def test_a_date_is_its_first_instant(session, days, condition, first, last):
    found = session.sql(f"SELECT x FROM file WHERE {condition}").to_numpy("x")
    np.testing.assert_array_equal(found, days.x.sel(time=slice(first, last)))


def test_lead_times_beside_whole_days(session, rng):
    steps = np.arange(11) * np.timedelta64(12, "h")
    session.register(
        "t", {"x": xr.DataArray(rng.random((2, 11, 3)), {"step": steps}, ["init", "step", "lat"])}
    )
    query = "SELECT count(*) AS n FROM unbatch(t, 'step') WHERE step_coord <= INTERVAL '1 day'"
    assert records(session, query) == [{"n": 2 * (steps <= np.timedelta64(1, "D")).sum()}]


def test_a_dataset_as_one_row(session, rng):
    mask = xr.Dataset({"land": (["lat", "lon"], rng.random((3, 4)))}, {"lat": [60, 30, 0]})
    session.register("t", mask, rows="whole")
    xr.testing.assert_equal(session.table("t").to_xarray("land").squeeze("row"), mask.land)


def test_coarsening_that_skips_nan(session, rng):
    x = xr.DataArray(
        np.where(rng.random((3, 4, 6)) < 0.6, np.nan, rng.random((3, 4, 6))), dims=["t", "y", "x"]
    )
    session.register("t", {"v": x})
    found = session.sql("SELECT tensor_coarsen(v, {y: 2, x: 2}, 'nanmean') AS v FROM t").to_numpy("v")
    np.testing.assert_allclose(found, x.coarsen(y=2, x=2).mean())


def test_the_select_list_that_wrote_a_store_does_not_swap_its_variables(session, tmp_path, rng):
    data = xr.Dataset({name: (["time", "lat"], rng.random((4, 3))) for name in "vu"}, {"time": range(4)})
    session.register("t", data)
    session.sql(f"COPY (SELECT time, v, u FROM t LIMIT 2) TO '{tmp_path}/x.zarr'")
    session.register("store", tmp_path / "x.zarr")
    for columns in ["time, v, u", "time, v * 2, u * 2"]:
        with refused("INSERT INTO store (time, u, v)"):
            session.sql(f"INSERT INTO store SELECT {columns} FROM t WHERE time > 1")
    session.sql("INSERT INTO store (time, v, u) SELECT time, v, u FROM t WHERE time > 1")
    xr.testing.assert_equal(xr.open_zarr(tmp_path / "x.zarr").load(), data)

"""A frame as a Dataset, and along one of its columns."""

import datetime

import numpy as np
import pytest
import xarray as xr
from located import COORDS, assert_grid, grid, scrambled, shuffled
from support import refused


@pytest.fixture
def dataset(rng):
    dataset = xr.Dataset(
        {
            "wind": grid(rng, "time", "lat", "step", rows=0, dtype="float32").assign_attrs(units="m/s"),
            "height": grid(rng, "lat", rows=0, dtype="int16").assign_attrs(range=[0, 9], worst=np.inf),
            "count": ("time", np.arange(6, dtype="uint8"), {"long_name": 'a "count", NaN'}),
            "name": ("time", list("abcdef")),
            "issued": ("time", COORDS["time"] - np.timedelta64(1, "ns")),
            "age": ("time", COORDS["time"] - COORDS["time"][0]),
            "gravity": 9.5,
        },
        attrs={"title": "Météo", "version": 3},
    )
    dataset.lat.attrs["units"], dataset.time.attrs["axis"] = "degrees_north", "T"
    return dataset


@pytest.mark.parametrize("along", ["time", "lat", "step"])
def test_a_dataset_comes_back_identical(session, dataset, along):
    session.register("t", dataset, along=along)
    found = session.table("t").to_xarray()
    xr.testing.assert_identical(found.transpose(*dataset.wind.dims), dataset)
    assert [found[name].dtype for name in ("wind", "height", "count")] == ["float32", "int16", "uint8"]
    assert next(iter(found.wind.dims)) == along


def test_rows_that_are_picked_and_ordered_keep_their_attributes(session, dataset):
    session.register("t", dataset)
    found = session.sql("SELECT * FROM t WHERE count > 1 ORDER BY time DESC").to_xarray()
    xr.testing.assert_identical(found, dataset.isel(time=[5, 4, 3, 2]))


def test_only_a_column_that_passes_through_keeps_its_attributes(session, dataset):
    session.register("t", dataset)
    found = session.sql("SELECT time, wind AS gust, wind * wind AS wind FROM t").to_xarray()
    xr.testing.assert_identical(found.gust, dataset.wind.rename("gust"))
    assert found.wind.attrs == {}
    relabelled = session.sql("SELECT tensor_label(height, 'lat', [1, 2, 3, 4, 500]) AS h FROM t").to_xarray()
    assert relabelled.lat.attrs == {}


def test_one_column_along_another(session, dataset):
    session.register("t", dataset)
    frame = session.sql("SELECT time, name, wind FROM t")
    expected = dataset.wind.assign_coords(name=dataset.name)
    xr.testing.assert_identical(frame.to_xarray("wind", along="time"), expected)
    xr.testing.assert_identical(frame.to_xarray("wind", along="name"), expected.swap_dims(time="name"))
    assert frame.to_xarray("wind").dims == ("row", "lat", "step")


def test_groups_become_a_dimension(session, dataset):
    session.register("t", dataset)
    query = (
        "SELECT date_part('hour', time) AS hour, tensor_mean_agg(wind) AS wind FROM t GROUP BY 1 ORDER BY 1"
    )
    assert_grid(session.sql(query).to_xarray(along="hour").wind, dataset.wind.groupby("time.hour").mean())


def test_columns_in_other_orders_are_aligned(session, rng):
    a, b = grid(rng, "lat", "time"), grid(rng, "lat", "time")
    session.register("t", {"a": a, "b": scrambled(rng, b), "c": shuffled(rng, b)})
    found = session.table("t").to_xarray()
    for name, expected in {"a": a, "b": b, "c": b}.items():
        assert_grid(found[name], expected)


def test_a_static_variable_that_a_join_made_differ_keeps_its_rows(session, dataset):
    session.register("t", dataset)
    session.register("u", dataset.assign(height=dataset.height * 2))
    found = session.sql("SELECT 0 AS n, height FROM t UNION SELECT 1, height FROM u ORDER BY n").to_xarray(
        along="n"
    )
    np.testing.assert_array_equal(found.height, [dataset.height, dataset.height * 2])


def test_no_rows(session, dataset):
    session.register("t", dataset[["wind", "name", "issued"]])
    found = session.sql("SELECT * FROM t WHERE name = 'z'").to_xarray()
    xr.testing.assert_equal(found, dataset[["wind", "name", "issued"]].isel(time=[]))
    assert found.time.dtype.kind == "M"


def test_nulls_among_plain_values(session):
    day = datetime.date(2020, 1, 2)
    session.register("t", {"f": [0.5, None], "i": [2**60 + 1, None], "s": ["a", None], "d": [day, None]})
    found = session.table("t").to_xarray()
    assert [found[name].isnull().values.tolist() for name in "fisd"] == [[False, True]] * 4
    assert [found[name].values[0] for name in "fisd"] == [0.5, 2**60 + 1, "a", np.datetime64(day)]
    assert found.f.dtype == "float64"


@pytest.mark.parametrize("calendar", ["standard", "noleap", "360_day"])
@pytest.mark.parametrize("along", ["time", "lat"])
def test_calendars_bounds_and_other_coordinates_come_back(session, rng, calendar, along):
    days = xr.date_range("2001-02-27", periods=5, calendar=calendar, use_cftime=calendar != "standard")
    dataset = xr.Dataset(
        {
            "x": (("time", "lat"), rng.random((4, 5))),
            "bounds": (("time", "end"), np.stack([days[:4], days[1:]], 1)),
        },
        {
            "time": days[:4],
            "lat": COORDS["lat"],
            "area": ("lat", rng.random(5)),
            "day": ("time", np.arange(4)),
        },
    )
    session.register("t", dataset, along=along)
    found = session.table("t").to_xarray()
    xr.testing.assert_identical(found.transpose("time", "lat", "end").reset_coords(), dataset.reset_coords())


@pytest.mark.parametrize(
    ("columns", "along", "words"),
    [
        ("a, tensor_slice(a, 'lat', 1) AS b", None, ["'b'", "'lat'"]),
        ("a, tensor_slice(tensor_flip(a, 'lat'), 'lat', 1) AS b", None, ["'lat'"]),
        ("a, id AS lat", None, ["'lat'", "another name"]),
        ("a, id AS lat", "lat", ["'lat'", "another name"]),
        ("a, id", "a", ["'a'", "one number"]),
        ("a, id", "idd", ["'id'"]),
        ("a, {n: id} AS s", None, ["'s'"]),
        ("tensor_slice(a, 'lat', id) AS b", None, ["'b'", "one shape"]),
        ("array_repeat('u', id) AS b", None, ["'b'", "one shape"]),
    ],
)
def test_refusals(session, rng, columns, along, words):
    session.register("t", {"id": np.arange(3), "a": grid(rng, "lat")})
    with refused(*words):
        session.sql(f"SELECT {columns} FROM t").to_xarray(along=along)

"""xarray's objects as tables."""

import datetime

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from located import COORDS, assert_grid, bare, flipped, grid, rows_of, scrambled, shuffled, value
from support import column, records, refused


def test_a_list_of_grids_takes_the_order_of_the_first(session, rng):
    x = grid(rng, "lat", "time", "level")
    session.register("t", {"x": [None, x[0], flipped(x[1]), scrambled(rng, x[2])]})
    assert_grid(session.sql("SELECT x FROM t WHERE x IS NOT NULL").to_xarray("x"), x)


def test_a_list_of_square_grids_is_not_transposed(session, rng):
    x = bare(grid(rng, "level", "step"))
    session.register("t", {"x": [x[0], x[1].T, x[2]]})
    assert_grid(value(session, "x"), x)


def test_a_list_of_other_grids_is_refused_until_col_cfg_says_how_they_pair(session, rng):
    x = grid(rng, "lat", "level")
    rows = {"x": [x[0], x[1], x[2].assign_coords(lat=x.lat + 1)]}
    with refused("'x'", "rows 0 and 2", "'lat'", "61.1", "coords: false"):
        session.register("t", rows)
    for coords, expected in [
        (False, bare(x)),
        ({"lat": False}, bare(x, "lat")),
        ({"lat": [1, 2, 3, 4, 5]}, x.assign_coords(lat=[1, 2, 3, 4, 5])),
    ]:
        session.register("t", rows, {"x": {"coords": coords}})
        assert_grid(value(session, "x"), expected)


def test_series_of_other_lengths_need_their_times_dropped(session, rng):
    x = grid(rng, "time", "level")
    rows = [x[0, :2], x[1, 1:], x[2, :0]]
    with refused("'time'", "coords: false"):
        session.register("t", {"x": rows})
    session.register("t", {"x": rows}, "x: {coords: {time: false}}")
    assert_grid(value(session, "tensor_sum(x, 'time')"), rows_of(*(row.sum("time") for row in rows)))


INDEXES = {
    "objects": np.array([3, 1, 2], object),
    "dates": np.array([datetime.date(2020, 1, day) for day in (3, 1, 2)]),
    "zoned": pd.date_range("2020-01-01", periods=3, tz="Europe/Paris"),
    "far": np.array(["0001-01-01", "2020-01-01", "3000-01-01"], "M8[s]"),
    "periods": pd.period_range("2020-01", periods=3, freq="M"),
    "intervals": pd.interval_range(0, 3),
    "categories": pd.CategoricalIndex(["b", "a", "c"]),
    "bytes": np.array([b"b", b"a", b"c"]),
    "booleans": np.array([True, False]),
    "big-endian": np.array([3, 1, 2], ">f4"),
    "noleap": xr.date_range("2020-02-28", periods=3, calendar="noleap", use_cftime=True),
}


@pytest.mark.parametrize("kind", INDEXES)
def test_any_index_is_aligned_between_tables(session, kind):
    keys = INDEXES[kind]
    x = xr.DataArray([[1, 10, 100][: len(keys)]], {"d": keys}, ["row", "d"])
    session.register("t", {"a": x})
    session.register("u", {"b": flipped(x)})
    assert column(session, "SELECT tensor_dot(a, b) FROM t, u").to_pylist() == [xr.dot(x, x).item()]


def test_stacked_dimensions_are_aligned(session, rng):
    x = grid(rng, "lat", "level")
    a, b = x.stack(cell=["lat", "level"]), shuffled(rng, x).stack(cell=["lat", "level"])
    session.register("t", {"a": a})
    session.register("u", {"b": b[:1]})
    found = column(session, "SELECT tensor_dot(a, b) FROM t, u")
    np.testing.assert_array_equal(found, xr.dot(x, x[0]))


def packed(rng):
    raw = grid(rng, "lat", "level", dtype="int16")
    raw[0, 1], raw[2, :, 0] = -32767, -1
    attrs = {"_FillValue": np.int16(-32767), "scale_factor": 0.25, "add_offset": 273.0, "units": "K"}
    return raw.assign_attrs(attrs)


@pytest.mark.parametrize(
    "attrs",
    [{}, {"scale_factor": np.float32(0.1), "add_offset": np.float32(1)}, {"_Unsigned": "true"}],
    ids=str,
)
def test_undecoded_values_are_decoded(session, rng, attrs):
    raw = packed(rng).assign_attrs(attrs)
    expected = xr.decode_cf(raw.to_dataset(name="x")).x
    for source in ({"x": raw}, {"x": raw.variable}, {"x": list(raw)}, raw.to_dataset(name="x")):
        session.register("t", source)
        found = value(session, "x")
        np.testing.assert_array_equal(found.values, expected.values, strict=True)
    assert_grid(value(session, "$1", [raw[0]]), expected[0])
    assert raw.dtype == "int16"
    assert "_FillValue" in raw.attrs


def test_plain_columns_and_coordinates_are_decoded(session):
    x = xr.DataArray([[1, 2], [3, 4]], {"d": ("d", [1, 2], {"scale_factor": 0.5})}, ["row", "d"])
    session.register("t", {"x": x, "n": xr.DataArray([-9, 5], dims="row", attrs={"missing_value": -9})})
    assert_grid(value(session, "x * n"), x.assign_coords(d=[0.5, 1]) * xr.DataArray([np.nan, 5], dims="row"))


def test_decoding_can_be_left_out(session, rng):
    raw = packed(rng)
    session.register("t", {"x": raw}, decode=False)
    assert_grid(value(session, "x"), raw)
    with refused("'decode'"):
        session.register("t", {"x": raw}, decode="perhaps")


def test_dates_of_other_calendars_are_text(session, rng):
    days = xr.date_range("2001-02-28", periods=5, calendar="360_day", use_cftime=True)
    x = xr.DataArray(rng.random((2, 5)), {"time": days}, ["row", "time"])
    session.register("t", {"x": x})
    texts = x.assign_coords(time=[day.isoformat() for day in days])
    assert column(session, "SELECT tensor_labels(x, 'time') FROM t")[0].as_py() == list(texts.time.values)
    found = value(session, "tensor_sum(tensor_between(x, 'time', '2001-02-29', '2001-02'), 'time')")
    assert_grid(found, x.sel(time=slice("2001-02-29", "2001-02")).sum("time"))
    assert_grid(value(session, "tensor_sel(x, 'time', $1)", [days[2]]), x.sel(time=days[2]))
    for some in (days[1:3], list(days[1:3]), x.time[1:3]):
        assert_grid(value(session, "tensor_sum(tensor_sel(x, 'time', $1))", [some]), x[:, 1:3].sum("time"))
    session.register("t", x.to_dataset(name="x"), along="time")
    assert column(session, "SELECT time FROM t").to_pylist() == list(texts.time.values)


@pytest.fixture
def dataset(rng):
    return xr.Dataset(
        {
            "wind": grid(rng, "lat", "time", "level", rows=0),
            "rain": grid(rng, "time", "lat", rows=0),
            "height": grid(rng, "lat", rows=0),
            "gravity": 9.5,
        },
        {"hour": ("time", COORDS["time"].astype("M8[h]").astype(int) % 24)},
    )


@pytest.mark.parametrize("along", [None, "time", "lat", "level"])
def test_rows_run_along_time_or_as_asked(session, dataset, along):
    session.register("t", dataset, **({"along": along} if along else {}))
    dim = along or "time"
    found = session.sql(f"SELECT {dim}, wind * rain - height * gravity AS r FROM t").to_xarray("r", along=dim)
    assert_grid(found, dataset.wind * dataset.rain - dataset.height * dataset.gravity)


def test_coordinates_along_the_rows_are_columns(session, dataset):
    session.register("t", dataset)
    found = records(
        session, "SELECT hour, tensor_sum(rain) AS rain FROM t WHERE time = '2020-02-01T06:00:00'"
    )
    assert found == [{"hour": 6, "rain": dataset.rain.sel(time="2020-02-01T06").sum().item()}]


def test_other_coordinates_are_columns_too(session, rng, dataset):
    dataset = dataset.assign_coords(area=grid(rng, "lat", "level", rows=0), run=7)
    session.register("t", dataset)
    found = session.sql("SELECT time, wind * area + run AS r FROM t").to_xarray("r", along="time")
    assert_grid(found, dataset.wind * dataset.area + 7)


def test_along_needs_a_dimension_of_a_dataset(session, dataset):
    with refused("'tim'", "time"):
        session.register("t", dataset, along="tim")
    with refused("'along'", "Dataset"):
        session.register("t", {"x": dataset.rain}, along="time")


def test_bins_and_missing_text_are_plain_columns(session, rng):
    bins = grid(rng, "lat", "level", rows=0).groupby_bins("lat", [-90, 0, 90]).mean()
    names = xr.DataArray(["south", "north"], dims="lat_bins").astype(object)
    session.register("t", xr.Dataset({"x": bins, "name": names.where(names == "north")}), along="lat_bins")
    assert records(session, "SELECT lat_bins, name FROM t") == [
        {"lat_bins": "(-90, 0]", "name": None},
        {"lat_bins": "(0, 90]", "name": "north"},
    ]

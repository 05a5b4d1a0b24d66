"""Packed numbers, missing values and times are decoded as xarray decodes them."""

import cftime
import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from gridded import KINDS, QUIET, assert_table, assert_values, load, opened, save, values, weather
from support import refused

pytestmark = QUIET

kinds = pytest.mark.parametrize("kind", KINDS)
f4, f8 = np.float32, np.float64


def raw(path, format="NETCDF4", **variables):
    """Stores each variable's elements and attributes as they are given, along `time`."""
    with netCDF4.Dataset(path, "w", format=format) as file:
        file.createDimension("time", None)
        for name, (x, attributes) in variables.items():
            attributes = dict(attributes)
            own = file.createVariable(name, x.dtype, ("time",), fill_value=attributes.pop("_FillValue", None))
            own.set_auto_maskandscale(False)
            own.setncatts(attributes)
            own[:] = x
    return path


@kinds
def test_what_xarray_packs(session, tmp_path, rng, kind):
    data = weather(rng)
    data["count"] = data["count"].where(data["count"] > 0)
    data["t2m"], data["wind"] = data.t2m.where(data.t2m > 275), data.wind.where(data.wind > 275)
    data["height"][2, 3], data["frozen"] = np.nan, data.t2m < 280
    encoding = {
        "t2m": {"dtype": "int16", "scale_factor": 0.01, "add_offset": 280.0, "_FillValue": -32768},
        "wind": {"_FillValue": -9999.0},
        "count": {"dtype": "int8", "_FillValue": -1},
        "height": {"_FillValue": f4(1e20)},
    }
    path = save(data, tmp_path / kind, {"time": 4, "lat": 3}, encoding)
    assert_table(opened(session, path), load(path))
    stored = load(path, decode_cf=False)
    opened(session, path, decode=False)
    for name in ["time", "t2m", "wind", "count"]:
        assert_values(values(session, f'SELECT "{name}" FROM t'), stored[name], name)


@pytest.mark.parametrize("format", ["NETCDF3_64BIT_DATA", "NETCDF4"])
@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "u2", "i4", "i8", "f4", "f8"])
def test_each_mix_of_attributes(session, tmp_path, dtype, format):
    x = np.array([0, 1, 2, 3, 77, 127, -1, -128]).astype(dtype)
    mixes = {
        "fill": {"_FillValue": x[1]},
        "zero_fill": {"_FillValue": x[0]},
        "missing": {"missing_value": x[2]},
        "several": {"_FillValue": x[1], "missing_value": x[2:4]},
        "range": {"valid_range": x[1:3]},
        "singles": {"scale_factor": f4(0.1), "add_offset": f4(273.15), "_FillValue": x[6]},
        "doubles": {"scale_factor": f8(0.1), "add_offset": f8(273.15), "_FillValue": x[6]},
        "mixed": {"scale_factor": f4(0.1), "add_offset": f8(273.15)},
        "single_scale": {"scale_factor": f4(0.1)},
        "double_scale": {"scale_factor": f8(-0.1)},
        "single_offset": {"add_offset": f4(0.1)},
    }
    if dtype[0] != "f" and x.itemsize < 8:
        other = {"_Unsigned": "true" if dtype[0] == "i" else "false"}
        mixes |= {
            "sign": other,
            "sign_fill": other | {"_FillValue": x[6]},
            "sign_packed": other | mixes["singles"],
        }
    path = raw(tmp_path / "x.nc", format, **{name: (x, attributes) for name, attributes in mixes.items()})
    assert_table(opened(session, path), load(path))


def test_a_large_integer_next_to_the_fill(session, tmp_path):
    path = raw(
        tmp_path / "x.nc", x=(np.array([2**31 - 1, 2**31 - 2], "i4"), {"_FillValue": np.int32(2**31 - 1)})
    )
    assert_table(opened(session, path), load(path))


@pytest.mark.parametrize(
    "units",
    [
        "days since 2000-01-01",
        "hours since 1900-01-01 00:00:00.0",
        "Hours since 1900-1-1 6:30",
        "minute since 2000-01-01T12:00:00Z",
        "seconds since 1970-01-01 00:00:00 UTC",
        "seconds since 1992-10-8 15:15:42.5 -6:00",
        "seconds since 2000-01-01T00:00:00+05:30",
        "milliseconds since 2000-01-01 12",
        "microseconds since 2000-01",
        "nanoseconds since 2000-01-01 00:00:00.000000001",
        "days since 20000301",
        "hours since 20000301T120000",
    ],
)
def test_spellings_of_units(session, tmp_path, units):
    path = raw(tmp_path / "x.nc", time=(np.array([-400, 0, 1, 36525], "i4"), {"units": units}))
    assert_table(opened(session, path), load(path))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_times_in_floats(session, tmp_path, dtype):
    counts = np.array([-1.25, 0, 0.5, 45000.125], dtype)
    gaps = np.array([np.nan, 1.5, -999, 2], dtype)
    units = {"units": "days since 1900-01-01"}
    path = raw(tmp_path / "x.nc", time=(counts, units), seen=(gaps, units | {"_FillValue": gaps[2]}))
    assert_table(opened(session, path), load(path))


@pytest.mark.parametrize("calendar", ["standard", "proleptic_gregorian"])
def test_an_origin_before_the_reform(session, tmp_path, calendar):
    attributes = {"units": "hours since 1-1-1 00:00:0.0", "calendar": calendar}
    path = raw(tmp_path / "x.nc", time=(17_067_072.0 + 6 * np.arange(4), attributes))
    assert_table(opened(session, path), load(path))


@pytest.mark.parametrize(
    "calendar",
    ["noleap", "365_day", "all_leap", "366_day", "360_day", "julian", "standard", "proleptic_gregorian"],
)
def test_dates_that_timestamps_cannot_hold_are_text(session, tmp_path, rng, calendar):
    counts = (
        np.concatenate([np.arange(-3, 30), np.arange(430, 520), rng.integers(-500_000, 400_000, 300)]) + 0.25
    )
    attributes = {"units": "days since 1582-10-01", "calendar": calendar}
    path = raw(tmp_path / "x.nc", time=(counts, attributes))
    assert_values(values(session, f"FROM '{path}'"), cftime.num2date(counts, **attributes))


@kinds
@pytest.mark.parametrize(("calendar", "year"), [("standard", 2000), ("noleap", 2000), ("standard", 2290)])
def test_bounds_are_in_their_coordinates_units(session, tmp_path, kind, calendar, year):
    attributes = {"units": f"days since {year}-02-27", "calendar": calendar, "bounds": "time_bnds"}
    edges = np.arange(5.0)
    data = xr.Dataset(
        {"time_bnds": (("time", "nv"), np.stack([edges[:-1], edges[1:]], 1))},
        {"time": ("time", edges[:-1] + 0.5, attributes)},
    )
    path = save(data, tmp_path / kind)
    assert_table(opened(session, path), load(path))


@kinds
def test_times_and_durations_with_gaps(session, tmp_path, rng, kind):
    data = xr.Dataset(
        {
            "x": (("time", "step"), rng.random((3, 2))),
            "seen": ("time", pd.to_datetime(["2001-02-03 04:00", None, "1960-01-01 00:00"]).as_unit("ns")),
            "age": ("time", pd.to_timedelta(["1h", None, "-3D"]).as_unit("ns")),
            "wet": ("time", [1.0, 2.0, 3.0], {"units": "days"}),
        },
        {
            "time": pd.date_range("2020", periods=3, unit="ns"),
            "step": pd.to_timedelta(["6h", "12h"]).as_unit("ns"),
        },
    )
    filled = {"dtype": "int32", "_FillValue": -99}
    path = save(data, tmp_path / kind, encoding={"seen": filled, "age": filled})
    assert_table(opened(session, path), data)
    assert_values(values(session, "SELECT tensor_sel(x, 'step', INTERVAL '12 hours') FROM t"), data.x[:, 1])


@kinds
def test_packed_coordinates(session, tmp_path, rng, kind):
    data = weather(rng)
    path = save(
        data, tmp_path / kind, encoding={"lat": {"dtype": "int16", "scale_factor": 0.5, "_FillValue": -1}}
    )
    assert_values(
        values(session, f"SELECT tensor_sel(t2m, 'lat', 57.5) FROM '{path}'"), data.t2m.sel(lat=57.5)
    )


def test_a_scale_that_is_no_number(session, tmp_path):
    x = np.arange(3, dtype="i2")
    path = raw(tmp_path / "x.nc", x=(x, {"scale_factor": "large"}), y=(x, {}))
    assert_values(values(session, f"SELECT y FROM '{path}'"), x)
    with refused("'x'", "scale_factor"):
        values(session, f"SELECT x FROM '{path}'")
    opened(session, path, decode=False)
    assert_values(values(session, "SELECT x FROM t"), x)

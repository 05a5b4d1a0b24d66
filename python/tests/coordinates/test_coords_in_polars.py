"""Polars' frames keep coordinates, and its expressions go by them."""

import datetime

import numpy as np
import polars as pl
import pytest
import tensql
import xarray as xr
from located import COORDS, assert_grid, grid, narrowed, scrambled, value
from support import assert_mentions

A, B = tensql.col("a"), tensql.col("b")
MIDNIGHT = datetime.datetime(2020, 2, 1)

EXPRESSIONS = {
    "arithmetic": (lambda: (A - B) * B, lambda a, b: (a - b) * b),
    "where": (lambda: (A > 40).tensor.where(B, A), lambda a, b: xr.where(a > 40, b, a)),
    "dot": (lambda: A.tensor.dot(B, "lat"), lambda a, b: xr.dot(a, b, dim="lat")),
    "stack": (lambda: A.tensor.stack(B, name="member"), lambda a, b: xr.concat([a, b], "member")),
    "mask": (lambda: A.tensor.sum("lat", B > 40), lambda a, b: a.where(b > 40).sum("lat")),
    "weights": (
        lambda: A.tensor.weighted_mean_agg("lat", B),
        lambda a, b: a.weighted(b).mean(["row", "lat"]),
    ),
    "coord": (lambda: A * A.tensor.coord("lat"), lambda a, b: a * a.lat),
    "sel a list": (lambda: A.tensor.sel("lat", [0.3, 60.1]), lambda a, b: a.sel(lat=[0.3, 60.1])),
    "sel an array": (lambda: A.tensor.sel("lat", COORDS["lat"][::2]), lambda a, b: a[:, ::2]),
    "sel a time": (lambda: A.tensor.sel("time", MIDNIGHT), lambda a, b: a.sel(time=MIDNIGHT)),
    "sel times": (lambda: A.tensor.sel("time", COORDS["time"][::-2]), lambda a, b: a[:, :, ::-2]),
    "sel a column": (
        lambda: A.tensor.sel("time", pl.col("at")),
        lambda a, b: a.isel(time=xr.DataArray([3, 4, 5], dims="row")),
    ),
    "nearest": (lambda: A.tensor.sel("lat", 20, "nearest"), lambda a, b: a.sel(lat=20, method="nearest")),
    "interp": (lambda: A.tensor.interp("lat", [5.0, 70.0]), lambda a, b: a.interp(lat=[5.0, 70.0])),
    "between text": (lambda: A.tensor.between("time", None, "2020-01"), lambda a, b: a.sel(time="2020-01")),
    "between times": (
        lambda: A.tensor.between("time", MIDNIGHT, COORDS["time"][4]),
        lambda a, b: a.sel(time=slice(MIDNIGHT, COORDS["time"][4])),
    ),
    "label with durations": (
        lambda: A.tensor.label("lat", np.arange(5).astype("m8[h]")),
        lambda a, b: a.assign_coords(lat=np.arange(5).astype("m8[h]")),
    ),
    "label with float32": (
        lambda: B.tensor.sum() + A.tensor.label("lat", COORDS["lat"].astype("float32")) - A,
        lambda a, b: narrowed(b.sum(["lat", "time"]) + a - a),
    ),
}


@pytest.fixture
def sides(rng):
    a, b = grid(rng, "lat", "time"), grid(rng, "lat", "time")
    return a, b, tensql.to_polars({"a": a, "b": scrambled(rng, b), "at": COORDS["time"][3:]})


def read(session, frame):
    session.register("t", frame)
    return value(session, "r")


@pytest.mark.parametrize("name", EXPRESSIONS)
def test_expressions(session, sides, name):
    (a, b, frame), (ours, theirs) = sides, EXPRESSIONS[name]
    assert_grid(read(session, frame.select(r=ours())), theirs(a, b))


def test_a_constant_is_aligned(session, rng, sides):
    a, b, frame = sides
    other = scrambled(rng, b[0])
    assert_grid(read(session, frame.select(r=A * other - tensql.lit(other))), a * b[0] - b[0])


def test_other_coordinates_are_refused(sides):
    a, _, frame = sides
    with pytest.raises(pl.exceptions.PolarsError) as caught:
        frame.select(A - a[0].assign_coords(lat=a.lat + 1))
    assert_mentions(str(caught.value), ["'lat'", "61.1"])


def test_polars_own_operations_do_not_mix_orders(rng):
    a = grid(rng, "lat")
    frame = tensql.to_polars({"id": np.arange(3), "a": a, "b": a[:, ::-1]})
    with pytest.raises(pl.exceptions.PolarsError):
        pl.concat([frame.select(r="a"), frame.select(r="b")])
    with pytest.raises(pl.exceptions.PolarsError):
        frame.select(pl.when(pl.col("id") == 0).then("a").otherwise("b"))


def test_coordinates_survive_polars_files_and_scans(session, sides, tmp_path):
    a, b, frame = sides
    frame.reverse().write_parquet(tmp_path / "t.parquet")
    for lazy in (pl.scan_parquet(tmp_path / "t.parquet"), tensql.scan_polars(tmp_path / "t.parquet")):
        assert_grid(read(session, lazy.select(r=A - B).collect(engine="streaming")), (a - b)[::-1])

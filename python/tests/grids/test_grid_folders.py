"""Folders and globs of grids are joined along the rows."""

import numpy as np
import pytest
import tensql
import xarray as xr
from gridded import KINDS, QUIET, assert_table, assert_values, load, opened, save, values, weather
from support import assert_mentions, refused

pytestmark = QUIET

kinds = pytest.mark.parametrize("kind", KINDS)
PARTS = {1: slice(0, 4), 2: slice(4, 5), 10: slice(5, 10)}


def split(data, folder, kind, change=lambda part: part, changed=10):
    for number, rows in PARTS.items():
        part = data.isel(time=rows)
        save(
            change(part) if number == changed else part,
            folder / f"part{number}-{kind}",
            {"lat": 4},
        )
    return folder


@kinds
def test_folders_and_globs(session, tmp_path, rng, kind):
    data = weather(rng)
    split(data, tmp_path, kind)
    (tmp_path / "README.md").write_text("notes")
    assert_table(opened(session, tmp_path), data)
    assert_table(session.sql(f"FROM '{tmp_path}/part?-{kind}'"), data.isel(time=slice(5)))
    assert_table(
        session.sql("SELECT * FROM t WHERE time >= '2020-01-01T18:00:00' LIMIT 4"),
        data.isel(time=slice(3, 7)),
    )
    assert_values(session.table("t")[[9, 4, 0]]["t2m"], data.t2m[[9, 4, 0]])
    opened(session, tmp_path, file_name="file")
    names = values(session, "SELECT file FROM t")
    assert names[0].endswith(f"part1-{kind}") and names[-1].endswith(f"part10-{kind}")


@pytest.mark.parametrize(("kind", "changed"), [("4.nc", 1), ("3.zarr", 10)])
@pytest.mark.parametrize(
    "change",
    [
        lambda part: part.isel(lat=slice(None, None, -1)),
        lambda part: part.roll(lon=2, roll_coords=True),
        lambda part: part.assign_coords(lat=part.lat.astype("float32")),
        lambda part: part[["height", "count", "wind", "t2m"]],
    ],
    ids=["flipped", "rolled", "float32", "reordered"],
)
def test_a_file_in_another_order_is_aligned(session, tmp_path, rng, kind, change, changed):
    data = weather(rng, 10, 7, 7)
    frame = opened(session, split(data, tmp_path, kind, change, changed))
    first = load(tmp_path / f"part1-{kind}")
    data = data.sel(lat=first.lat.values, lon=first.lon.values)
    assert_table(frame, data)
    for call, expected in {
        "tensor_sel(t2m, 'lat', 57.5)": data.t2m.sel(lat=57.5),
        "tensor_select(t2m, 'lon', 1)": data.t2m.isel(lon=1),
        "tensor_slice(t2m, 'lat', 1, 4)": data.t2m.isel(lat=slice(1, 4)),
        "tensor_take(tensor_sel(t2m, 'lon', [60, 0]), 'lat', [5, 0])": data.t2m.sel(lon=[60, 0]).isel(
            lat=[5, 0]
        ),
    }.items():
        assert_values(values(session, f"SELECT {call} FROM t"), expected, call)


def test_dimensions_in_another_order_are_an_error(session, tmp_path, rng):
    split(weather(rng, 10, 7, 7), tmp_path, "4.nc", lambda part: part.transpose("time", "lon", "lat"))
    with refused("part1-4.nc", "part10-4.nc"):
        opened(session, tmp_path)


def test_text_in_a_flipped_file_is_aligned_or_refused(session, tmp_path, rng):
    data = weather(rng, 10, 3, 2).assign(zone=("lat", ["north", "middle", "south"]))
    split(data, tmp_path, "4.nc", lambda part: part.isel(lat=[2, 1, 0]))
    try:
        assert_table(opened(session, tmp_path), data)
    except tensql.Error as error:
        assert_mentions(str(error), ["'zone'", "part10-4.nc"])


def test_other_coordinates_are_an_error(session, tmp_path, rng):
    data = weather(rng)
    split(data, tmp_path, "4.nc", lambda part: part.assign_coords(lat=part.lat + 0.25))
    with refused("lat", "part10-4.nc"):
        opened(session, tmp_path).to_arrow()
    session.register("t", tmp_path, {name: {"coords": False} for name in ["t2m", "wind", "height"]})
    assert_values(values(session, "SELECT t2m FROM t"), data.t2m)


def test_each_file_has_its_own_packing_and_static_values(session, tmp_path, rng):
    parts = [weather(rng, 3, start=f"202{number}-01-01") for number in range(3)]
    for number, part in enumerate(parts):
        packing = {"dtype": "int16", "scale_factor": 0.01 * (number + 1), "add_offset": 270.0 + number}
        save(part, tmp_path / f"{number}.nc", encoding={"wind": packing | {"_FillValue": -32768}})
    expected = xr.concat([load(path) for path in sorted(tmp_path.iterdir())], "time", data_vars="all")
    assert_table(opened(session, tmp_path), expected)
    xr.testing.assert_equal(session.table("t").to_xarray(), expected)
    session.sql(f"COPY t TO '{tmp_path}/out/x.zarr'")
    xr.testing.assert_equal(load(tmp_path / "out/x.zarr"), expected)


def test_undecoded_files_do_not_get_the_first_ones_packing(session, tmp_path, rng):
    for number in range(2):
        packing = {"dtype": "int16", "scale_factor": 0.01, "add_offset": 270.0 + number, "_FillValue": -32768}
        save(
            weather(rng, 3, start=f"202{number}-01-01"), tmp_path / f"{number}.nc", encoding={"wind": packing}
        )
    found = opened(session, tmp_path, decode=False).to_xarray()
    assert "add_offset" not in found.wind.attrs and "units" not in found.time.attrs
    assert found.t2m.attrs["units"] == "K"


def test_a_file_without_coordinates_pairs_by_position(session, tmp_path, rng):
    data = weather(rng)
    opened(session, split(data, tmp_path, "4.nc", lambda part: part.drop_vars("lat")))
    assert_values(values(session, "SELECT tensor_sel(t2m, 'lat', 57.5) FROM t"), data.t2m.sel(lat=57.5))


def test_a_file_without_rows(session, tmp_path, rng):
    data = weather(rng)
    split(data, tmp_path, "classic.nc")
    save(data.isel(time=[]), tmp_path / "part3-classic.nc", unlimited_dims=["time"])
    assert_table(opened(session, tmp_path), data)


def test_partitions(session, tmp_path, rng):
    members = [weather(rng, 3), weather(rng, 3)]
    for number, member in enumerate(members):
        save(member, tmp_path / f"member={number}" / "3.zarr")
    assert_values(values(session, f"SELECT t2m FROM '{tmp_path}' WHERE member = 1"), members[1].t2m)
    assert_values(values(session, f"SELECT member FROM '{tmp_path}'"), np.repeat([0, 1], 3))

"""Whole jobs on Zarr and NetCDF against xarray, from opening the files on, and their memory at two sizes."""

import os
import shutil
import tempfile
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import netCDF4
import numpy as np
import tensql
import xarray as xr
import zarr
from contest import against, milliseconds, parser_of, print_header, print_row
from memory import peak_of
from timing import medians

STEPS = 2920
GRID = {"level": [500, 700, 850], "lat": np.linspace(90, -90, 121), "lon": np.arange(240) * 1.5}
WHOLE, TILES = (8, 3, 121, 240), (8, 1, 31, 60)
LIMIT = "200MB"

ANOMALIES = """
    WITH climate AS (
        SELECT date_part('month', time) AS month, tensor_mean_agg(t) AS normal FROM truth GROUP BY month
    )
    SELECT tensor_mean(tensor_abs(t - normal), ['lat', 'lon']) AS y
    FROM truth JOIN climate ON date_part('month', time) = month ORDER BY time"""
RMSE = """
    SELECT tensor_sqrt(tensor_weighted_mean_agg(
        tensor_pow(f.t - o.t, 2), ['lat', 'lon'], tensor_cos(tensor_radians(tensor_coord(o.t, 'lat')))
    )) AS y
    FROM forecast f JOIN truth o USING (time)"""
REGION = """
    SELECT tensor_between(tensor_between(tensor_sel(t, 'level', 850), 'lat', 35, 70), 'lon', 0, 40) AS y
    FROM tiles"""

CHILD = """
import sys, tensql
query, limit, *tables = sys.argv[1:]
session = tensql.Session(memory_limit=limit)
for name, path in zip(tables[::2], tables[1::2]):
    session.register(name, path)
for batch in session.sql(query).batches(8):
    pass
"""


def temperatures(steps: int, seed: int) -> xr.Dataset:
    """A field that follows latitude and the season, with noise in all of its low bits."""
    shape = (steps, *map(len, GRID.values()))
    t = np.random.default_rng(seed).standard_normal(shape, np.float32)
    season = np.cos(np.arange(steps) * 2 * np.pi / 1460)[:, None]
    lat = np.radians(GRID["lat"])
    t += (250 + 30 * np.cos(lat) - 10 * season * np.sin(lat)).astype(np.float32)[:, None, :, None]
    time = np.datetime64("2001-01-01", "ns") + np.arange(steps) * np.timedelta64(6, "h")
    return xr.Dataset({"t": (["time", *GRID], t)}, {"time": time, **GRID})


def store(folder: Path, name: str, steps: int) -> Path:
    path = folder / name
    if not path.exists():
        data, chunks = temperatures(steps, int("forecast" in name)), TILES if "tiles" in name else WHOLE
        if path.suffix == ".nc":
            data.to_netcdf(path, encoding={"t": {"chunksizes": chunks, "zlib": True, "complevel": 1}})
        else:
            data.to_zarr(path, encoding={"t": {"chunks": chunks}})
    return path


def anomalies(truth: Path) -> xr.DataArray:
    by_month = xr.open_zarr(truth).t.groupby("time.month")
    return abs(by_month - by_month.mean()).mean(["lat", "lon"])


def anomalies_in_two_steps(truth: Path) -> xr.DataArray:
    t = xr.open_zarr(truth).t
    normal = t.groupby("time.month").mean().compute()
    return abs(t.groupby("time.month") - normal).mean(["lat", "lon"])


def rmse(forecast: Path, truth: Path) -> xr.DataArray:
    error = xr.open_zarr(forecast).t - xr.open_zarr(truth).t
    return np.sqrt((error**2).weighted(np.cos(np.radians(error.lat))).mean(["time", "lat", "lon"]))


def region(tiles: Path) -> xr.DataArray:
    with xr.open_dataset(tiles) as data:
        return data.t.sel(level=850, lat=slice(70, 35), lon=slice(0, 40)).load()


@dataclass
class Race:
    """`files` are tables by their stems. Of the `peers`, which take their paths, the fastest counts."""

    files: list[str]
    sql: str
    peers: list[Callable[..., xr.DataArray]]
    target: float


RACES = {
    "anomalies": Race(["truth.zarr"], ANOMALIES, [anomalies, anomalies_in_two_steps], 8),
    "rmse": Race(["forecast.zarr", "truth.zarr"], RMSE, [rmse], 3),
    "region_zarr": Race(["tiles.zarr"], REGION, [region], 1.5),
    "region_netcdf": Race(["tiles.nc"], REGION, [region], 1.5),
}


def ten_times(path: Path) -> Path:
    """A folder of ten stores, one after another in time. Those of Zarr share their chunks, by links."""
    folder = path.with_name(f"ten-{path.name.replace('.', '-')}")
    if folder.exists():
        return folder
    folder.mkdir()
    for part in range(10):
        copy = folder / f"{part}{path.suffix}"
        if path.suffix == ".nc":
            with netCDF4.Dataset(shutil.copy(path, copy), "a") as data:
                data["time"].units = f"hours since {2001 + 4 * part}-01-01"
        else:
            shutil.copytree(path, copy, ignore=shutil.ignore_patterns("t"))
            shutil.copytree(path / "t", copy / "t", copy_function=os.link)
            zarr.open_array(copy / "time").attrs["units"] = f"hours since {2001 + 4 * part}-01-01"
            zarr.consolidate_metadata(copy)
    return folder


def peak(race: Race, paths: list[Path]) -> str:
    tables = [each for name, path in zip(race.files, paths, strict=True) for each in (Path(name).stem, path)]
    megabytes = peak_of(race.sql, CHILD, race.sql, LIMIT, *tables, interval=0.002)
    return f"{megabytes:.0f} MB"


def run(name: str, paths: list[Path], rounds: int) -> None:
    race = RACES[name]

    def ours() -> np.ndarray:
        session = tensql.Session()
        for path in paths:
            session.register(path.stem, path)
        return session.sql(race.sql).to_numpy("y")

    jobs = [ours, *(lambda peer=peer: peer(*paths).values for peer in race.peers)]
    found = ours()
    for expected in (job() for job in jobs[1:]):
        if not np.allclose(found.reshape(expected.shape), expected, 1e-4, 0):
            raise SystemExit(f"{name}: disagrees with xarray")
    time, *peers = medians(dict(enumerate(jobs)), rounds).values()
    ratio = against(min(peers) / time, race.target, False)
    peaks = peak(race, paths), peak(race, [*map(ten_times, paths)])
    print_row(f"`{name}`", milliseconds(time), milliseconds(min(peers)), ratio, *peaks)


def main() -> None:
    parser = parser_of(__doc__, RACES)
    parser.set_defaults(rounds=5)
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", "Consolidated metadata")
    print_header("Job", "tensql", "xarray", "xarray / tensql (target)", "Memory", "At ten times the size")
    with tempfile.TemporaryDirectory() as folder:
        for name in arguments.names or RACES:
            paths = [store(Path(folder), file, round(STEPS * arguments.scale)) for file in RACES[name].files]
            os.sync()
            run(name, paths, arguments.rounds)


if __name__ == "__main__":
    main()

"""Coordinates survive being written, and files and chunks in other orders make one table."""

import pickle

import numpy as np
import pytest
import tensql
import xarray as xr
from clusters import Cluster
from located import (
    COORDS,
    ROWS,
    assert_grid,
    bare,
    flipped,
    grid,
    narrowed,
    result,
    rows_of,
    scrambled,
    shuffled,
    value,
)
from support import column, refused

TARGETS = {
    "parquet": "'{}/x.parquet'",
    "arrow": "'{}/x.arrow'",
    "npz": "'{}/x.npz'",
    "safetensors": "'{}/x.safetensors'",
    "datasets": "'{}/x' STORED AS DATASETS",
}
KEYS = [
    np.linspace(90, -90, 721, dtype="float32"),
    np.arange(0, 36, 0.1),
    np.linspace(-1, 1, 7) / 3,
    np.array([1e-300, 1e20, -np.inf, np.nan, 3.0]),
    np.arange(5.0),
    np.array([7], "uint8"),
    np.array([3, 3, 3, 3, 3], "int32"),
    np.array([-(2**63), 0, 2**63 - 1]),
    np.array(["1700-01-01", "1969-12-31T23:59:59.999999999", "2250-06-01T00:00:00.5"], "M8[ns]"),
    np.arange("2020-01", "2021-01", dtype="M8[M]").astype("M8[ns]"),
    COORDS["time"],
    np.array([-1, 0, 1500, 86_400 * 10**9], "m8[ns]"),
    np.arange(5).astype("m8[D]").astype("m8[ns]"),
]


def saved(session, columns, target):
    session.register("source", columns)
    session.sql(f"COPY source TO {target}")
    return target.split("'")[1]


@pytest.mark.parametrize("target", TARGETS)
def test_coordinates_come_back_exactly(session, rng, tmp_path, target):
    columns = {
        f"x{number}": xr.DataArray(rng.random((2, len(keys))), {f"d{number}": keys}, ["row", f"d{number}"])
        for number, keys in enumerate(KEYS)
    }
    session.register("t", saved(session, columns, TARGETS[target].format(tmp_path)))
    found = session.table("t").to_xarray()
    for number, keys in enumerate(KEYS):
        np.testing.assert_array_equal(found[f"d{number}"].values, keys, strict=True)
        np.testing.assert_array_equal(found[f"x{number}"], columns[f"x{number}"])


def test_coordinates_beside_sizes_that_vary_come_back(session, rng, tmp_path):
    rows = [bare(grid(rng, "lat", "time", rows=0), "time")[:, :size] for size in (2, 6, 1)]
    for target in ("parquet", "arrow", "datasets"):
        session.register("t", saved(session, {"x": rows}, TARGETS[target].format(tmp_path)))
        assert_grid(value(session, "tensor_sum(x, 'time')"), rows_of(*(row.sum("time") for row in rows)))


READINGS = {
    "x": lambda x: x,
    "tensor_select(x, 'lat', 1)": lambda x: x.isel(lat=1),
    "tensor_slice(x, 'lat', 1, 3)": lambda x: x.isel(lat=slice(1, 3)),
    "tensor_take(tensor_slice(x, 'time', 1), 'time', [3, 0, 1])": lambda x: x.isel(time=[4, 1, 2]),
    "tensor_sel(tensor_between(x, 'lat', -30, 31), 'time', '2020-02-01T06')": (
        lambda x: x.sel(lat=slice(31, -30), time="2020-02-01T06")
    ),
    "tensor_sel(x, 'lat', [0.3, 60.1]) * tensor_sel(tensor_coord(x, 'lat'), 'lat', [60.1, 0.3])": (
        lambda x: (x * x.lat).sel(lat=[0.3, 60.1])
    ),
    "tensor_between(x, 'lat', 0, 31) * tensor_coord(tensor_between(x, 'lat', 0, 31), 'lat')": (
        lambda x: (x * x.lat).sel(lat=slice(31, 0))
    ),
    "tensor_interp(x, 'lat', 10)": lambda x: x.interp(lat=10),
}


@pytest.mark.parametrize("suffix", ["parquet", "arrow", "safetensors"])
def test_files_in_other_orders_are_one_table(session, rng, tmp_path, suffix):
    x = grid(rng, "lat", "time", rows=6)
    for number, part in enumerate([x[:2], flipped(x[2:4]), narrowed(shuffled(rng, x[4:]))]):
        saved(session, {"x": part}, f"'{tmp_path}/{number}.{suffix}'")
    session.register("t", tmp_path)
    for expression, expected in READINGS.items():
        assert_grid(value(session, expression), expected(x))


@pytest.mark.parametrize("suffix", ["parquet", "safetensors"])
def test_col_cfg_gives_the_order_of_coordinates_that_a_file_has(session, rng, tmp_path, suffix):
    x = grid(rng, "lat", "time")
    path = saved(session, {"x": shuffled(rng, x)}, f"'{tmp_path}/x.{suffix}'")
    session.register("t", path, {"x": {"coords": {"lat": x.lat.values, "time": x.time.values}}})
    for expression, expected in READINGS.items():
        assert_grid(value(session, expression), expected(x))


def test_files_on_other_grids_are_refused_until_col_cfg_says_how_they_pair(session, rng, tmp_path):
    a, b = grid(rng, "lat", "level"), grid(rng, "lat", "level")
    saved(session, {"x": a}, f"'{tmp_path}/0.parquet'")
    saved(session, {"x": b.assign_coords(lat=b.lat + 1)}, f"'{tmp_path}/1.parquet'")
    with refused("0.parquet", "1.parquet", "'lat'", "61.1", "coords: false"):
        session.register("t", tmp_path)
    both = rows_of(a, b)
    for coords, expected in [
        (False, bare(both)),
        ({"lat": False}, bare(both, "lat")),
        ({"lat": [1, 2, 3, 4, 5]}, both.assign_coords(lat=[1, 2, 3, 4, 5])),
    ]:
        session.register("t", tmp_path, {"x": {"coords": coords}})
        assert_grid(value(session, "x"), expected)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("[500, 850, 700]", np.array([500, 850, 700])),
        ("[1, 2.5, 1.0e+3]", np.array([1, 2.5, 1000])),
        (
            "[2020-01-01, 2020-01-01T06:00:00, '2021']",
            np.array(["2020-01-01", "2020-01-01T06", "2021"], "M8[ns]"),
        ),
        ("[0h, 90min, 2 days]", np.array([0, 90, 2880], "m8[m]").astype("m8[ns]")),
        ("'(float32: 3 from 0.1 to 0.3)'", np.float32([0.1, 0.2, 0.3])),
    ],
)
def test_col_cfg_sets_coordinates(session, given, expected):
    session.register("t", {"x": np.eye(3)}, f"x: {{dims: [d], coords: {{d: {given}}}}}")
    np.testing.assert_array_equal(value(session, "x").d.values, expected, strict=True)


@pytest.mark.parametrize(
    "keys", [*COORDS.values(), COORDS["lat"].astype("float32")], ids=lambda keys: keys.dtype.name
)
def test_col_cfg_takes_arrays(session, keys):
    array = xr.DataArray(keys, {"d": keys})
    for given in (keys, array, array.indexes["d"]):
        session.register("t", {"x": np.eye(len(keys))}, {"x": {"dims": ["d"], "coords": {"d": given}}})
        np.testing.assert_array_equal(value(session, "x").d.values, keys, strict=True)


def test_integers_under_labels_stay_text(session):
    session.register("t", {"x": np.eye(2)}, "x: {dims: [level], labels: {level: [500, 850]}}")
    assert column(session, "SELECT x['850'] FROM t").to_pylist() == [0, 1]


@pytest.mark.parametrize(
    ("coords", "words"),
    [
        ("{d: [1, 2]}", ["2 coordinates"]),
        ("{e: [1, 2, 3]}", ["no dimension 'e'"]),
        ("{d: [u, v, w]}", ["'u'"]),
        ("{d: [1, 2, 6h]}", ["a number"]),
        ("[1, 2, 3]", ["a list for each dimension"]),
        ("{d: '(9999999999 from 0 to 1)'}", ["9999999999"]),
    ],
)
def test_bad_coordinates_in_col_cfg(session, coords, words):
    with refused("'x'", *words):
        session.register("t", {"x": np.eye(3)}, f"x: {{dims: [d], coords: {coords}}}")


@pytest.mark.parametrize("format", ["parquet", "arrow", "datasets"])
def test_chunks_and_inserts_are_aligned(session, rng, tmp_path, format):
    x, folder = grid(rng, "lat", "time", rows=5), tmp_path / "store"
    with tensql.writer(folder, format=format) as writer:
        writer.write({"x": x[:1]})
        writer.write({"x": flipped(x[1:2])})
        writer.flush()
        with refused("'lat'", "61.1"):
            writer.write({"x": x.assign_coords(lat=x.lat + 1)})
        writer.write({"x": narrowed(shuffled(rng, x[2:3]))})
    with tensql.writer(folder, append=True) as writer:
        writer.write({"x": shuffled(rng, x[3:4])})
    session.register("t", folder)
    session.sql("INSERT INTO t SELECT $1", [scrambled(rng, x[4])])
    assert_grid(value(session, "x"), x)
    session.register("t", folder)
    assert_grid(value(session, "x"), x)


def test_a_writer_that_began_without_coordinates_aligns_later_chunks(session, rng, tmp_path):
    x = grid(rng, "lat")
    with tensql.writer(tmp_path / "store") as writer:
        for chunk in (bare(x[:1]), x[1:2], shuffled(rng, x[2:])):
            writer.write({"x": chunk})
    session.register("t", tmp_path / "store")
    assert_grid(value(session, "x"), x)


def test_an_insert_under_col_cfg_comes_back_as_it_was_given(session, rng, tmp_path):
    x = grid(rng, "lat")
    saved(session, {"x": shuffled(rng, x[:2])}, f"'{tmp_path}/0.parquet'")
    col_cfg = {"x": {"coords": {"lat": x.lat.values}}}
    session.register("t", tmp_path, col_cfg)
    session.sql("INSERT INTO t SELECT $1", [flipped(x[2])])
    session.register("t", tmp_path, col_cfg)
    assert_grid(value(session, "x"), x)
    session.register("t", tmp_path)
    assert_grid(value(session, "x").reindex_like(x), x)


def test_a_frame_pickles_with_its_coordinates(session, rng):
    a, b = grid(rng, "lat", "time"), grid(rng, "lat", "time")
    session.register("t", {"a": a})
    session.sql("CREATE TABLE kept AS SELECT $1 AS b", [scrambled(rng, b[0])])
    frame = session.sql(
        "SELECT tensor_sel(a - b * $1, 'time', $2) AS r FROM t, kept", [flipped(b[1]), b.time[2:]]
    )
    assert_grid(pickle.loads(pickle.dumps(frame)).to_xarray("r"), (a - b[0] * b[1])[:, :, 2:])


def test_a_cluster_aligns_and_selects(session, rng, tmp_path):
    x, w = grid(rng, "lat", "time", "step", rows=2 * ROWS), grid(rng, "lat", rows=0)
    for number, part in enumerate([x[:ROWS], shuffled(rng, x[ROWS:])]):
        saved(session, {"x": part}, f"'{tmp_path}/store/{number}.parquet'")
    query = """
        SELECT step_coord AS step, tensor_mean_agg(
            tensor_sel(tensor_between(x, 'time', TIMESTAMP '2020-02-01', NULL) * $w, 'lat', $lat)
        ) AS r
        FROM unbatch(t, 'step') GROUP BY step_coord ORDER BY step
    """
    with Cluster(tmp_path, executors=1) as cluster:
        remote = tensql.Session(threads=2, cluster=cluster.url)
        remote.register("t", tmp_path / "store")
        found = remote.sql(query, {"w": scrambled(rng, w), "lat": COORDS["lat"][[3, 1]]}).to_xarray(
            "r", along="step"
        )
    assert_grid(found, (x * w).isel(time=slice(2, None), lat=[3, 1]).mean("row"))


def test_a_result_goes_through_arrow_into_another_session(session, rng):
    x = shuffled(rng, grid(rng, "lat", "step"))
    session.register("t", {"x": x})
    frame = session.table("t")
    for source in (frame, frame.to_arrow()):
        other = tensql.Session(threads=1)
        other.register("t", source)
        assert_grid(result(other, "SELECT x AS r FROM t"), x)


@pytest.mark.parametrize("suffix", ["safetensors", "zarr"])
def test_picks_above_tables_in_other_orders(session, rng, tmp_path, suffix):
    a, b = grid(rng, "lat", "time"), grid(rng, "lat", "time")
    for name, x in {"p": a, "q": shuffled(rng, b)}.items():
        session.register(
            name, saved(session, {"id": np.arange(ROWS), "x": x}, f"'{tmp_path}/{name}.{suffix}'")
        )
    for rows, x in {
        "SELECT id, x FROM p UNION ALL SELECT id + 3, x FROM q": rows_of(a, b),
        "SELECT id, p.x - q.x AS x FROM p JOIN q USING (id)": a - b,
        "SELECT id, tensor_like(q.x, p.x) AS x FROM p JOIN q USING (id)": b,
    }.items():
        for expression, expected in READINGS.items():
            assert_grid(result(session, f"SELECT {expression} AS r FROM ({rows}) ORDER BY id"), expected(x))

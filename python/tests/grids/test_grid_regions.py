"""Filters on the rows and selections in the tensors give xarray's values, from the chunks that they touch."""

import itertools

import numpy as np
import pandas as pd
import pytest
import tensql
import xarray as xr
from gridded import QUIET, assert_table, assert_values, opened, save, scanned, values, weather
from support import assert_rows, column, refused

pytestmark = QUIET

CHUNKS = {"time": 4, "lat": 3, "lon": 4}


def random_call(rng, call, x):
    """One more selection around a call, and around what xarray gives for it."""
    dim = str(rng.choice(x.dims[1:]))
    size, keys = x.sizes[dim], x[dim].values
    some, one = rng.permutation(size)[: rng.integers(1, size + 1)], int(rng.integers(-size, size))
    low, high = sorted(rng.choice(keys, 2).tolist())
    start, stop = sorted(rng.choice(size + 1, 2, replace=False).tolist())
    step = int(rng.integers(1, 4))
    choices = [
        ("select", one, one),
        ("sel", keys[one], one),
        ("take", some.tolist(), some),
        ("sel", keys[some].tolist(), some),
        ("between", f"{low}, {high}", (low <= keys) & (keys <= high)),
        ("slice", f"{start}, {stop}, {step}", slice(start, stop, step)),
        ("slice", f"{one}, NULL, {-step}", slice(one, None, -step)),
    ]
    name, arguments, index = choices[rng.integers(len(choices))]
    return f"tensor_{name}({call}, '{dim}', {arguments})", x.isel({dim: index})


def random_part(rng, data):
    call = str(rng.choice(["t2m", "wind", "height"]))
    x = data[call].broadcast_like(data.time).transpose("time", ...)
    for _ in range(rng.integers(1, 4)):
        call, x = random_call(rng, call, x) if x.ndim > 1 else (call, x)
    return call, x


def random_rows(rng, data):
    times = data.time.to_index()
    low, high = sorted(rng.choice(times, 2))
    choices = [
        ("true", times == times),
        (f"time = '{low}'", times == low),
        (f"time BETWEEN '{low}' AND '{high}'", (low <= times) & (times <= high)),
        (f"time IN ('{low}', '{high}')", times.isin([low, high])),
        (f"time <= '{low}' OR time > '{high}'", (times <= low) | (times > high)),
        ("extract(hour FROM time) = 6", times.hour == 6),
        (f"count > 0 OR time = '{high}'", (data["count"].values > 0) | (times == high)),
    ]
    condition, kept = choices[rng.integers(len(choices))]
    rows = np.flatnonzero(kept)
    if rng.integers(3):
        return f"WHERE {condition}", rows
    skip, limit = rng.integers(len(rows)), rng.integers(1, 9)
    return f"WHERE {condition} LIMIT {limit} OFFSET {skip}", rows[skip : skip + limit]


@pytest.mark.parametrize("layout", ["2.zarr", "shards", "tall", "turned", "classic.nc", "4.nc", "flipped"])
def test_random_regions(session, tmp_path, rng, layout):
    data = weather(rng, 22, 8, 11)
    data["t2m"] = data.t2m.expand_dims(level=[500, 1000, 850], axis=1) + rng.random((22, 3, 1, 1), "float32")
    if layout == "shards":
        path = save(data, tmp_path / "3.zarr", CHUNKS, {"t2m": {"shards": (8, 3, 6, 8)}})
    elif layout == "tall":
        path = save(data, tmp_path / "3.zarr", CHUNKS | {"time": 22})
    elif layout == "turned":
        data = data.transpose("lat", ..., "time", "lon").isel(time=rng.permutation(22))
        path = save(data, tmp_path / "3.zarr", CHUNKS)
    elif layout == "flipped":
        path = tmp_path
        save(data.isel(time=slice(9)), path / "a4.nc", CHUNKS)
        save(
            data.isel(time=slice(9, None), lat=slice(None, None, -1), level=[1, 2, 0]), path / "b4.nc", CHUNKS
        )
    else:
        path = save(data, tmp_path / layout, CHUNKS)
    opened(session, path)
    for number in range(24):
        if number == 12:
            session.sql("SET datafusion.execution.batch_size = 3")
        parts, (clauses, rows) = [random_part(rng, data) for _ in range(2)], random_rows(rng, data)
        query = f"SELECT {parts[0][0]} AS a, {parts[1][0]} AS b FROM t {clauses}"
        for found, (_, x) in zip(session.sql(query).to_arrow().columns, parts, strict=True):
            assert_rows(found, [np.asarray(row) for row in x.values[rows]], note=query)


def test_explain_shows_the_region(session, tmp_path, rng):
    opened(session, save(weather(rng), tmp_path / "3.zarr", CHUNKS))
    call = "tensor_sel(tensor_between(t2m, 'lat', 52, 58), 'lon', 20)"
    assert "t2m['lat': 1..4, 'lon': 2]" in scanned(session, f"SELECT {call} FROM t")
    assert "t2m['lon': [5, 0, 1]]" in scanned(
        session, "SELECT tensor_mean(tensor_take(t2m, 'lon', [5, 0, 1])) FROM t"
    )


POINT = "tensor_sel(tensor_sel(t2m, 'lat', 50), 'lon', 80)"


@pytest.mark.parametrize(
    ("query", "index"),
    [
        ("SELECT t2m FROM t WHERE time = '2020-01-02T06:00:00'", {"time": [5]}),
        ("SELECT t2m FROM t WHERE time >= '2020-01-03'", {"time": [8, 9]}),
        ("SELECT t2m FROM t WHERE time IN ('2020-01-01', '2020-01-03')", {"time": [0, 8]}),
        ("SELECT t2m FROM t WHERE extract(day FROM time) = 2", {"time": [4, 5, 6, 7]}),
        ("SELECT t2m FROM t LIMIT 3", {"time": [0, 1, 2]}),
        (f"SELECT {POINT} FROM t", {"lat": 4, "lon": 8}),
        (
            f"SELECT {POINT} FROM (SELECT * FROM t WHERE time < '2020-01-02') u",
            {"time": [0, 1, 2, 3], "lat": 4, "lon": 8},
        ),
        ("SELECT tensor_sel(t2m, 'lat', 49, 'nearest') FROM t", {"lat": 4}),
        ("SELECT tensor_between(t2m, 'lon', 35, 70) FROM t", {"lon": [4, 5, 6, 7]}),
        ("SELECT tensor_take(t2m, 'lon', [8, 0]) FROM t", {"lon": [8, 0]}),
        ("SELECT tensor_slice(t2m, 'lat', 0, NULL, 6) FROM t", {"lat": [0, 6]}),
        (
            "SELECT tensor_select(x, 'lon', 1) FROM (SELECT tensor_slice(t2m, 'lon', 3) AS x FROM t)",
            {"lon": 4},
        ),
    ],
)
def test_no_other_chunk_is_read(session, tmp_path, rng, query, index):
    data = weather(rng)[["t2m"]]
    path = save(data, tmp_path / "2.zarr", CHUNKS)
    touched = [
        np.ravel(np.arange(data.sizes[dim])[index.get(dim, ...)]) // size for dim, size in CHUNKS.items()
    ]
    needed = {".".join(map(str, chunk)) for chunk in itertools.product(*touched)}
    for chunk in (path / "t2m").glob("[0-9]*"):
        if chunk.name not in needed:
            chunk.write_bytes(b"damaged")
    opened(session, path)
    assert_values(values(session, query), data.t2m.isel(index))
    with refused("'t2m'", "damaged"):
        values(session, "SELECT t2m FROM t")


def test_regions_in_joins_windows_and_aggregates(session, tmp_path, rng):
    data = weather(rng)
    opened(session, save(data, tmp_path / "3.zarr", CHUNKS))
    north, south = data.wind.sel(lat=60).values, data.wind.sel(lat=45).values
    pair = "tensor_sel(a.wind, 'lat', 60) - tensor_sel(b.wind, 'lat', 45)"
    query = f"SELECT {pair} FROM t a LEFT JOIN t b ON b.time = a.time + INTERVAL '1 day' ORDER BY a.time"
    assert_rows(column(session, query), [*(north[:6] - south[4:]), *[None] * 4])
    query = "SELECT lag(tensor_sel(wind, 'lat', 60)) OVER (ORDER BY time) FROM t ORDER BY time"
    assert_rows(column(session, query), [None, *north[:-1]])
    query = "SELECT tensor_max_agg(tensor_sel(wind, 'lat', 45)) FROM t GROUP BY extract(hour FROM time)"
    assert_rows(column(session, f"{query} ORDER BY min(time)"), [south[hour::4].max(0) for hour in range(4)])


def test_selections_by_new_names_and_coordinates(session, tmp_path, rng):
    data = weather(rng, 4, 3, 3)
    path = save(data, tmp_path / "3.zarr", {"lat": 2, "lon": 2})
    opened(session, path)
    for call, expected in {
        "tensor_sel(tensor_label(t2m, 'lat', [55.0, 60.0, 57.5]), 'lat', 60)": data.t2m[:, 1],
        "tensor_select(tensor_flip(t2m, 'lat'), 'lat', 0)": data.t2m[:, 2],
        "tensor_select(tensor_swap(t2m, 'lat', 'lon'), 0, 1)": data.t2m[:, :, 1],
        "tensor_take(t2m, 'lat', [2, 2, 0, 2])": data.t2m[:, [2, 2, 0, 2]],
        "tensor_between(t2m, 'lat', 70, 80)": data.t2m[:, :0],
        "tensor_coord(tensor_slice(t2m, 'lat', 1), 'lat')": np.tile(data.lat[1:], (4, 1)),
    }.items():
        assert_values(values(session, f"SELECT {call} FROM t"), expected, call)
    session.register("t", path, {"t2m": {"coords": {"lat": [1, 2, 3]}}})
    assert_values(values(session, "SELECT tensor_sel(t2m, 'lat', 3) FROM t"), data.t2m[:, 2])


@pytest.mark.parametrize("kind", ["3.zarr", "4.nc"])
def test_variables_with_chunks_of_other_heights(session, tmp_path, rng, kind):
    data, key = weather(rng, 50, 3, 4), "chunks" if kind == "3.zarr" else "chunksizes"
    sizes = {"t2m": (7, 2, 4), "wind": (50, 1, 3), "count": (3,), "time": (11,)}
    opened(session, save(data, tmp_path / kind, encoding={name: {key: own} for name, own in sizes.items()}))
    for size in [8192, 4, 1]:
        session.sql(f"SET datafusion.execution.batch_size = {size}")
        assert_table(session.table("t"), data)
        assert_table(
            session.sql("SELECT * FROM t WHERE count % 3 = 0"), data.isel(time=data["count"] % 3 == 0)
        )


def test_chunks_that_span_more_rows_than_memory_holds(tmp_path):
    x = np.arange(160 * 256 * 256, dtype="int32").reshape(160, 256, 256)
    times = pd.date_range("2020", periods=160)
    data = xr.Dataset({"x": (("time", "lat", "lon"), x)}, {"time": times})
    path = save(data, tmp_path / "3.zarr", {"lat": 50, "lon": 128}, {"x": {"compressors": None}})
    session = tensql.Session(threads=3, memory_limit="32MB")
    assert_values(values(session, f"SELECT x FROM '{path}'"), x)
    assert_values(
        values(session, f"SELECT x FROM '{path}' WHERE extract(day FROM time) = 9"), x[times.day == 9]
    )

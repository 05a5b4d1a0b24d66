"""Joins of grids on their rows' coordinate, against xarray's alignment."""

import numpy as np
import pytest
import xarray as xr
from support import records, refused

START = np.datetime64("2020-01-01", "ns")
LAT = np.linspace(60, -60, 40)


def grid(rng, hours, width=40):
    values = rng.random((len(hours), len(LAT), width), np.float32)
    time = START + np.asarray(hours) * np.timedelta64(1, "h")
    return xr.DataArray(values, {"time": time, "lat": LAT}, ["time", "lat", "lon"], "x")


def saved(session, folder, name, data, height, files=1):
    (folder / name).mkdir()
    for number, rows in enumerate(np.array_split(np.arange(len(data)), files)):
        encoding = {"x": {"chunks": (int(height), 20, data.shape[2])}}
        data[rows].to_zarr(folder / name / f"{number}.zarr", encoding=encoding, zarr_format=2)
    session.register(name, folder / name)
    return data


def difference(session, query):
    return session.sql(query).to_xarray("d", along="time").sortby("time")


def is_one_scan(session, query):
    return " beside " in (plan := records(session, f"EXPLAIN {query}")[-1]["plan"]) and "JoinExec" not in plan


@pytest.mark.parametrize("seed", range(8))
def test_rows_with_gaps_in_other_chunks_and_files(session, tmp_path, seed):
    rng = np.random.default_rng(seed)
    hours = (np.sort(rng.choice(90, rng.integers(30, 90), False)) for _ in "ab")
    a, b = (
        saved(session, tmp_path, name, grid(rng, own, 1500), rng.integers(1, 30), rng.integers(1, 4))
        for name, own in zip("ab", hours, strict=True)
    )
    query = "SELECT time, a.x - b.x AS d FROM a JOIN b USING (time)"
    assert is_one_scan(session, query)
    xr.testing.assert_equal(difference(session, query), a - b)


@pytest.fixture
def three(session, tmp_path, rng):
    hours = {"a": range(40), "b": range(10, 80, 2), "c": range(0, 60, 3)}
    grids = {name: grid(rng, own) for name, own in hours.items()}
    grids["b"] = grids["b"][:, ::-1]
    return [saved(session, tmp_path, name, data, 4) for name, data in grids.items()]


def test_filters_computed_columns_and_a_third_grid(session, three):
    a, b, c = three
    query = """
        SELECT a.time, tensor_between(a.x - twice + c.x, 'lat', 0, 30) AS d
        FROM a JOIN (SELECT time, x * 2 AS twice FROM b WHERE time < '2020-01-02T12:00') b ON a.time = b.time
        JOIN c ON c.time = a.time AND tensor_sum(c.x) > tensor_sum(a.x)"""
    assert is_one_scan(session, query)
    a, b, c = xr.align(a, b.sel(time=slice("2020-01-02T11:00")), c)
    expected = (a - b * 2 + c)[c.sum(["lat", "lon"]) > a.sum(["lat", "lon"])]
    assert 0 < len(expected) < len(a)
    xr.testing.assert_allclose(difference(session, query), expected.sel(lat=slice(30, 0)), atol=1e-6)


def test_two_joins_that_differ_only_in_a_table(session, three):
    a, b, c = three
    score = """(SELECT max(tensor_max(tensor_between(a.x, 'lat', 0, 30) - tensor_between(f.x, 'lat', 0, 30)))
        FROM a JOIN {} f USING (time))""".format
    found = records(session, f"SELECT {score('b')} AS b, {score('c')} AS c")
    assert found == [{"b": (a - b).sel(lat=slice(30, 0)).max(), "c": (a - c).sel(lat=slice(30, 0)).max()}]


def test_no_partners(session, three):
    query = "SELECT a.x - b.x FROM a JOIN b USING (time) WHERE a.time < '2020-01-01T05:00'"
    assert len(session.sql(query).to_arrow()) == 0


def test_limits_batches_and_single_rows(session, three):
    expected = (three[0] - three[1]).values
    frame = session.sql("SELECT a.x - b.x AS d FROM a JOIN b USING (time)")
    assert len(frame) == len(expected)
    np.testing.assert_array_equal(np.concatenate([batch["d"] for batch in frame.batches(4)]), expected)
    np.testing.assert_array_equal(frame.with_format("numpy")[5]["d"], expected[5])
    first = session.sql("SELECT a.x - b.x AS d FROM a JOIN b USING (time) LIMIT 3 OFFSET 2")
    np.testing.assert_array_equal(first.to_numpy("d"), expected[2:5])


@pytest.mark.parametrize("hours", [[5, 3, 1, 0], [0, 1, 1, 2]], ids=["descending", "repeated"])
def test_keys_that_do_not_ascend_are_joined_as_others_are(session, tmp_path, rng, hours):
    a = saved(session, tmp_path, "a", grid(rng, range(6)), 2)
    b = saved(session, tmp_path, "b", grid(rng, hours), 2)
    found = records(session, "SELECT tensor_sum(a.x * b.x) AS s FROM a JOIN b USING (time) ORDER BY s")
    expected = np.sort((a.values[hours] * b.values).sum((1, 2)))
    np.testing.assert_allclose([row["s"] for row in found], expected, 1e-5)


def test_an_outer_join_keeps_its_rows(session, three):
    query = "SELECT count(a.x) AS a, count(b.x) AS b FROM a LEFT JOIN b USING (time)"
    assert records(session, query) == [{"a": 40, "b": 15}]


def test_a_damaged_chunk_is_named(session, three, tmp_path):
    (tmp_path / "b" / "0.zarr" / "x" / "1.0.0").write_bytes(b"damaged")
    with refused("0.zarr", "variable 'x'", "chunk [1, 0, 0]"):
        session.sql("SELECT a.x - b.x FROM a JOIN b USING (time)").to_arrow()

"""Grids on a web server, in S3 and on a cluster."""

import shutil

import numpy as np
import pytest
import tensql
import xarray as xr
from clusters import Cluster
from gridded import KINDS, QUIET, assert_table, assert_values, load, opened, save, values, weather
from servers import Handler, web_server
from support import refused

pytestmark = [QUIET, pytest.mark.usefixtures("no_outside_settings")]

CHUNKS = {"time": 4, "lat": 3, "lon": 4}
DATA = weather(np.random.default_rng(0))
# Chunks are fetched many at once, and a connection that finds the queue full waits for a second.
BACKLOG = 64


@pytest.fixture(scope="module")
def bucket(tmp_path_factory):
    """The folder that both servers serve."""
    bucket = tmp_path_factory.mktemp("served")
    for kind in KINDS:
        save(DATA, bucket / kind, {"time": 4})
    save(DATA, bucket / "shards3.zarr", CHUNKS, {name: {"shards": (8, 6, 12)} for name in ["t2m", "wind"]})
    for version in "23":
        save(DATA, bucket / f"unlisted{version}.zarr", consolidated=False)
        save(DATA, bucket / f"groups{version}.zarr", group="a/b")
    save(DATA.isel(time=slice(4)), bucket / "parts/a3.zarr")
    save(DATA.isel(time=slice(4, None), lat=slice(None, None, -1)), bucket / "parts/b3.zarr")
    holes = DATA.assign(t2m=DATA.t2m.where(DATA.time > DATA.time[3]))
    save(holes, bucket / "holes3.zarr", {"time": 4}, write_empty_chunks=False)
    return bucket


@pytest.fixture
def http(bucket):
    with web_server(bucket) as server:
        server.socket.listen(BACKLOG)
        yield server.url


@pytest.fixture
def server(tmp_path):
    with web_server(tmp_path, "ETag") as server:
        server.socket.listen(BACKLOG)
        yield server


@pytest.mark.parametrize("name", [*KINDS, "shards3.zarr", "holes3.zarr"])
def test_each_format(session, bucket, url, name):
    assert_table(session.sql(f"FROM '{url}/{name}'"), load(bucket / name))


@pytest.mark.parametrize("version", [2, 3])
def test_a_group(session, url, version):
    assert_table(opened(session, f"{url}/groups{version}.zarr/", group="a/b"), DATA)


@pytest.mark.parametrize("version", [2, 3])
def test_only_s3_lists_the_arrays(session, http, s3, version):
    assert_table(opened(session, f"{s3}/unlisted{version}.zarr"), DATA)
    with refused("consolidate"):
        opened(session, f"{http}/unlisted{version}.zarr")


@pytest.mark.parametrize("path", ["parts", "parts/*.zarr"])
def test_s3_folders_and_globs(session, s3, path):
    assert_table(opened(session, f"{s3}/{path}"), DATA)


def test_an_absent_store(session, url):
    with refused(f"{url}/absent.zarr"):
        opened(session, f"{url}/absent.zarr")


@pytest.mark.parametrize("name", ["out.zarr", "out.nc"])
def test_copy_to_s3(session, bucket, s3, name):
    session.sql(f"COPY (FROM '{bucket}/4.nc') TO '{s3}/{name}'")
    assert_table(opened(session, f"{s3}/{name}"), DATA)
    if name == "out.zarr":
        with refused(name):
            session.sql(f"COPY (FROM '{bucket}/4.nc' LIMIT 1) TO '{s3}/{name}'")
        with refused("on disk"):
            session.sql("INSERT INTO t FROM t")
        assert_table(opened(session, f"{s3}/{name}"), DATA)


@pytest.mark.parametrize("height", [4, 10])
def test_each_chunk_is_fetched_once(session, server, tmp_path, height):
    save(DATA, tmp_path / "2.zarr", CHUNKS | {"time": height})
    opened(session, f"{server.url}/2.zarr")
    session.sql("SET datafusion.execution.batch_size = 3")

    def fetched(query):
        server.requests.clear()
        session.sql(query).to_arrow()
        return sorted(path.rpartition("/")[2] for path in server.requests if "/t2m/" in path)

    every = sorted(path.name for path in (tmp_path / "2.zarr/t2m").glob("[0-9]*"))
    assert fetched("SELECT t2m, wind FROM t") == every
    assert fetched("SELECT tensor_select(t2m, 'lat', 0), tensor_select(t2m, 'lat', 1) FROM t") == [
        name for name in every if name[2] == "0"
    ]
    assert fetched("SELECT count(*), max(time) FROM t") == []


@pytest.mark.parametrize("kind", ["classic.nc", "4.nc", "3.zarr"])
def test_only_a_part_of_a_large_file_is_fetched(session, server, tmp_path, rng, kind):
    data = weather(rng, 32, 256, 256)[["t2m"]]
    encoding = {
        "3.zarr": {"chunks": (1, 256, 256), "shards": (32, 256, 256)},
        "4.nc": {"chunksizes": (1, 256, 256)},
    }
    save(data, tmp_path / kind, encoding={"t2m": encoding.get(kind, {})})
    assert_values(
        values(session, f"SELECT t2m FROM '{server.url}/{kind}' WHERE time = '2020-01-05'"), data.t2m[16:17]
    )
    assert sum(server.sent) < data.t2m.nbytes / 4


class Forbidding(Handler):
    def do_GET(self):
        return self.send_error(403) if "/t2m/" in self.path else super().do_GET()


def test_a_failing_server_gives_no_fill(session, server, tmp_path):
    save(DATA, tmp_path / "3.zarr", encoding={"t2m": {"compressors": None}})
    opened(session, f"{server.url}/3.zarr")
    server.RequestHandlerClass = Forbidding
    with refused("'t2m'", "403"):
        values(session, "SELECT t2m FROM t")
    server.RequestHandlerClass = Handler
    assert_table(session.table("t"), DATA)
    shutil.rmtree(tmp_path / "3.zarr")
    with refused("3.zarr"):
        values(session, "SELECT t2m FROM t")


@pytest.mark.parametrize("dim", ["time", "lat"])
def test_a_store_that_is_written_anew_with_other_coordinates(session, server, tmp_path, dim):
    encoding = {"time": {"units": "hours since 2000-01-01"}}
    save(DATA, tmp_path / "3.zarr", encoding=encoding)
    opened(session, f"{server.url}/3.zarr")
    save(DATA.isel({dim: slice(None, None, -1)}), tmp_path / "3.zarr", encoding=encoding, mode="w")
    with refused("changed"):
        session.sql("SELECT time, t2m FROM t").to_arrow()


def test_a_cluster(bucket, tmp_path):
    with Cluster(tmp_path) as cluster:
        session = tensql.Session(threads=2, cluster=cluster.url)
        expected = DATA.t2m.sel(lat=slice(58, 52), time=slice("2020-01-01T12", None))
        for name in ["shards3.zarr", "4.nc", "parts"]:
            opened(session, bucket / name)
            part = "tensor_between(t2m, 'lat', 52, 58)"
            frame = session.sql(
                f"SELECT time, {part} AS x FROM t WHERE time >= '2020-01-01T12:00:00' ORDER BY time"
            )
            xr.testing.assert_equal(frame.to_xarray("x", along="time"), expected)
        opened(session, bucket / "groups2.zarr", group="a/b", along="lat")
        assert_table(session.sql("FROM t ORDER BY lat DESC"), DATA, "lat")

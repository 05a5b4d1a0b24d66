"""A cluster that loses a process, or cannot do what it is asked, gives the right rows or a clear error."""

import os
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest
import tensql
from clusters import Cluster
from support import assert_mentions, assert_rows, refused, run, write

GROUPS = 5
IMPATIENT = ["--executor-timeout-seconds=5"]

# Each row counts a long list, so that the query is still running when a process is killed.
SLOW = """
SELECT tensor_sum_agg(x * n) AS x
FROM (SELECT g, x, (SELECT count(*) FROM range(2)) + array_length(range(id % 3, 200000))::BIGINT AS n FROM t)
GROUP BY g ORDER BY g
"""


@pytest.fixture
def store(tmp_path):
    """Its folder, and what SLOW gives."""
    ids, folder = np.arange(1600), tmp_path / "store"
    x = np.random.default_rng(0).integers(0, 100, (len(ids), 4096))
    table = pa.table({"id": ids, "g": ids % GROUPS, "x": pa.FixedShapeTensorArray.from_numpy_ndarray(x)})
    folder.mkdir()
    for shard, batch in enumerate(table.to_batches(100)):
        write(pa.table(batch), folder / f"{shard:02}.arrow")
    weighted = x * (200002 - ids % 3)[:, None]
    return folder, [weighted[group::GROUPS].sum(0) for group in range(GROUPS)]


def opened(cluster, path):
    session = tensql.Session(threads=2, cluster=cluster.url)
    session.register("t", path)
    return session


def start_slow_query(pool, cluster, folder):
    """Returns once the first executor holds a part of the shuffle, which is lost with it."""
    session = opened(cluster, folder)
    plan = session.sql(f"EXPLAIN {SLOW}").to_arrow()["plan"][-1].as_py()
    assert "array_length" in plan.partition("ClusterExec")[2]
    result = pool.submit(session.sql(SLOW).to_arrow)
    # Unlike `rglob`, this passes over a folder that the executor has just deleted.
    while not any(name.endswith(".arrow") for *_, names in os.walk(cluster.work_dir(0)) for name in names):
        assert not result.done(), result.result()
        time.sleep(0.005)
    return result


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_an_executor_is_killed_during_a_query(store, tmp_path, how):
    with ThreadPoolExecutor() as pool, Cluster(tmp_path, scheduler_flags=IMPATIENT) as cluster:
        result = start_slow_query(pool, cluster, store[0])
        cluster.executors[0].send_signal(how)
        assert not result.done()
        assert_rows(result.result(120)["x"], store[1])
        assert cluster.executors[0].poll() is not None


def test_the_last_executor_is_killed(store, tmp_path):
    with ThreadPoolExecutor() as pool, Cluster(tmp_path, 1, scheduler_flags=IMPATIENT) as cluster:
        result = start_slow_query(pool, cluster, store[0])
        cluster.executors[0].kill()
        with refused("has no executors"):
            result.result(120)


def test_the_scheduler_is_killed(store, tmp_path):
    with ThreadPoolExecutor() as pool, Cluster(tmp_path) as cluster:
        result = start_slow_query(pool, cluster, store[0])
        cluster.scheduler.kill()
        with refused("cannot reach a scheduler", cluster.url.removeprefix("df://")):
            result.result(120)


def test_no_executors(store, tmp_path):
    with Cluster(tmp_path, 0) as cluster, refused("has no executors", "tensql executor"):
        opened(cluster, store[0]).sql("SELECT x FROM t").to_arrow()


@pytest.mark.parametrize(("listens", "words"), [(False, "refused"), (True, "no answer")])
def test_an_unreachable_scheduler(listens, words):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        if listens:
            silent.listen()
        address = "{}:{}".format(*silent.getsockname())
        with refused("cannot reach a scheduler", address, words):
            tensql.Session(cluster=f"df://{address}")


@pytest.mark.parametrize("url", ["", "https://localhost", "df://localhost:port", "df://localhost/path"])
def test_a_malformed_address(url):
    with refused("is not a scheduler's address", "df://localhost:50050"):
        tensql.Session(cluster=url)


@pytest.mark.parametrize(
    ("is_replaced", "words"), [(False, "an executor cannot open it"), (True, "another file")]
)
def test_a_file_that_executors_do_not_see(store, tmp_path, is_replaced, words):
    with Cluster(tmp_path, 1) as cluster:
        session, shard = opened(cluster, store[0]), store[0] / "07.arrow"
        shard.unlink()
        if is_replaced:
            shard.write_bytes((store[0] / "08.arrow").read_bytes())
        with refused(shard, words):
            next(iter(session.sql("SELECT id FROM t").batches(1, "numpy")))


def test_servers_listen_on_loopback_alone(tmp_path):
    with Cluster(tmp_path, 1) as cluster:
        assert cluster.url.startswith("df://127.0.0.1:")
        port = cluster.url.rpartition(":")[2]
        # Another address of this machine has the port free, which it would not if the server took them all.
        socket.create_server(("127.0.0.2", int(port))).close()
        done = run("scheduler", "--bind-port", port)
        assert done.returncode == 1
        assert_mentions(done.stderr, ["cannot listen", port, "--bind-port"])


def test_all_addresses_need_a_name():
    assert_mentions(run("scheduler", "--bind-host", "0.0.0.0").stderr, ["--external-host"])

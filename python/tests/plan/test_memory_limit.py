"""Queries over large rows, several times the memory limit in all, are right or say what they lack."""

import re
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import tensql
from support import COMMAND, assert_same, fixed_column, refused, to_rows, variable_column, write

LIMIT = "64MB"
ROWS = 320
PATTERN = np.random.default_rng(0).integers(0, 100, (512, 512)).astype("float32")
KEYS = np.random.default_rng(1).permutation(ROWS)
BY_KEY = np.argsort(KEYS).tolist()

# Each query, with the ids of the rows that add up to each row of its result.
QUERIES = {
    "scan": ("SELECT x + 0 AS x FROM t", [[row] for row in range(ROWS)]),
    "few groups": (
        "SELECT tensor_sum_agg(x) AS x FROM t GROUP BY id % 4 ORDER BY id % 4",
        [range(group, ROWS, 4) for group in range(4)],
    ),
    "many groups": (
        "SELECT tensor_sum_agg(x) AS x FROM t GROUP BY id % 160 ORDER BY id % 160",
        [range(group, ROWS, 160) for group in range(160)],
    ),
    "sort": ("SELECT x FROM t ORDER BY key", [[row] for row in BY_KEY]),
    "top few": ("SELECT x FROM t ORDER BY key LIMIT 5", [[row] for row in BY_KEY[:5]]),
    "top many": ("SELECT x FROM t ORDER BY key LIMIT 300", [[row] for row in BY_KEY[:300]]),
}


@pytest.fixture(scope="module", params=["fixed", "variable"])
def store(request, tmp_path_factory):
    """Rows of 1 MiB, each the pattern plus its id."""
    folder = tmp_path_factory.mktemp("large")
    for shard, ids in enumerate(np.split(np.arange(ROWS), 4)):
        rows = PATTERN + ids.astype("float32")[:, None, None]
        if request.param == "fixed":
            x = fixed_column(rows, "float32", PATTERN.shape)
        else:
            x = variable_column(rows, "float32", (None, 512))
        write(pa.table({"id": ids, "key": KEYS[ids], "x": x}), folder / f"{shard}.arrow")
    yield folder
    for path in folder.iterdir():
        path.unlink()


def assert_sums(batches, groups):
    rows = (row for batch in batches for row in to_rows(batch["x"]))
    for row, ids in zip(rows, groups, strict=True):
        assert_same(row, PATTERN * len(ids) + sum(ids))


def peak_bytes(arguments, spill):
    """Runs the command, and gives the most anonymous memory that it was seen to hold."""
    kibibytes = 0
    with subprocess.Popen([COMMAND, *arguments], env={"TMPDIR": spill}, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            sample = re.search(r"RssAnon:\s+(\d+) kB", Path(f"/proc/{process.pid}/status").read_text())
            kibibytes = max(kibibytes, int(sample[1]) if sample else 0)
            time.sleep(0.005)
    assert process.returncode == 0
    return kibibytes * 1024


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("name", QUERIES)
def test_the_answer_is_right_and_the_store_is_never_held_whole(store, tmp_path, name):
    (query, groups), output = QUERIES[name], tmp_path / "out.arrows"
    script = f"CREATE EXTERNAL TABLE t STORED AS TENSORS LOCATION '{store}'; COPY ({query}) TO '{output}'"
    peak = peak_bytes(["--memory-limit", LIMIT, "--threads", "2", "-c", script], tmp_path)
    assert_sums(pa.ipc.open_stream(output), groups)
    output.unlink()
    assert not list(tmp_path.iterdir()), "spilled files were left behind"
    assert 0 < peak < 0.75 * ROWS * PATTERN.nbytes


def test_what_cannot_spill_names_the_limit(store):
    session = tensql.Session(memory_limit=LIMIT, threads=2)
    session.register("t", store)
    with refused("memory", "limit", 64):
        session.sql("SELECT tensor_stack_agg(x, 'row') FROM t").to_arrow()
    query, groups = QUERIES["few groups"]
    assert_sums(session.sql(query).to_arrow().to_batches(), groups)


def test_a_small_sort_fits_a_small_limit():
    session = tensql.Session(memory_limit="8MB", threads=2)
    session.register("t", {"x": np.array([[5, 6], [1, 2]])})
    assert session.sql("SELECT x FROM t ORDER BY tensor_sum(x)").to_numpy("x").tolist() == [[1, 2], [5, 6]]


def test_rows_that_spill_between_threads_all_arrive(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    keys = np.arange(400_000) % 5
    session = tensql.Session(memory_limit="400KB", threads=4)
    session.register("t", {"k": keys})
    query = "SELECT count(*) AS n, sum(k) AS total FROM t JOIN (VALUES (1), (2), (4)) r(v) ON k = v"
    for setting in ["", "_rows"]:
        session.sql(f"SET datafusion.optimizer.hash_join_single_partition_threshold{setting} = 0")
    kept = keys[np.isin(keys, [1, 2, 4])]
    assert session.sql(query).to_arrow().to_pylist() == [{"n": len(kept), "total": kept.sum()}]
    plan = session.sql(f"EXPLAIN ANALYZE {query}").to_arrow()["plan"][0].as_py()
    assert re.search("RepartitionExec.*spill_count=[1-9]", plan)
    assert not list(tmp_path.glob("tensql-spill-*"))


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("kind", ["INNER", "LEFT"])
def test_a_join_without_an_equality_spills_or_names_the_limit(kind, threads):
    session, a, b = (
        tensql.Session(memory_limit="400KB", threads=threads),
        np.arange(60_000),
        np.arange(5) * 9000,
    )
    session.register("a", {"k": a})
    session.register("b", pa.Table.from_batches([pa.record_batch({"v": [v]}) for v in b]))
    session.sql("SET datafusion.optimizer.join_reordering = false")
    session.sql("SET datafusion.execution.batch_size = 1000")
    query = f"""SELECT count(*) AS n FROM (SELECT k FROM a WHERE k % 7 > 0) a
        {kind} JOIN (SELECT v FROM b UNION ALL SELECT v + 1 FROM b WHERE {threads} > 1) b ON k < v"""
    matches = (a[a % 7 > 0, None] < (np.r_[b, b + 1] if threads > 1 else b)).sum(1)
    if kind == "LEFT" and threads > 1:
        with refused("memory limit", "equality"):
            session.sql(query).to_arrow()
    else:
        assert session.sql(query).to_numpy("n") == [np.maximum(matches, kind == "LEFT").sum()]

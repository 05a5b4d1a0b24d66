"""`INSERT INTO` a store, and `tensql.writer`."""

import multiprocessing
import os
import signal
import subprocess
import sys
import time

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensql
from saving import contents
from support import DATA, assert_rows, column, dim_names, records, refused

FORMATS = ["parquet", "arrow", "datasets"]
X = np.arange(48, dtype="float32").reshape(8, 2, 3)


def chunk(start, stop):
    return {"id": np.arange(start, stop), "x": X[start:stop]}


def ids(path):
    return column(tensql.Session(), f"SELECT id FROM '{path}'").to_pylist()


@pytest.mark.parametrize("format", FORMATS)
def test_insert_adds_a_shard_that_the_table_and_a_new_one_have(session, tmp_path, format):
    session.register("all", chunk(0, 8), "x: {dims: [pos, d]}")
    session.sql(f"""COPY (SELECT * FROM "all" WHERE id < 3) TO '{tmp_path}/' STORED AS {format}""")
    session.register("t", tmp_path)
    assert records(session, 'INSERT INTO t SELECT * FROM "all" WHERE id BETWEEN 3 AND 5') == [{"count": 3}]
    session.sql("""INSERT INTO t (x, id) SELECT tensor_swap(x, 'pos', 'd'), id FROM "all" WHERE id > 5""")
    before = contents(tmp_path)
    session.sql("INSERT INTO t SELECT * FROM t WHERE id < 0")
    assert contents(tmp_path) == before
    for table in ["t", f"'{tmp_path}'"]:
        assert_rows(column(session, f"SELECT x FROM {table}"), X)
    if format == "datasets":
        assert datasets.load_from_disk(tmp_path)["x"] == X.tolist()


def test_insert_stores_what_the_settings_then_undo(session, tmp_path):
    subprocess.run(["cp", "-r", DATA / "gpt2", tmp_path / "store"], check=True)
    old = datasets.load_from_disk(DATA / "gpt2")
    session.register("t", tmp_path / "store")
    session.sql("INSERT INTO t SELECT * FROM t LIMIT 2")
    new = datasets.load_from_disk(tmp_path / "store")
    assert new.features == old.features
    assert new.data.table.slice(len(old)).to_pylist() == old.data.table.slice(0, 2).to_pylist()


def test_insert_keeps_another_writers_schema_and_order(session, tmp_path):
    rows = [{"x": x.tolist(), "s": {"b": "text", "a": [n]}} for n, x in enumerate(X[:3])]
    pq.write_table(pa.Table.from_pylist(rows[:1]), tmp_path / "shard-9.parquet")
    pq.write_table(pa.Table.from_pylist(rows[1:]), tmp_path / "shard-10.parquet")
    (tmp_path / "col_cfg.yaml").write_text("x: {dyn_dim: 1, dims: [d, pos]}")
    session.register("t", tmp_path)
    for n in [2, 0]:
        session.sql(f"INSERT INTO t SELECT * FROM t WHERE tensor_sum(s['a']) = {n}")
    assert_rows(
        column(session, f"SELECT x FROM '{tmp_path}'"), X[[0, 1, 2, 2, 0]].swapaxes(1, 2).astype(float)
    )
    for file in tmp_path.glob("*part*"):
        assert pq.read_schema(file) == pq.read_schema(tmp_path / "shard-9.parquet")
        assert pq.read_table(file).to_pylist()[0] in rows


def test_insert_into_partitions(session, tmp_path):
    pq.write_to_dataset(pa.table({"id": [1, 2], "k": [5, 6]}), tmp_path, ["k"])
    session.register("t", tmp_path)
    session.sql("INSERT INTO t VALUES (3, 5), (4, 7)")
    expected = [{"id": n, "k": k} for n, k in [(1, 5), (2, 6), (3, 5), (4, 7)]]
    assert (
        records(session, "FROM t ORDER BY id")
        == pq.read_table(tmp_path).sort_by("id").to_pylist()
        == expected
    )


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        ("SELECT id, tensor_slice(x, 0, 0, 1) FROM t", ["float64[1, 3]", "float64[2, 3]"]),
        ("SELECT id + 1 / (id - 3), x FROM t", ["zero"]),
        ("SELECT id, x + 1e-9 * tensor_cast(x, 'float64') FROM t", ["rounded"]),
    ],
)
def test_an_insert_that_fails_adds_nothing(session, tmp_path, rows, words):
    with tensql.writer(tmp_path / "t") as writer:
        writer.write(chunk(0, 4))
    session.register("t", tmp_path / "t", "x: {dtype: float64}")
    before = contents(tmp_path)
    with refused(*words):
        session.sql(f"INSERT INTO t {rows}")
    assert contents(tmp_path) == before


@pytest.mark.parametrize("path", ["train.parquet", "*.parquet", "arrays"])
def test_what_cannot_be_added_to(session, tmp_path, path):
    pq.write_table(pa.table({"data": [1]}), tmp_path / "train.parquet")
    (tmp_path / "arrays").mkdir()
    np.save(tmp_path / "arrays/0.npy", [1])
    session.register("t", tmp_path / path)
    with refused("rows can be added only"):
        session.sql("INSERT INTO t VALUES (2)")


@pytest.mark.parametrize("format", FORMATS)
def test_a_writer_saves_shards_and_goes_on(session, tmp_path, format):
    path, col_cfg = tmp_path / "run", {"x": {"dims": ["d", "pos"], "dyn_dim": 1}}
    with tensql.writer(path, col_cfg, format=format, shard_bytes=100) as writer:
        buffer = chunk(0, 1) | {"x": X[:1].copy()}
        for n in range(5):
            buffer["id"][:], buffer["x"][:] = n, X[n]
            writer.write(buffer)
        assert 0 < len(ids(path)) < writer.rows == 5
    with refused("closed"):
        writer.write(chunk(5, 6))
    with refused("append=True"):
        tensql.writer(path)
    with tensql.writer(path, col_cfg, append=True) as writer:
        writer.write(dict(reversed(chunk(writer.rows, 8).items())))
    found = column(session, f"SELECT x FROM '{path}'")
    assert_rows(found, X.swapaxes(1, 2))
    assert (dim_names(found.type), ids(path)) == (["d", "pos"], list(range(8)))
    if format == "datasets":
        assert datasets.load_from_disk(path)["id"] == list(range(8))


def test_chunks_may_differ_in_sizes_and_keep_plain_lists(session, tmp_path):
    parts = [np.ones((2, size, 3)) * size for size in (4, 2, 2, 5)]
    with tensql.writer(tmp_path, "x: {dims: [pos, d]}\nn: {non_tensor: true}") as writer:
        for part in parts:
            writer.write({"x": part, "n": [[[1], [2, 3]], []]})
    assert_rows(column(session, f"SELECT x FROM '{tmp_path}'"), [row for part in parts for row in part])
    assert column(session, f"SELECT n FROM '{tmp_path}'").to_pylist() == [[[1], [2, 3]], []] * 4


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("shard_bytes", [1, None])
def test_a_bad_chunk_or_an_exception_loses_no_other(tmp_path, format, shard_bytes):
    with pytest.raises(KeyError), tensql.writer(tmp_path, format=format, shard_bytes=shard_bytes) as writer:
        writer.write(chunk(0, 2))
        with refused("'x'", "float32", "int64"):
            writer.write({"id": np.arange(2), "x": X[:2].astype("int64")})
        with refused("id, x"):
            writer.write({"id": np.arange(2)})
        writer.write(chunk(2, 3))
        raise KeyError
    assert ids(tmp_path) == [0, 1, 2]


def test_a_writer_that_is_never_closed_saves_its_rows(tmp_path):
    script = f"import tensql; w = tensql.writer({str(tmp_path)!r}); w.write({{'id': [1, 2]}})"
    subprocess.run([sys.executable, "-c", script], check=True)
    assert ids(tmp_path) == [1, 2]


def run(path, format, finished):
    with tensql.writer(path, format=format, append=True, shard_bytes=1) as writer:
        while True:
            numbers = np.arange(writer.rows, writer.rows + 10)
            writer.write({"id": numbers, "x": np.repeat(numbers[:, None], 500, 1)})
            finished.value = writer.rows


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("format", ["parquet", "datasets"])
def test_a_writer_that_is_killed_leaves_every_finished_shard(session, tmp_path, rng, format):
    path, fork = tmp_path / "run", multiprocessing.get_context("fork")
    finished = fork.RawValue("q", 0)
    for _ in range(50):
        child, before = fork.Process(target=run, args=[path, format, finished]), finished.value
        child.start()
        while finished.value == before:
            assert child.is_alive()
            time.sleep(0.001)
        time.sleep(rng.uniform(0, 0.02))
        os.kill(child.pid, signal.SIGKILL)
        child.join()
        found = ids(path)
        assert found == list(range(len(found)))
        assert len(found) - finished.value in (0, 10)
    assert column(session, f"SELECT tensor_sum(x) FROM '{path}'").to_pylist() == [500 * n for n in found]


@pytest.mark.parametrize("format", FORMATS)
def test_writers_on_one_store_lose_nothing(tmp_path, format):
    script = """if True:
        import sys, tensql
        with tensql.writer(sys.argv[1], format=sys.argv[2], append=True, shard_bytes=1) as writer:
            print(flush=True)
            start = int(input())
            for n in range(start, start + 25):
                writer.write({"id": [n]})"""
    command = [sys.executable, "-c", script, tmp_path / "run", format]
    children = [subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) for _ in range(3)]
    assert all(child.stdout.readline() for child in children)
    for number, child in enumerate(children):
        child.stdin.write(b"%d\n" % (25 * number))
        child.stdin.close()
    assert [child.wait(120) for child in children] == [0, 0, 0]
    assert sorted(ids(tmp_path / "run")) == list(range(75))


def test_a_second_writer_with_other_columns_does_not_spoil_the_store(tmp_path):
    first, second = (tensql.writer(tmp_path, append=True) for _ in range(2))
    first.write({"id": [1]})
    second.write({"id": ["text"]})
    first.close()
    with refused("'id'", "not saved"):
        second.close()
    assert ids(tmp_path) == [1]


def test_more_shards_than_files_may_be_open(tmp_path):
    for number in range(600):
        np.save(tmp_path / f"{number}.npy", np.full((1, 2), number))
    script = f"""if True:
        import resource, tensql
        resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
        frame = tensql.Session().sql("SELECT tensor_sum(data) AS s FROM '{tmp_path}'")
        assert frame.to_arrow()["s"].to_pylist() == list(range(0, 1200, 2))"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    "rows", ["VALUES (tensor([3.0, 4.0]), 2)", "VALUES ([3.0, 4.0], 2)", "SELECT * FROM more"]
)
@pytest.mark.parametrize("is_in_memory", [False, True])
def test_insert_takes_a_fixed_shape_or_a_list_for_a_variable_one(session, tmp_path, rows, is_in_memory):
    pq.write_table(pa.table({"id": [1], "x": [[1.0]]}), tmp_path / "a.parquet")
    session.register("t", tmp_path)
    session.register("more", {"x": np.array([[3.0, 4.0]]), "id": np.array([2], "int8")})
    if is_in_memory:
        session.sql("CREATE OR REPLACE TABLE t AS SELECT * FROM t")
    session.sql(f"INSERT INTO t (x, id) {rows}")
    assert_rows(column(session, "SELECT x FROM t ORDER BY id"), [np.array([1.0]), np.array([3.0, 4.0])])
    assert column(session, "SELECT id FROM t ORDER BY id").to_pylist() == [1, 2]


def test_a_new_file_may_not_hide_the_rows_of_subfolders(session, tmp_path):
    (tmp_path / "data").mkdir()
    pq.write_table(pa.table({"id": [1]}), tmp_path / "data/train-00000-of-00001.parquet")
    with refused("subfolders", "train-00000"):
        tensql.writer(tmp_path, append=True)
    with refused("subfolders"):
        session.sql(f"COPY (SELECT 2 AS id) TO '{tmp_path}/' STORED AS PARQUET OPTIONS (mode 'append')")
    with tensql.writer(tmp_path / "data", append=True) as writer:
        writer.write({"id": [2]})
    assert ids(tmp_path) == [1, 2]


@pytest.mark.parametrize(
    ("rows", "format", "word"),
    [("2 AS id", "CSV", "CSV"), ("'a' AS id", "PARQUET", "'id'"), ("2 AS b", "ARROW", "columns")],
)
def test_copy_appends_only_what_is_read_with_the_rest(session, tmp_path, rows, format, word):
    pq.write_table(pa.table({"id": [1]}), tmp_path / "a.parquet")
    with refused(word):
        session.sql(f"COPY (SELECT {rows}) TO '{tmp_path}/' STORED AS {format} OPTIONS (mode 'append')")
    assert os.listdir(tmp_path) == ["a.parquet"]


@pytest.mark.parametrize("target", ["/' STORED AS PARQUET OPTIONS (mode 'replace')", "/b.parquet'"])
def test_copy_writes_nothing_that_would_be_read_back_swapped(session, tmp_path, target):
    pq.write_table(pa.table({"x": X.tolist()}), tmp_path / "a.parquet")
    (tmp_path / "col_cfg.yaml").write_text("x: {dyn_dim: 1}")
    before = contents(tmp_path)
    with refused("dyn_dim", "'x'", "INSERT"):
        session.sql(f"COPY (FROM '{tmp_path}') TO '{tmp_path}{target}")
    assert contents(tmp_path) == before

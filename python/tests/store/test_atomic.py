"""COPY replaces its output whole or not at all."""

import os
import shutil
import subprocess
import time

import datasets
import numpy as np
import pytest
from saving import contents
from support import COMMAND, assert_mentions, assert_same, refused

FORMATS = ["parquet", "arrow", "arrows", "datasets", "npy", "npz", "safetensors", "jsonl"]
OLD_ROWS = 3


def numbered(count, failing_from=None):
    """A query whose row `i` is [i, 0, 0, 0]. Beyond one batch, the order is open."""
    index = f"CAST(value >= {failing_from} AS INT)" if failing_from else 0
    return f"SELECT tensor_select(tensor_pad([[value]], [1, 4]), 0, {index}) AS data FROM range({count})"


def quoted(path):
    return "'" + str(path).replace("'", "''") + "'"


def copy(query, path):
    """A statement that reaches the disk early, where the format would gather much in memory first."""
    clause = {".datasets": "STORED AS DATASETS", ".parquet": "OPTIONS (row_group_bytes '256KB')"}
    return f"COPY ({query}) TO {quoted(path)} {clause.get(path.suffix, '')}"


def assert_numbered(session, path, count, factor=1):
    found = session.sql(f"SELECT data FROM read_tensors({quoted(path)})").to_numpy("data")
    assert_same(found, np.outer(range(count), [factor, 0, 0, 0]))


@pytest.fixture(params=FORMATS)
def old(request, session, tmp_path):
    """An output that is about to be replaced, alone in its folder."""
    path = tmp_path / f"out.{request.param}"
    session.sql(copy(numbered(OLD_ROWS), path))
    return path


def test_an_error_halfway(session, old):
    before = contents(old.parent)
    for path in (old, old.with_stem("new")):
        with refused("tensor_select"):
            session.sql(copy(numbered(50_000, failing_from=40_000), path))
        assert contents(old.parent) == before


def test_a_full_disk(old):
    before = contents(old.parent)
    # With the signal ignored, a write past the limit fails as it does on a full disk.
    limited = ["sh", "-c", 'trap "" XFSZ; ulimit -f 64; exec "$@"', "sh", COMMAND]
    done = subprocess.run(
        [*limited, "-c", copy(numbered(50_000), old)], capture_output=True, encoding="utf-8", timeout=120
    )
    assert done.returncode == 1
    assert_mentions(done.stderr, [old.name, "File too large"])
    assert contents(old.parent) == before


def is_being_written(path):
    """npz and safetensors gather their arrays in nameless files, so theirs is empty until the end."""
    least = 0 if path.suffix in (".npz", ".safetensors") else 100_000
    partials = path.parent.glob(f".{path.name}.*.partial/new" + ("/*" if path.is_dir() else ""))
    return any(partial.stat().st_size >= least for partial in partials)


def test_a_kill(session, old):
    before, deadline = contents(old.parent), time.monotonic() + 30
    with subprocess.Popen([COMMAND, "-c", copy(numbered(10**12), old)]) as process:
        try:
            while not is_being_written(old):
                assert process.poll() is None and time.monotonic() < deadline
                time.sleep(0.005)
        finally:
            process.kill()
    assert before.items() < contents(old.parent).items()

    readers = [old, old.parent / "*/*.arrow"] if old.is_dir() else [old, old.parent, old.parent / "*"]
    for path in readers:
        assert_numbered(session, path, OLD_ROWS)
    (shutil.rmtree if old.is_dir() else os.remove)(old)
    for path in readers:
        with refused(old.parent):
            session.register("t", path)

    session.sql(copy(numbered(5), old))
    assert_numbered(session, old, 5)


def test_a_store_copied_onto_itself(session, old):
    session.sql(copy(numbered(20_000) + " ORDER BY value", old))
    session.register("before", old)
    session.sql(copy("SELECT data * 2 AS data FROM before", old))
    assert_numbered(session, old, 20_000, factor=2)
    assert list(old.parent.iterdir()) == [old]


def test_permissions_are_kept(session, old):
    old.chmod(0o710)
    session.sql(copy(numbered(5), old))
    assert old.stat().st_mode & 0o777 == 0o710
    assert_numbered(session, old, 5)


def test_a_new_output_has_the_usual_permissions(old):
    usual = old.with_name("usual")
    usual.mkdir() if old.is_dir() else usual.touch()
    assert old.stat().st_mode == usual.stat().st_mode


def test_a_symlink_is_followed(session, old):
    link = old.with_stem("link")
    link.symlink_to(old.name)
    session.sql(copy(numbered(5), link))
    assert link.is_symlink()
    assert_numbered(session, old, 5)


@pytest.mark.parametrize("format", FORMATS)
def test_a_path_with_quotes(session, tmp_path, format):
    path = tmp_path / f"""it's "é" 100% #1.{format}"""
    session.sql(copy(numbered(5), path))
    assert list(tmp_path.iterdir()) == [path]
    assert_numbered(session, path, 5)


@pytest.fixture
def saved(tmp_path):
    """A folder of three shards that datasets wrote."""
    path = tmp_path / "out.datasets"
    datasets.Dataset.from_dict({"id": range(6)}).save_to_disk(path, num_shards=3)
    return path


def test_old_shards_go_and_other_files_stay(session, saved):
    (saved / "notes.txt").write_text("mine")
    session.sql(copy(numbered(5), saved))
    assert (saved / "notes.txt").read_text() == "mine"
    assert len(list(saved.glob("*.arrow"))) == 1
    assert_numbered(session, saved, 5)


def test_an_empty_folder_is_replaced(session, tmp_path):
    path = tmp_path / "out.datasets"
    path.mkdir()
    session.sql(copy(numbered(5), path))
    assert_numbered(session, path, 5)


@pytest.mark.parametrize("obstacle", ["a subfolder", "not datasets", "a file", "a folder for a file"])
def test_what_is_not_replaced(session, saved, obstacle):
    path = saved
    if obstacle == "a subfolder":
        (saved / "plots").mkdir()
    elif obstacle == "not datasets":
        (saved / "state.json").unlink()
        (saved / "dataset_info.json").unlink()
    elif obstacle == "a file":
        path = saved.with_stem("file")
        path.write_text("mine")
    else:
        path = saved.rename(saved.with_suffix(".npy"))
    before = contents(path.parent)
    with refused(path.name):
        session.sql(copy(numbered(5), path))
    assert contents(path.parent) == before


@pytest.mark.parametrize(
    ("name", "expected"), [("t.csv", 'n,s\n1,"a,b"\n'), ("t.json", '{"n":1,"s":"a,b"}\n')]
)
def test_a_failed_copy_to_text_keeps_the_old_file(session, tmp_path, name, expected):
    path = tmp_path / name
    session.sql(f"COPY (SELECT 1 AS n, 'a,b' AS s) TO '{path}'")
    with refused("Cannot cast"):
        session.sql(f"COPY (SELECT CAST(v AS INT) FROM (VALUES ('1'), ('x')) t(v)) TO '{path}'")
    assert path.read_text() == expected


def test_csv_refuses_a_tensor_before_it_writes(session, tmp_path):
    with refused("CSV cannot hold column 'x'"):
        session.sql(f"COPY (SELECT tensor([1, 2]) AS x) TO '{tmp_path / 't.csv'}' OPTIONS (delimiter ';')")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("keys", ["", "PARTITIONED BY (k)"])
@pytest.mark.parametrize("format", ["CSV", "JSON", "PARQUET", "ARROW"])
def test_a_failed_insert_into_datafusions_table_adds_nothing(session, tmp_path, format, keys):
    folder = tmp_path / "a table"
    folder.mkdir()
    session.sql(
        f"CREATE EXTERNAL TABLE t (n BIGINT, k BIGINT) STORED AS {format} {keys} LOCATION '{folder}/'"
    )
    for _ in range(2):
        session.sql("INSERT INTO t SELECT value, value % 2 FROM range(5)")
    before = contents(tmp_path)
    with refused("zero"):
        session.sql("INSERT INTO t SELECT value + 1 / (value - 2900000), value % 3 FROM range(3000000)")
    assert contents(tmp_path) == before
    totals = session.sql("SELECT k, sum(n) AS n FROM t GROUP BY k ORDER BY k").to_arrow().to_pydict()
    assert totals == {"k": [0, 1], "n": [12, 8]}

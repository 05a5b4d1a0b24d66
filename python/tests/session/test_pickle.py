"""A frame pickles as its query and the tables that it reads."""

import pickle
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest
import torch
from support import assert_same, fixed_column, refused, write

VALUES = np.arange(6, dtype="float32").reshape(3, 2)
TABLE = pa.table({"id": [0, 1, 2], "x": fixed_column(VALUES, "float32", [2])})
COL_CFG = "x: {dims: [wind], labels: {wind: [u, v]}}"


@pytest.fixture
def session(session):
    session.register("t", TABLE, COL_CFG)
    return session


def copied(frame):
    """Pickled twice, because a worker's copy may be sent on."""
    return pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(frame))))


def values(frame):
    return frame.to_arrow().column(0).to_pylist()


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("SELECT 7", [7]),
        ("SELECT x['v'] FROM t WHERE id > 0", [3, 5]),
        ("SELECT a.id + b.id FROM t a JOIN t b ON a.id = b.id + 1 ORDER BY 1", [1, 3]),
        ("SELECT (SELECT max(id) FROM t)", [2]),
        ("WITH t AS (SELECT id + 10 AS id FROM t) SELECT id FROM t", [10, 11, 12]),
        ("SELECT x FROM unbatch(t, 'wind')", [0, 1, 2, 3, 4, 5]),
        ("SELECT id FROM datafusion.public.t", [0, 1, 2]),
    ],
)
def test_a_query(session, query, expected):
    frame = session.sql(query)
    assert values(copied(frame)) == expected
    assert copied(frame).schema.equals(frame.schema, check_metadata=True)


@pytest.mark.parametrize("name", ["MyTable", '"MyTable"', "run.1", "my table"])
def test_a_table_of_any_name(session, name):
    session.register(name, TABLE)
    assert values(copied(session.table(name))) == [0, 1, 2]


def test_another_process_reads_it(session, tmp_path):
    session.register("file", write(TABLE, tmp_path / "t.parquet"))
    frame = session.sql("SELECT t.x['v'] + file.id AS n FROM t JOIN file USING (id) ORDER BY n")
    code = "import pickle, sys; print(pickle.load(sys.stdin.buffer)['n'].tolist())"
    done = subprocess.run(
        [sys.executable, "-c", code], input=pickle.dumps(frame), capture_output=True, timeout=60
    )
    assert done.stdout.strip() == b"[1.0, 4.0, 7.0]", done.stderr


def test_views_of_views(session):
    session.sql("CREATE VIEW winds AS SELECT id, x['u'] AS u FROM t")
    session.sql("CREATE VIEW strong (speed) AS SELECT u FROM winds WHERE id > 0")
    frames = session.table("strong"), session.sql("SELECT speed FROM strong")
    session.sql("DROP VIEW winds")
    assert [values(copied(frame)) for frame in frames] == [[2, 4]] * 2


def test_a_name_keeps_the_table_that_it_had(session):
    before = session.sql("SELECT id FROM t")
    session.sql("CREATE VIEW old AS SELECT id FROM t")
    session.register("t", pa.table({"id": [100]}))
    both = session.sql("SELECT old.id + t.id FROM old, t ORDER BY 1")
    assert values(before) == values(copied(before)) == [0, 1, 2]
    assert values(both) == values(copied(both)) == [100, 101, 102]


def test_a_view_that_replaced_the_one_it_reads(session):
    session.sql("CREATE VIEW v AS SELECT id FROM t")
    session.sql("CREATE OR REPLACE VIEW v AS SELECT id * 2 AS id FROM v")
    assert values(copied(session.table("v"))) == [0, 2, 4]


def test_parameters_keep_the_values_that_they_had(session):
    params = {"w": torch.tensor([1.0, 10.0]), "least": 1, "dims": ["wind"]}
    frame = session.sql("SELECT tensor_dot(x, tensor($w, $dims)) FROM t WHERE id >= $least", params)
    params["least"], params["dims"][0] = 2, "other"
    assert values(copied(frame)) == (VALUES[1:] @ [1, 10]).tolist()


def test_a_table_that_sql_made_and_added_to(session):
    session.sql("CREATE TABLE made AS SELECT * FROM t")
    inserted = session.sql("INSERT INTO made SELECT * FROM t WHERE id = 0")
    assert values(copied(inserted)) == [1]
    frame = session.sql("SELECT x['v'] FROM made ORDER BY id")
    assert values(copied(frame)) == values(frame) == [1, 1, 3, 5]


def test_copy_is_not_run_again(session, tmp_path):
    path = tmp_path / "out.parquet"
    written = session.sql(f"COPY t TO '{path}'")
    path.unlink()
    assert values(copied(written)) == [3]
    assert not path.exists()


@pytest.mark.parametrize("opened", ["register", "read_tensors", "external", "view"])
def test_a_file_goes_by_its_path(session, tmp_path, monkeypatch, rng, opened):
    large = rng.random((20_000, 2))
    table = pa.table({"x": fixed_column(large, "float64", [2])})
    write(table, tmp_path / "large.arrow")
    monkeypatch.chdir(tmp_path)
    session.register("unread", table)
    source, read = "store", f"read_tensors('large.arrow', '{COL_CFG}')"
    if opened == "register":
        session.register("store", "large.arrow", COL_CFG)
    elif opened == "external":
        location = f"LOCATION 'large.arrow' OPTIONS (col_cfg '{COL_CFG}')"
        session.sql(f"CREATE EXTERNAL TABLE store STORED AS TENSORS {location}")
    elif opened == "view":
        session.sql(f"CREATE VIEW store AS SELECT * FROM {read}")
    else:
        source = read
    saved = pickle.dumps(session.sql(f"SELECT x['v'] AS v FROM {source}"))
    assert len(saved) < 5000
    assert_same(pickle.loads(saved)["v"], large[:, 1])


def test_a_relative_path_outlasts_a_change_of_folder(session, tmp_path, monkeypatch):
    write(TABLE, tmp_path / "t.arrow")
    monkeypatch.chdir(tmp_path)
    session.register("file", "t.arrow")
    monkeypatch.chdir(tmp_path.parent)
    assert values(copied(session.table("file"))) == [0, 1, 2]


def test_a_file_that_has_gone(session, tmp_path):
    session.register("file", write(TABLE, tmp_path / "t.arrow"))
    saved = pickle.dumps(session.table("file"))
    (tmp_path / "t.arrow").unlink()
    with refused("t.arrow"):
        values(pickle.loads(saved))


def doubled(row):
    return row["x"] * 2


def test_the_format_and_hydration_are_kept(session):
    row = copied(session.table("t").with_format("torch").with_hydrate(row=doubled))[1]
    assert_same(row.numpy(), VALUES[1] * 2)


def test_a_default_pad_value_is_kept(session):
    session.register("uneven", pa.table({"x": [[1], [2, 3]]}), "x: {pad_value: -1}")
    assert next(copied(session.table("uneven")).batches(2))["x"].tolist() == [[1, -1], [2, 3]]

"""Statements that change a table change just the rows that they name, and only once."""

import pickle

import pyarrow as pa
import pytest
from support import records, refused

ROWS = [{"id": id, "n": 10 * id, "s": {"a": id % 2, "b": -id}} for id in range(6)]
CONDITIONS = {
    "id + 1 > 2 AND id + 1 < 5": [2, 3],
    "id + 1 < 2 OR id + 1 > 5": [0, 5],
    "s.a = 1": [1, 3, 5],
    "s['a'] = 1 AND id > 1": [3, 5],
}


@pytest.fixture
def session(session):
    session.register("source", pa.Table.from_pylist(ROWS))
    session.sql("CREATE TABLE t AS SELECT * FROM source")
    return session


def rows(session):
    return records(session, "SELECT * FROM t ORDER BY id")


def test_a_delete_with_a_limit_is_refused(session):
    with refused("LIMIT"):
        session.sql("DELETE FROM t WHERE id > 1 LIMIT 1")
    assert rows(session) == ROWS


@pytest.mark.parametrize(("condition", "ids"), CONDITIONS.items(), ids=list(CONDITIONS))
def test_delete(session, condition, ids):
    assert records(session, f"DELETE FROM t WHERE {condition}") == [{"count": len(ids)}]
    assert rows(session) == [row for row in ROWS if row["id"] not in ids]


@pytest.mark.parametrize(("condition", "ids"), CONDITIONS.items(), ids=list(CONDITIONS))
def test_update(session, condition, ids):
    assert records(session, f"UPDATE t SET n = n + 1 WHERE {condition}") == [{"count": len(ids)}]
    assert rows(session) == [{**row, "n": row["n"] + (row["id"] in ids)} for row in ROWS]


def test_an_analysed_insert_runs_at_once_and_only_once(session):
    frame = session.sql("EXPLAIN ANALYZE INSERT INTO t SELECT * FROM source WHERE id = 5")
    assert rows(session) == [*ROWS, ROWS[5]]
    first = frame.to_arrow()
    assert len(frame) == len(list(frame)) == len(first) > 0
    assert frame.to_arrow() == pickle.loads(pickle.dumps(frame)).to_arrow() == first
    assert rows(session) == [*ROWS, ROWS[5]]
    assert len(pickle.loads(pickle.dumps(session.table("t")))) == len(ROWS) + 1

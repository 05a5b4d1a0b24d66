"""Registering tables, planning queries and reading frames."""

import gc
from concurrent.futures import ThreadPoolExecutor

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pytest
import tensql
from support import assert_rows, column, fixed_column, records, refused, write

VALUES = np.arange(12, dtype="float32").reshape(3, 4)
TABLE = pa.table({"id": [0, 1, 2], "x": fixed_column(VALUES, "float32", [4], ["pos"])})


@pytest.fixture
def session(session):
    session.register("t", TABLE)
    return session


SOURCES = {
    "table": lambda: TABLE,
    "batch": lambda: TABLE.to_batches()[0],
    "reader": lambda: TABLE.to_reader(max_chunksize=2),
    "polars": lambda: pl.DataFrame({"x": VALUES}),
    "duckdb": lambda: duckdb.sql("SELECT range(4 * n, 4 * n + 4)::FLOAT[4] AS x FROM range(3) t(n)"),
}


@pytest.mark.parametrize("source", SOURCES)
def test_an_arrow_source_can_be_read_many_times(session, source):
    session.register("source", SOURCES[source]())
    for _ in range(2):
        assert_rows(column(session, "SELECT x FROM source"), list(VALUES))


def test_a_table_is_not_copied(session):
    found, stored = (table["x"].chunk(0).storage.values for table in (session.table("t").to_arrow(), TABLE))
    assert found.buffers()[1].address == stored.buffers()[1].address


def test_a_path_may_be_relative_or_start_with_a_tilde(session, tmp_path, monkeypatch):
    write(TABLE, tmp_path / "t.arrow")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    for path in ("t.arrow", "~/t.arrow"):
        session.register("file", path)
        assert_rows(column(session, "SELECT x FROM file"), list(VALUES))


def test_registering_again_replaces_the_table_unless_it_fails(session, tmp_path):
    with refused("no such file"):
        session.register("t", tmp_path / "absent")
    assert len(session.table("t")) == 3
    session.register("t", pa.table({"n": [7]}))
    assert records(session, "SELECT * FROM t") == [{"n": 7}]


@pytest.mark.parametrize("name", ["MyTable", "my table", "run-1", "run.1", "größe"])
def test_a_table_is_found_by_the_name_it_was_given(session, name):
    session.register(name, TABLE)
    assert len(session.table(name)) == 3


def test_sessions_share_no_tables(session):
    with refused("t' not found"):
        tensql.Session().sql("SELECT * FROM t")


def test_statements_run_at_once_and_only_once(session):
    session.sql("CREATE TABLE copied AS SELECT * FROM t")
    inserted = session.sql("INSERT INTO copied SELECT * FROM t WHERE id = 0")
    for _ in range(2):
        assert inserted.to_arrow().to_pylist() == [{"count": 1}]
    assert_rows(column(session, "SELECT x FROM copied ORDER BY id"), list(VALUES[[0, 0, 1, 2]]))


@pytest.mark.parametrize("query", ["FROM t", "FROM t ORDER BY id", "SELECT * FROM (FROM t)", "FROM plain"])
def test_a_query_that_starts_with_from_selects_every_column(session, query):
    session.register("plain", pa.table({"id": [1], "x": [2]}))
    assert session.sql(query).to_arrow().column_names == ["id", "x"]


def test_a_view_is_a_table(session):
    session.sql("CREATE VIEW sums AS SELECT tensor_sum(x) AS total FROM t")
    assert session.table("sums").to_arrow()["total"].to_pylist() == VALUES.sum(1).tolist()


def test_a_query_runs_only_when_it_is_read(session):
    frame = session.sql("SELECT tensor_select(x, 'pos', id + 2) FROM t")
    with refused("index 4 is out of range"):
        frame.to_arrow()


def test_len_and_schema(session):
    frame = session.sql("SELECT id, x FROM t WHERE id > 0")
    assert len(frame) == 2
    assert frame.schema == frame.to_arrow().schema == TABLE.schema


def test_the_schema_of_a_result_without_rows(session):
    assert session.sql("SELECT * FROM t WHERE false").to_arrow().schema == TABLE.schema


def test_show(session, capsys):
    session.table("t").show(2)
    shown = capsys.readouterr().out
    assert "float32[pos=4] [4.0, 5.0, 6.0, 7.0]" in shown
    assert "8.0" not in shown
    assert "Only the first 2 rows" in shown


def test_results_outlive_their_session_and_file(tmp_path):
    session = tensql.Session()
    session.register("t", write(TABLE, tmp_path / "t.arrow"))
    frame = session.table("t")
    table, batches = frame.to_arrow(), frame.batches(3)
    del session, frame
    gc.collect()
    (tmp_path / "t.arrow").unlink()
    assert_rows(table["x"], list(VALUES))
    assert next(batches)["x"].tolist() == VALUES.tolist()


def test_python_threads_share_a_session(session):
    def select(index):
        return column(session, f"SELECT tensor_select(x, 0, {index}) FROM t").to_pylist()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(select, range(4))) == VALUES.T.tolist()


@pytest.mark.parametrize("limit", [100_000, "100KB"])
def test_the_memory_limit_bounds_an_aggregate(limit):
    session = tensql.Session(memory_limit=limit, threads=1)
    session.register("t", pa.table({"x": fixed_column(np.zeros((100, 5000)), "float64", [5000])}))
    with refused("memory"):
        column(session, "SELECT tensor_collate(x) FROM t")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"threads": 0}, "threads must be a whole number from 1"),
        ({"threads": "2"}, "threads must be a whole number"),
        ({"threads": 10**6}, "to 4096"),
        ({"memory_limit": "plenty"}, "2GB"),
        ({"memory_limit": -1}, "2GB"),
    ],
)
def test_bad_settings(arguments, cause):
    with refused(cause):
        tensql.Session(**arguments)


@pytest.mark.parametrize("source", [None, 3, [1, 2]])
def test_a_source_that_is_not_a_table(session, source):
    with refused("cannot register 'bad'", type(source).__name__):
        session.register("bad", source)


def test_an_arrow_stream_that_is_not_a_table(session):
    with refused("table"):
        session.register("bad", pa.chunked_array([[1, 2]]))


@pytest.mark.parametrize(
    ("query", "causes"),
    [
        ("SELEC 1", ["Expected", "SELEC"]),
        ("", ["No SQL statement"]),
        ("SELECT 1; SELECT 2", ["single SQL statement"]),
        ("SELECT * FROM absent", ["absent", "not found"]),
        ("SELECT y FROM t", ["No field named y"]),
        ("SELECT tensor_summ(x) FROM t", ["tensor_summ", "'tensor_sum'"]),
        ("SELECT tensor_sum(x, 'poss') FROM t", ["float32[pos=4]", "did you mean 'pos'"]),
        ("SELECT tensor_sum(x, id) FROM t", ["constant"]),
        ("SELECT tensor_sum('text')", ["must be a tensor"]),
        ("SELECT tensor_select(x, 0, 4) FROM t", ["index 4 is out of range", "float32[pos=4]"]),
        ("SELECT tensor_cast(x, 'float') FROM t", ["no dtype 'float'"]),
        ("SELECT x[1] FROM t", ["tensor_select"]),
        ("SELECT id FROM t ORDER BY x", ["ORDER BY", "float32[pos=4]"]),
    ],
)
def test_mistakes_fail_when_the_query_is_planned(session, query, causes):
    with refused(*causes):
        session.sql(query)


def test_an_unknown_table(session):
    with refused("No table named 'absent'"):
        session.table("absent")


def test_the_fields_of_a_null_struct_are_null(session):
    """pyarrow leaves zeros and empty lists under it."""
    whole = {"n": 1, "names": ["a"], "inner": {"m": 2.0}}
    session.register("t", pa.Table.from_pylist([{"s": whole, "l": [whole, None]}, {"s": None, "l": []}]))
    query = "SELECT s['n'] AS n, s['names'] AS names, s['inner']['m'] AS m FROM "
    expected = [{"n": 1, "names": ["a"], "m": 2.0}, {"n": None, "names": None, "m": None}]
    for source in "t", "(SELECT unnest(l) AS s FROM t)":
        assert session.sql(query + source).to_arrow().to_pylist() == expected


def test_a_view_shows_the_text_that_made_it(session):
    text = "CREATE VIEW v AS SELECT value + 1, -tensor([1]) FROM range(3) ORDER BY 1"
    session.sql(text)
    assert session.sql("SHOW CREATE TABLE v").to_arrow()["definition"].to_pylist() == [text]

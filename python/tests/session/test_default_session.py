"""`tensql.sql`, in which a table's name may be a variable of the caller."""

# The queries are what read the variables.
# ruff: noqa: B007, F841

import gc
import pickle
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import datasets
import numpy as np
import polars as pl
import pyarrow as pa
import pytest
import tensql
import xarray as xr
from support import DATA, assert_same, in_child, refused, write
from tensql import _default

shadowed = {"a": [1]}
only_global = {"a": [2]}


@pytest.fixture(autouse=True)
def no_tables(monkeypatch):
    monkeypatch.setattr(_default._default, "_session", None)


def values(frame):
    return frame.to_arrow().column(0).to_pylist()


@pytest.mark.parametrize(
    "make",
    [
        dict,
        pa.table,
        pl.DataFrame,
        pl.LazyFrame,
        datasets.Dataset.from_dict,
        lambda columns: xr.Dataset({"a": ("row", columns["a"])}),
        lambda columns: [{"a": a} for a in columns["a"]],
    ],
)
def test_each_kind_of_source(make):
    df = make({"a": [3, 1, 2]})
    assert values(tensql.sql("SELECT a * $1 FROM df", [10])) == [30, 10, 20]


def test_locals_come_before_globals():
    shadowed = {"a": [10]}
    assert values(tensql.sql("SELECT shadowed.a + only_global.a FROM shadowed, only_global")) == [12]


def test_a_comprehension_sees_the_variables_around_it():
    df = {"a": [10]}
    found = [values(tensql.sql("SELECT df.a + part.a FROM df, part")) for part in ({"a": [1]}, {"a": [2]})]
    assert found == [[11], [12]]


def test_each_query_looks_again_and_its_frame_keeps_what_it_found():
    df = {"a": [1]}
    first = tensql.sql("SELECT a FROM df")
    df = {"a": ["two"]}
    assert [values(tensql.sql("SELECT a FROM df")), values(first)] == [["two"], [1]]
    del df
    with refused("df", "not found"):
        tensql.sql("SELECT a FROM df")


@pytest.mark.parametrize("column", ["x", "missing"])
def test_a_variable_is_not_kept_alive(column):
    df = {"x": np.ones((2, 3))}
    alive = weakref.ref(df["x"])
    try:
        tensql.sql(f"SELECT {column} FROM df")
    except tensql.Error:
        assert column == "missing"
    del df
    gc.collect()
    assert alive() is None


def test_the_callers_own_locals_are_left_alone():
    df = {"a": [1]}
    own = locals()
    tensql.sql("SELECT a FROM df")
    assert own["df"] is df


@pytest.mark.parametrize("name", ["myFrame", "MYFRAME", "myframe", '"myFrame"'])
def test_case_does_not_count(name):
    myFrame = {"a": [1]}
    assert values(tensql.sql(f"SELECT a FROM {name}")) == [1]


def test_case_counts_in_quotes():
    df = {"a": [1]}
    with refused("DF", "not found"):
        tensql.sql('SELECT a FROM "DF"')


def test_variables_that_differ_in_case_are_told_apart():
    xs, XS = {"xs": [1]}, {"xs": [20]}
    assert values(tensql.sql("SELECT xs FROM XS")) == [20]
    assert values(tensql.sql("SELECT XS FROM xs")) == [1]
    assert values(tensql.sql('SELECT a.xs + b.xs FROM xs a, "XS" b')) == [21]
    for tables in "Xs", "xs a, XS b":
        with refused('"XS" or "xs"'):
            tensql.sql(f"SELECT 1 FROM {tables}")


def test_a_cte_hides_a_variable():
    df, other = {"a": [1]}, object()
    assert values(tensql.sql("WITH other AS (SELECT a + 1 AS a FROM df) SELECT a FROM other")) == [2]
    assert values(tensql.sql("WITH df AS (SELECT a + 2 AS a FROM df) SELECT a FROM df")) == [3]


def test_a_table_function_reads_a_variable():
    df = {"x": xr.DataArray([[1, 2]], dims=["row", "pos"])}
    assert values(tensql.sql("SELECT x FROM unbatch(df, 'pos')")) == [1, 2]


@pytest.mark.parametrize("kind", ["TABLE", "VIEW"])
def test_what_create_makes_stays_and_wins(kind):
    df, made = {"a": [1]}, {"a": [100]}
    tensql.sql(f"CREATE {kind} made AS SELECT a + 1 AS a FROM df")
    del df
    frame = tensql.sql("SELECT a FROM made")
    assert values(frame) == values(pickle.loads(pickle.dumps(frame))) == [2]
    tensql.sql(f"DROP {kind} made")
    assert values(tensql.sql("SELECT a FROM made")) == [100]


@pytest.mark.parametrize(
    "start",
    [
        "CREATE TABLE df",
        "-- copy\ncreate /* a */ table if not exists DF",
        "CREATE OR REPLACE TABLE df",
        'CREATE VIEW "df"',
    ],
)
def test_a_table_may_take_the_name_of_the_variable_that_it_reads(start):
    df = {"a": [1]}
    tensql.sql(f"{start} AS SELECT a + 1 AS a FROM df")
    assert values(tensql.sql("SELECT a FROM df")) == [2]


@pytest.mark.parametrize(
    "statement", ["INSERT INTO df VALUES (2)", "INSERT INTO df SELECT * FROM df", "DROP TABLE df"]
)
def test_a_variable_cannot_be_changed(statement):
    df = {"a": [1]}
    with refused("df"):
        tensql.sql(statement)


@pytest.mark.parametrize("kind", [str, lambda path: path])
def test_text_is_not_a_path(tmp_path, kind):
    path = kind(write(pa.table({"a": [1]}), tmp_path / "t.arrow"))
    with refused("variable 'path'", "read_tensors"):
        tensql.sql("SELECT a FROM path")


def test_a_quoted_path_is_not_a_variable(tmp_path, monkeypatch):
    (tmp_path / "folder").mkdir()
    write(pa.table({"a": [1]}), tmp_path / "folder/t.parquet")
    monkeypatch.chdir(tmp_path)
    folder = {"a": [2]}
    assert values(tensql.sql("SELECT a FROM 'folder'")) == [1]


def test_a_variable_that_is_no_table():
    ones = np.ones(3)
    with refused("variable 'ones'", "ndarray"):
        tensql.sql("SELECT * FROM ones")


def test_a_frame_keeps_its_types(session):
    x = xr.DataArray(np.float32([[[1, 2], [3, 4]]]), {"lat": [10, 20], "c": ["u", "v"]}, ["row", "lat", "c"])
    session.register("t", {"x": x})
    session.sql("CREATE TABLE made AS SELECT x, [1, 2] AS plain FROM t")
    for source in session.table("t"), session.table("made"), session.sql("SELECT x, [1, 2] AS plain FROM t;"):
        frame = tensql.sql("SELECT * FROM source")
        assert frame.schema.equals(source.schema, check_metadata=True)
        xr.testing.assert_equal(frame.to_xarray()["x"].squeeze("row", drop=True), x[0])


def test_a_frame_is_read_lazily():
    endless = tensql.sql("SELECT value * $1 AS a FROM range(1000000000000000)", [3])
    assert values(tensql.sql("SELECT a FROM endless LIMIT 3")) == [0, 3, 6]


@pytest.mark.parametrize("end", ["", " -- ;", "; ", " LIMIT 60000", " OFFSET 0"])
def test_a_limit_takes_the_first_rows_of_a_sorted_frame(session, rng, end):
    session.register("t", {"a": rng.permutation(50_000)})
    query = "SELECT a FROM t WHERE '(' <> '' /* ( */ order by a DESC" + end
    session.sql(f"CREATE VIEW v AS {query}")
    for ordered in session.sql(query), session.table("v"):
        assert values(tensql.sql("SELECT a FROM ordered LIMIT 2")) == [49_999, 49_998]
        assert values(tensql.sql("SELECT a FROM ordered")) == list(range(49_999, -1, -1))


@pytest.mark.parametrize("statement", ["DESCRIBE df", "SHOW TABLES", "EXPLAIN SELECT a FROM df"])
def test_the_frame_of_another_statement(statement):
    df = {"a": [1]}
    result = tensql.sql(statement)
    assert len(tensql.sql("SELECT * FROM result")) == result.to_arrow().num_rows


def test_a_chain_of_frames_pickles():
    x = np.arange(6.0).reshape(2, 3)
    df = {"x": x}
    for _ in range(4):
        df = tensql.sql("SELECT x * 2 AS x FROM df")
    assert_same(df.to_numpy("x"), x * 16)
    assert_same(pickle.loads(pickle.dumps(df)).to_numpy("x"), x * 16)


def test_a_frame_of_files_still_pickles_by_path(session):
    session.register("store", DATA / "gpt2")
    store = session.table("store")
    assert len(pickle.dumps(tensql.sql("SELECT logits FROM store"))) < 5000


def test_threads_have_their_own_variables():
    def read(number):
        df = {"a": [number]}
        return values(tensql.sql("SELECT a FROM df"))[0]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(read, range(40))) == list(range(40))


def test_a_fork_during_another_threads_statement(monkeypatch):
    tensql.sql("CREATE TABLE made AS SELECT 10 AS a")
    within, forked, plan = threading.Event(), threading.Event(), tensql.Session.sql

    def paused(session, *arguments):
        if not within.is_set():
            within.set()
            forked.wait(60)
        return plan(session, *arguments)

    def read(number):
        df = {"a": [number]}
        return values(tensql.sql("SELECT df.a + made.a FROM df, made"))

    monkeypatch.setattr(tensql.Session, "sql", paused)
    with ThreadPoolExecutor(1) as pool:
        other = pool.submit(read, 1)
        assert within.wait(60)
        try:
            assert in_child(lambda: read(2)) == [12]
        finally:
            forked.set()
        assert other.result() == [11]
